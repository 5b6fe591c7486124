"""Reads ONNX files."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import external_data_helper, helper, numpy_helper

from tvmops.errors import InputError
from tvmops.frontends.builder import Builder
from tvmops.frontends.cutting import Cut
from tvmops.frontends.onnx import constants as folding
from tvmops.frontends.onnx.constants import SHAPE_INPUTS, known_shape, schema_of, tensor_type
from tvmops.frontends.onnx.cutting import cut_model
from tvmops.frontends.onnx.functions import body_of
from tvmops.frontends.onnx.node import OnnxNode
from tvmops.frontends.onnx.nodes import HANDLERS, MOVES, ON_INTEGERS, PLAIN
from tvmops.frontends.onnx.order import in_order, names_read
from tvmops.frontends.onnx.quantization import number_of
from tvmops.frontends.reader import InputShapes, Key, Reader
from tvmops.frontends.source_node import Attributes
from tvmops.frontends.values import EIGHT_BITS, Constant, Operand, Unsupported, Value, plain_number
from tvmops.graph.tensors import FLOAT32, Number
from tvmops.ops.fields import refuse

_DOMAINS = ("", "ai.onnx", "com.microsoft")
# These keep a constant's integers and scales, for a convolution to take.
_KEEP_INTEGERS = ("DequantizeLinear", "Identity", "Transpose")


class OnnxReader(Reader):
    usual_channel_axis = 1

    def __init__(self, path: Path, input_shape: InputShapes, rounding: str | None, cut: Cut) -> None:
        if rounding not in (None, "fp32"):
            raise refuse("rounding", rounding, "'fp32' for an ONNX model, which is its own rule")
        super().__init__(Builder("fp32", ties_away=False), input_shape)
        self._folder, self._model = path.resolve().parent, onnx.load_model_from_string(path.read_bytes())
        if not self._model.opset_import or not self._model.graph.output:
            raise ValueError("it has no opset or no outputs")
        if cut:
            cut_model(self._model, cut)
        versions = [entry.version for entry in self._model.opset_import if entry.domain in _DOMAINS[:2]]
        if not versions and any(node.domain in _DOMAINS[:2] for node in self._model.graph.node):
            raise InputError("it uses ONNX's own operators, but does not say which opset of them")
        self._opset = versions[0] if versions else onnx.defs.onnx_opset_version()
        if self._opset < 7:
            raise InputError(f"its opset is {self._opset}, but must be 7 or later")
        # Tensors that are integers in the model. A dequantized one is kept as its integers too, but is not in here.
        self._raw: set[Key] = set()
        self._readers: dict[str, list[Any]] = defaultdict(list)
        # Of the tensors that unsupported nodes give. The file's own hold only for its own input shape.
        stated = () if input_shape else self._model.graph.value_info
        self._types = {port.name: port.type for port in stated if known_shape(port.type) is not None}
        self._node_count = 0

    def read(self) -> None:
        graph = self._model.graph
        for port in graph.output:
            self._readers[port.name].append(onnx.NodeProto())
        self._read_graph(graph)
        for port in graph.output:
            self.add_output(port.name, port.name, partial(self._as_output, port))

    def _read_graph(self, graph: Any) -> None:
        """The model's own, or the branch that an If takes."""
        self._node_count += len(graph.node)
        self.count_nodes(self._node_count)
        if graph.sparse_initializer:
            raise InputError("it has sparse initializers, which are not supported")
        for node in graph.node:
            for name in names_read(node):
                self._readers[name].append(node)
        self.operands |= {tensor.name: Constant(self._array(tensor)) for tensor in graph.initializer}
        for port in graph.input:
            if port.name not in self.operands:
                self.add_input(port.name, port.name, _extents(port), partial(self._input_number, port))
        self.check_inputs()
        for node in in_order(graph.node):
            data, name = _data_read(node), node.name or next(iter(node.output), node.op_type)
            self.add_node(name, node.op_type, data, node.output, partial(self._translate, node, data))

    def _array(self, tensor: Any) -> np.ndarray:
        size = abs(math.prod(tensor.dims)) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        self.spend(size)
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

    def _typed(self, name: str, kind: Any) -> Number:
        dtype = helper.tensor_dtype_to_np_dtype(kind.tensor_type.elem_type or onnx.TensorProto.STRING).name
        number = plain_number(dtype)
        self._raw |= set() if number.is_float else {name}
        return number

    def _input_number(self, port: Any) -> Number:
        """An integer input's scale, which the header states, is that of the node that dequantizes it."""
        number = self._typed(port.name, port.type)
        scaled = (self._scaled_by(node) for node in self._readers[port.name] if node.op_type == "DequantizeLinear")
        return next((other for other in scaled if other and other.dtype == number.dtype), number)

    def _scaled_by(self, node: Any) -> Number | None:
        parameters = [self.operands.get(name) for name in node.input[1:]]
        is_known = len(parameters) == 2 and all(isinstance(x, Constant) and x.data.size == 1 for x in parameters)
        with suppress(InputError):  # That node will say so.
            return number_of(parameters[0], parameters[1]) if is_known else None
        return None

    def _as_output(self, port: Any, x: Value) -> Value:
        if not port.HasField("type"):  # A cut leaves it open.
            return x if port.name in self._raw else self.builder.convert(x)
        number = self._typed(port.name, port.type)
        return self.builder.convert(x, number) if number.is_float else x

    def declared(self, key: Key) -> Value | None:
        with suppress(InputError):
            if kind := self._types.get(str(key)):
                return Value.new(known_shape(kind) or (), self._typed(str(key), kind))
        return None

    def _translate(self, proto: Any, data: Sequence[str]) -> Sequence[Operand]:
        try:
            return self._outputs_of(proto, data)
        except Exception:
            self._infer(proto)
            raise

    def _infer(self, proto: Any) -> None:
        """Notes the shapes that an unsupported node gives, so that the nodes after it can be judged too."""
        types = {name: self._types[name] for name in proto.input if name in self._types}
        constants: dict[str, np.ndarray] = {}
        for name in proto.input:
            if x := self.operands.get(name):
                constants |= {name: self._numbers(name, x)} if isinstance(x, Constant) else {}
                types[name] = tensor_type(self._numbers(name, x).dtype, x.shape)
        self._types |= folding.inferred(proto, self._opset, types, constants)

    def _numbers(self, name: str, x: Operand) -> np.ndarray:
        """A constant as the model sees it. For a computed tensor, zeros of its shape and type that take no memory."""
        if isinstance(x, Constant):
            return x.data if x.scale is None else x.real
        return np.broadcast_to(np.zeros((), x.number.dtype if name in self._raw else "float32"), x.shape)

    def _outputs_of(self, proto: Any, data: Sequence[str]) -> Sequence[Operand]:
        kind, is_constant = proto.op_type, not self.computed.intersection(data)
        if proto.domain not in _DOMAINS or not proto.output:
            raise Unsupported
        if kind == "Constant":
            return [self._constant(proto)]
        if kind == "If" and proto.input[0] not in self.computed:
            return self._branch(proto)
        if is_constant and folding.can_fold(proto, self._opset) and not self._keeps_integers(proto):
            inputs = {name: self._numbers(name, self.operand(name)) for name in proto.input if name}
            arrays = iter(folding.fold(proto, self._opset, inputs, self.spend))
            return [Constant(next(arrays) if name else np.zeros(0)) for name in proto.output]
        return self._handled(proto) if kind in HANDLERS else self._expanded(proto)

    def _expanded(self, proto: Any) -> list[Operand]:
        """The inner tensors are not the file's, so they are not tapped."""
        arrays = {name: self._numbers(name, self.operand(name)) for name in proto.input if name}
        types = {name: tensor_type(x.dtype, x.shape) for name, x in arrays.items()}
        nodes = body_of(proto, self._opset, types, f"\0{self._node_count} ")
        self._node_count += len(nodes)
        self.count_nodes(self._node_count)
        for node in nodes:
            for name in set(node.input).difference(proto.input):
                self._readers[name].append(node)
        for node in nodes:
            try:
                results = self._outputs_of(node, _data_read(node))
            except Unsupported as error:
                raise Unsupported(f"{node.op_type}, by which it is defined{': ' * bool(error.args)}{error}") from None
            self.operands |= zip(node.output, results, strict=False)
            for name, result in zip(node.output, results, strict=False):
                (self.computed.add if isinstance(result, Value) else self.computed.discard)(name)
        return [self.operand(name) if name else Constant(np.zeros(0)) for name in proto.output]

    def _constant(self, proto: Any) -> Constant:
        (entry,) = proto.attribute
        if entry.name == "value":
            return Constant(self._array(entry.t))
        if not entry.name.startswith(("value_int", "value_float")):
            raise Unsupported(f"the attribute {entry.name!r}")
        return Constant(np.array(helper.get_attribute_value(entry), "float32" if "float" in entry.name else "int64"))

    def _branch(self, proto: Any) -> list[Operand]:
        is_true = self._numbers(proto.input[0], self.operand(proto.input[0])).item()
        (graph,) = (entry.g for entry in proto.attribute if entry.name == ("then_branch" if is_true else "else_branch"))
        self._read_graph(graph)
        for name, port in zip(proto.output, graph.output, strict=True):
            for names in (self._raw, self.computed):
                (names.add if port.name in names else names.discard)(name)
        return [self.operand(port.name) for port in graph.output]

    def _keeps_integers(self, proto: Any) -> bool:
        x = self.operand(proto.input[0]) if proto.op_type in _KEEP_INTEGERS else None
        has_blocks = any(entry.name == "block_size" and entry.i for entry in proto.attribute)
        return isinstance(x, Constant) and x.data.dtype.name in (*EIGHT_BITS, "int32") and not has_blocks

    def _handled(self, proto: Any) -> Sequence[Operand]:
        kind, schema = proto.op_type, schema_of(proto, self._opset)
        known = schema.attributes if schema else {}
        values = {entry.name: helper.get_attribute_value(entry) for entry in proto.attribute}
        if schema and (others := values.keys() - known.keys()):
            raise Unsupported(f"the attribute {min(others)!r}, which it does not have in opset {self._opset}")
        defaults = {name: helper.get_attribute_value(entry.default_value) for name, entry in known.items()}
        inputs = [self.operand(name) if name else None for name in proto.input]
        raw = [position for position, name in enumerate(proto.input) if name in self._raw]
        handler = ON_INTEGERS.get(kind) if raw else None
        is_plain = bool(handler) or kind in PLAIN
        takes_raw = (
            is_plain or kind in MOVES or kind.startswith(("QLinear", "QGemm", "QuantizeLinear", "DequantizeLinear"))
        )
        if raw and not takes_raw:
            raise Unsupported("integer inputs that the model computes")
        number = self._result(proto.output[0])
        node = OnnxNode(self.builder, inputs, Attributes(values, defaults), number, raw, self._opset, len(proto.output))
        result = (handler or HANDLERS[kind])(node)
        results: Sequence[Operand] = result if isinstance(result, list) else [result]
        # Before opset 14, more outputs put batch normalization in training mode.
        if any(self._readers[name] or kind == "BatchNormalization" for name in proto.output[len(results) :] if name):
            raise Unsupported("more than one output")
        node.refuse_unread("the attribute", [entry.name for entry in schema.inputs] if schema else ())
        if kind.startswith("Q") or is_plain or (raw and kind in MOVES):
            named = zip(proto.output, results, strict=False)
            self._raw.update(name for name, y in named if isinstance(y, Value) and not y.number.is_float)
        return results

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


def _data_read(node: Any) -> list[str]:
    """The tensors whose values it needs."""
    return [name for position, name in enumerate(names_read(node)) if position != SHAPE_INPUTS.get(node.op_type)]


def _extents(port: Any) -> list[int | None]:
    return [axis.dim_value if axis.dim_value > 0 else None for axis in port.type.tensor_type.shape.dim]
