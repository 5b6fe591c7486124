"""Reads ONNX files."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import external_data_helper, helper, numpy_helper

from tvmops.errors import InputError
from tvmops.models.arranger import MAX_WEIGHT_BYTES
from tvmops.models.builder import Builder
from tvmops.models.onnx_constants import FOLDABLE, fold, result_size
from tvmops.models.onnx_nodes import HANDLERS, MOVES, OnnxNode, number_of
from tvmops.models.reader import Key, Reader
from tvmops.models.values import EIGHT_BITS, Constant, Operand, Unsupported, Value
from tvmops.ops.fields import refuse
from tvmops.ops.graph import FLOAT32, Number

_DOMAINS = ("", "ai.onnx", "com.microsoft")


class OnnxReader(Reader):
    def __init__(self, path: Path, input_shape: Sequence[int] | None, rounding: str | None) -> None:
        if rounding not in (None, "fp32"):
            raise refuse("rounding", rounding, "'fp32' for an ONNX model, which is its own rule")
        super().__init__(Builder("fp32", ties_away=False), input_shape)
        self._folder, self._model = path.resolve().parent, onnx.load_model_from_string(path.read_bytes())
        versions = [entry.version for entry in self._model.opset_import if entry.domain in _DOMAINS[:2]]
        if not versions or not self._model.graph.output:
            raise ValueError("it has no opset or no outputs")
        self._opset, self._budget = versions[0], MAX_WEIGHT_BYTES
        if self._opset < 7:
            raise InputError(f"its opset is {self._opset}, but must be 7 or later")
        # Tensors that are integers in the model. A dequantized one is kept as its integers too, but is not in here.
        self._raw: set[Key] = set()
        self._readers: dict[str, list[Any]] = defaultdict(list)

    def read(self) -> None:
        graph = self._model.graph
        self.count_nodes(len(graph.node))
        for node in graph.node:
            for name in node.input:
                self._readers[name].append(node)
        for port in graph.output:
            self._readers[port.name].append(onnx.NodeProto())
        self.operands |= {tensor.name: Constant(self._array(tensor)) for tensor in graph.initializer}
        for port in graph.input:
            if port.name not in self.operands:
                self.add_input(port.name, port.name, _extents(port), partial(self._input_number, port))
        # Constants come first, so that a node can look ahead to the scale of its result.
        for node in sorted(graph.node, key=lambda node: node.op_type != "Constant"):
            run = partial(self._translate, node)
            self.add_node(node.name or node.output[0], node.op_type, node.input, node.output, run)
        for port in graph.output:
            self.add_output(port.name, port.name, partial(self._as_output, port))

    def _spend(self, size: int) -> None:
        self._budget -= size
        if self._budget < 0:
            raise MemoryError(f"its constants pass the limit of {MAX_WEIGHT_BYTES >> 30} GiB")

    def _array(self, tensor: Any) -> np.ndarray:
        size = abs(math.prod(tensor.dims)) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        self._spend(size)
        if not external_data_helper.uses_external_data(tensor):
            return numpy_helper.to_array(tensor)
        place = {entry.key: entry.value for entry in tensor.external_data}
        path = (self._folder / place["location"]).resolve()
        if not path.is_relative_to(self._folder) or not path.is_file():
            raise InputError(f"its external data, {place['location']!r}, must be a file in {str(self._folder)!r}")
        with path.open("rb") as file:
            file.seek(int(place.get("offset", 0)))
            content = file.read(size)
        return numpy_helper.to_array(onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=content))

    def _typed(self, port: Any) -> Number:
        dtype = helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type or onnx.TensorProto.STRING).name
        if dtype not in ("float32", "float16", *EIGHT_BITS):
            raise Unsupported(f"{dtype} tensors")
        self._raw |= {port.name} if dtype in EIGHT_BITS else set()
        return Number(dtype)

    def _input_number(self, port: Any) -> Number:
        """An integer input's scale, which the header states, is that of the node that dequantizes it."""
        number = self._typed(port)
        scaled = (self._scaled_by(node) for node in self._readers[port.name] if node.op_type == "DequantizeLinear")
        return next((other for other in scaled if other and other.dtype == number.dtype), number)

    def _scaled_by(self, node: Any) -> Number | None:
        parameters = [self.operands.get(name) for name in node.input[1:]]
        is_known = len(parameters) == 2 and all(isinstance(x, Constant) and x.data.size == 1 for x in parameters)
        with suppress(InputError):  # That node will say so.
            return number_of(parameters[0], parameters[1]) if is_known else None
        return None

    def _as_output(self, port: Any, x: Value) -> Value:
        number = self._typed(port)
        return self.builder.convert(x, number) if number.is_float else x

    @cached_property
    def _inferred(self) -> dict[str, Any]:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        model.graph.ClearField("value_info")
        shapes = {port.name: port.shape for port in self._inputs}
        for port in model.graph.input:
            for axis, extent in zip(port.type.tensor_type.shape.dim, shapes.get(port.name, ()), strict=False):
                axis.dim_value = extent
        with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            model = onnx.shape_inference.infer_shapes(model, data_prop=True)
        known = [] if self._input_shape else list(self._model.graph.value_info)
        return {port.name: port for port in (*known, *model.graph.value_info) if None not in _extents(port)}

    def declared(self, key: Key) -> Value | None:
        port = self._inferred.get(str(key))
        with suppress(InputError):
            if port and port.type.tensor_type.HasField("shape"):
                return Value.new(tuple(extent or 0 for extent in _extents(port)), self._typed(port))
        return None

    def _translate(self, proto: Any) -> Operand:
        kind = proto.op_type
        if proto.domain not in _DOMAINS or (kind not in HANDLERS and kind not in FOLDABLE):
            raise Unsupported
        inputs = [self.operand(name) if name else None for name in proto.input]
        attributes = {entry.name: helper.get_attribute_value(entry) for entry in proto.attribute}
        attributes |= {entry.name: self._array(entry.t) for entry in proto.attribute if entry.HasField("t")}
        is_raw = any(name in self._raw for name in proto.input)
        node = OnnxNode(self.builder, inputs, attributes, self._opset, self._result(proto.output[0]), is_raw)
        if kind in FOLDABLE and not any(isinstance(x, Value) or (x and x.scale is not None) for x in inputs):
            arrays = [x.data if isinstance(x, Constant) else None for x in inputs]
            self._spend(4 * result_size(kind, arrays))
            return Constant(fold(kind, node, arrays))
        if kind not in HANDLERS:
            raise Unsupported("inputs that the model computes; only constant ones")
        takes_raw = kind.startswith(("QLinear", "QGemm", "DequantizeLinear", "Cast"))
        if is_raw and not takes_raw and kind not in MOVES:
            raise Unsupported("integer inputs")
        result = HANDLERS[kind](node)
        if any(self._readers[name] for name in proto.output[1:] if name):
            raise Unsupported("more than one output")
        gives_raw = kind.startswith("Q") or (is_raw and kind in MOVES)
        if gives_raw and isinstance(result, Value) and not result.number.is_float:
            self._raw.add(proto.output[0])
        return result

    def _result(self, name: str) -> Number:
        """What the tensor is quantized to at once, if it is. A clamp commutes with that, so one may come between."""
        for _ in range(2):
            reader, *others = self._readers[name] or [onnx.NodeProto()]
            if others or reader.op_type not in ("QuantizeLinear", "Relu", "Clip") or reader.input[0] != name:
                break
            if reader.op_type == "QuantizeLinear":
                return self._scaled_by(reader) or FLOAT32
            name = reader.output[0]
        return FLOAT32

    def tap(self, key: Key, value: Value) -> None:
        if value.number.is_float or key in self._raw:
            super().tap(key, value)


def _extents(port: Any) -> list[int | None]:
    return [axis.dim_value if axis.dim_value > 0 else None for axis in port.type.tensor_type.shape.dim]
