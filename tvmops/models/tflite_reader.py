"""Reads TensorFlow Lite files. Their images are NHWC already."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tflite

from tvmops.errors import InputError
from tvmops.models.builder import Builder
from tvmops.models.reader import MAX_NODES, Key, Reader
from tvmops.models.tflite_nodes import HANDLERS, TfliteNode
from tvmops.models.values import MAX_RANK, Constant, Operand, Unsupported, Value, quantized
from tvmops.ops.graph import FLOAT32, Number


def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if name.isupper()}


_OPERATORS, _DTYPES = _names(tflite.BuiltinOperator), _names(tflite.TensorType)
_CONSTANT_DTYPES = ("float32", "float16", "int8", "uint8", "int32", "int64")


def _items(vector: Any, most: int) -> list[Any]:
    """The schema gives 0 for a missing vector."""
    if np.size(vector) > most:
        raise ValueError(f"a list has {np.size(vector):,} entries; the limit is {most:,}")
    return vector.tolist() if isinstance(vector, np.ndarray) else []


def _entry(table: Callable[[int], Any], length: int, index: int) -> Any:
    if not 0 <= index < length:
        raise ValueError(f"it refers to entry {index} of a table of {length}")
    return table(index)


class TfliteReader(Reader):
    def __init__(self, path: Path, input_shape: Sequence[int] | None, rounding: str | None) -> None:
        super().__init__(Builder(rounding or "tflite", ties_away=True), input_shape)
        self._content = path.read_bytes()
        if self._content[4:8] != b"TFL3":
            raise ValueError("it lacks the format's mark, TFL3")
        self._model = tflite.Model.GetRootAs(self._content)
        self._graph = _entry(self._model.Subgraphs, self._model.SubgraphsLength(), 0)

    def read(self) -> None:
        graph = self._graph
        self.count_nodes(graph.OperatorsLength())
        for index in _items(graph.InputsAsNumpy(), MAX_NODES):
            self.add_input(index, self._name(index), self._shape(index), partial(self._number, index))
        for position in range(graph.OperatorsLength()):
            operator = graph.Operators(position)
            code = _entry(self._model.OperatorCodes, self._model.OperatorCodesLength(), operator.OpcodeIndex())
            kind = _OPERATORS.get(code.BuiltinCode(), f"operator {code.BuiltinCode()}")
            kind = f"CUSTOM {(code.CustomCode() or b'').decode(errors='replace')}" if kind == "CUSTOM" else kind
            inputs, outputs = _items(operator.InputsAsNumpy(), MAX_NODES), _items(operator.OutputsAsNumpy(), MAX_NODES)
            run = partial(self._translate, kind, operator.BuiltinOptions(), inputs, outputs)
            self.add_node(self._name(outputs[0]), kind, inputs, outputs, run)
        for index in _items(graph.OutputsAsNumpy(), MAX_NODES):
            self.add_output(index, self._name(index), partial(self._as_output, index))

    def _as_output(self, index: int, x: Value) -> Value:
        return self.builder.convert(x, self._number(index))

    def _translate(self, kind: str, options: Any, inputs: list[int], outputs: list[int]) -> Operand:
        if kind not in HANDLERS:
            raise Unsupported
        operands = [None if index < 0 else self.operand(index) for index in inputs]
        is_index = self._dtype(outputs[0]) in ("int32", "int64")
        if is_index and kind != "SHAPE" and any(isinstance(operand, Value) for operand in operands):
            raise Unsupported(f"{self._dtype(outputs[0])} tensors")
        number = FLOAT32 if is_index or self._dtype(outputs[0]) == "float16" else self._number(outputs[0])
        return HANDLERS[kind](TfliteNode(self.builder, operands, number, options))

    def operand(self, key: Key) -> Operand:
        if key not in self.operands and (constant := self._constant(int(key))):
            self.operands[key] = constant
        return super().operand(key)

    def declared(self, key: Key) -> Value | None:
        with suppress(InputError):
            return None if self._input_shape else Value.new(self._shape(int(key)), self._number(int(key)))
        return None

    def _tensor(self, index: int) -> Any:
        return _entry(self._graph.Tensors, self._graph.TensorsLength(), index)

    def _name(self, index: int) -> str:
        # Converters join the names of all that they fused. The first is the node's own.
        return (self._tensor(index).Name() or b"").decode(errors="replace").split(";")[0][:200] or f"tensor {index}"

    def _shape(self, index: int) -> tuple[int, ...]:
        return tuple(_items(self._tensor(index).ShapeAsNumpy(), MAX_RANK))

    def _dtype(self, index: int) -> str:
        return _DTYPES.get(self._tensor(index).Type(), "unknown").lower()

    def _number(self, index: int) -> Number:
        dtype, parameters = self._dtype(index), self._tensor(index).Quantization()
        if dtype in ("float32", "float16"):
            return Number(dtype)
        if not parameters or parameters.ScaleLength() != 1:
            raise Unsupported(f"{dtype} tensors without a single scale")
        return quantized(dtype, parameters.Scale(0), parameters.ZeroPoint(0))

    def _constant(self, index: int) -> Constant | None:
        tensor, dtype = self._tensor(index), self._dtype(index)
        buffer = _entry(self._model.Buffers, self._model.BuffersLength(), tensor.Buffer())
        # Newer converters may put the data behind the flatbuffer.
        is_outside = buffer.Offset() > 1
        content = memoryview(self._content)[buffer.Offset() :][: buffer.Size()] if is_outside else buffer.DataAsNumpy()
        if isinstance(content, int):
            return None
        if dtype not in _CONSTANT_DTYPES or tensor.Sparsity():
            raise Unsupported(f"{'sparse' if tensor.Sparsity() else dtype} constants")
        data, parameters = np.frombuffer(content, dtype).reshape(self._shape(index)), tensor.Quantization()
        # Biases are int32 on the scale of the sum, whatever the file says.
        if not dtype.endswith("int8") or not parameters or not parameters.ScaleLength():
            return Constant(data)
        scale, zero_point = parameters.ScaleAsNumpy(), np.asarray(parameters.ZeroPointAsNumpy())
        return Constant.quantized(data, scale, zero_point, parameters.QuantizedDimension())
