"""Reads TensorFlow Lite files. Their images are NHWC already."""

import math
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tvmops.errors import InputError
from tvmops.frontends.builder import Builder
from tvmops.frontends.cutting import Cut
from tvmops.frontends.reader import MAX_NODES, InputShapes, Key, Reader
from tvmops.frontends.source_node import Attributes
from tvmops.frontends.tflite import constants, spectra
from tvmops.frontends.tflite.cutting import cut_content, tensor_name
from tvmops.frontends.tflite.node import TfliteNode, options_of
from tvmops.frontends.tflite.nodes import HANDLERS, MOVES, OF_SHAPES, WITHOUT_SCALES
from tvmops.frontends.values import Constant, Operand, Unsupported, Value, plain_number, quantized
from tvmops.graph.tensors import FLOAT32, Number
from tvmops.ops.views import MAX_RANK


def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if name.isupper()}


_OPERATORS, _DTYPES = _names(schema.BuiltinOperator), _names(schema.TensorType)
_CONSTANT_DTYPES = ("float16", "float32", "float64", "bool", "int8", "uint8", "int16", "int32", "int64")


def _items(vector: Any, most: int) -> list[Any]:
    """The schema gives 0 or None for a missing vector."""
    if np.size(vector) > most:
        raise ValueError(f"a list has {np.size(vector):,} entries; the limit is {most:,}")
    return vector.tolist() if isinstance(vector, np.ndarray) else []


def _entry(table: Callable[[int], Any], length: int, index: int) -> Any:
    if not 0 <= index < length:
        raise ValueError(f"it refers to entry {index} of a table of {length}")
    return table(index)


def _refuse_other_fields(table: Any, what: str, *known: str) -> None:
    fields = Attributes(vars(table), vars(type(table)()))
    fields.ignore(*known)
    fields.refuse_unread(what)


class TfliteReader(Reader):
    usual_channel_axis = 3

    def __init__(self, path: Path, input_shape: InputShapes, rounding: str | None, cut: Cut) -> None:
        super().__init__(Builder(rounding or "tflite", ties_away=True), input_shape)
        self._content = path.read_bytes()
        if self._content[4:8] != b"TFL3":
            raise ValueError("it lacks the format's mark, TFL3")
        self._content = cut_content(self._content, cut) if cut else self._content
        self._model = schema.Model.GetRootAs(self._content)
        self._graph = _entry(self._model.Subgraphs, self._model.SubgraphsLength(), 0)
        self._tensors: dict[int, Any] = {}
        self._evaluator = constants.Evaluator()

    def read(self) -> None:
        graph = self._graph
        self.count_nodes(graph.OperatorsLength())
        for index in _items(graph.InputsAsNumpy(), MAX_NODES):
            self.add_input(index, self.name_of(index), self._input_extents(index), partial(self._number, index))
        self.check_inputs()
        with closing(self._evaluator):
            for position in range(graph.OperatorsLength()):
                self._read_node(position, schema.OperatorT.InitFromObj(graph.Operators(position)))
        for index in _items(graph.OutputsAsNumpy(), MAX_NODES):
            self.add_output(index, self.name_of(index), partial(self._as_output, index))

    def _read_node(self, position: int, node: Any) -> None:
        entry = _entry(self._model.OperatorCodes, self._model.OperatorCodesLength(), node.opcodeIndex)
        code = schema.OperatorCodeT.InitFromObj(entry)
        # Old files have only the first field, and the second has no room for new operators.
        number = max(code.deprecatedBuiltinCode, code.builtinCode)
        kind = _OPERATORS.get(number, f"operator {number}")
        kind = f"CUSTOM {(code.customCode or b'').decode(errors='replace')}" if kind == "CUSTOM" else kind
        inputs, outputs = _items(node.inputs, MAX_NODES), _items(node.outputs, MAX_NODES)
        run = partial(self._translate, kind, code, node, inputs, outputs)
        name = self.name_of(outputs[0]) if outputs else f"operator {position}"
        self.add_node(name, kind, [] if kind in OF_SHAPES else inputs, outputs, run)

    def _input_extents(self, index: int) -> list[int | None]:
        """Converters write 1 for an extent that the signature leaves open."""
        shape = self._shape(index)
        signature = _items(self._tensor(index).shapeSignature, MAX_RANK) or shape
        return [None if open < 0 and extent <= 1 else extent for extent, open in zip(shape, signature, strict=True)]

    def _as_output(self, index: int, x: Value) -> Value:
        return self.builder.convert(x, self._number(index))

    def _translate(self, kind: str, code: Any, node: Any, inputs: list[int], outputs: list[int]) -> list[Operand]:
        if kind not in HANDLERS and not constants.can_fold(kind):
            raise Unsupported
        if kind in OF_SHAPES:
            return [self._typed(outputs[0], OF_SHAPES[kind](self.operand(inputs[0]).shape))]
        # Weights are dequantized here, since they are many and large.
        if kind != "DEQUANTIZE" and not self.computed.intersection(inputs):
            return self._folded(code, node, inputs, outputs)
        if kind not in HANDLERS and kind not in spectra.HANDLERS:
            raise Unsupported
        operands = [None if index < 0 else self.operand(index) for index in inputs]
        computed = {position: index for position, index in enumerate(inputs) if index in self.computed}
        raw = [position for position, index in computed.items() if self._is_raw(index)]
        is_complex = any(self._dtype(index) == "complex64" for index in (*computed.values(), *outputs))
        handlers = spectra.HANDLERS if is_complex else WITHOUT_SCALES if raw or self._is_raw(outputs[0]) else HANDLERS
        if kind not in handlers:
            raise Unsupported(f"{self._dtype(inputs[0])} to {self._dtype(outputs[0])}{' without a scale' * bool(raw)}")
        known = ("opcodeIndex", "inputs", "outputs", "builtinOptions", "builtinOptionsType", "debugMetadataIndex")
        empty = (name for name, value in vars(node).items() if isinstance(value, np.ndarray) and not value.size)
        _refuse_other_fields(node, "the operator field", *known, *empty, *["customOptions"] * kind.startswith("CUSTOM"))
        number = FLOAT32 if self._dtype(outputs[0]) in ("float16", "complex64") else self._number(outputs[0])
        custom = bytes(_items(node.customOptions, 1 << 16))
        source = TfliteNode(self.builder, operands, options_of(kind, node), number, raw, custom)
        result = handlers[kind](source)
        source.refuse_unread("the option")
        results: list[Any] = result if isinstance(result, list) else [result]
        if len(results) != len(outputs):
            raise ValueError(f"a {kind} has {len(outputs)} outputs, but gives {len(results)}")
        if kind in MOVES and any(self._number(index) != self._number(outputs[0]) for index in outputs[1:]):
            raise Unsupported("outputs with different scales")
        return results

    def _is_raw(self, index: int) -> bool:
        return not self._dtype(index).startswith(("float", "complex")) and not self._quantization(index)

    def tap(self, key: Key, value: Value) -> None:
        if self._dtype(int(key)) != "complex64":
            super().tap(key, value)

    def _folded(self, code: Any, node: Any, inputs: list[int], outputs: list[int]) -> list[Operand]:
        def with_content(index: int) -> tuple[Any, np.ndarray]:
            tensor = schema.TensorT(**vars(self._tensor(index)))
            if (content := self._bytes(index)) is not None:
                return tensor, content
            constant = self.operand(index)
            assert isinstance(constant, Constant)
            tensor.shape, tensor.shapeSignature = list(constant.shape), None
            return tensor, constant.data.astype(self._dtype(index)).ravel().view("uint8")

        for index in outputs:
            self.spend(4 * abs(math.prod(self._shape(index))))
        sources = [None if index < 0 else with_content(index) for index in inputs]
        arrays = self._evaluator.outputs(
            constants.model_of_one_node(code, node, sources, list(map(self._tensor, outputs)))
        )
        return list(map(self._typed, outputs, arrays))

    def operand(self, key: Key) -> Operand:
        if key not in self.operands:
            index = int(key)
            if self._tensor(index).isVariable:
                raise Unsupported("a variable, which holds state")
            if (content := self._bytes(index)) is not None:
                if self._tensor(index).sparsity or self._dtype(index) not in _CONSTANT_DTYPES:
                    raise Unsupported(f"{'sparse' if self._tensor(index).sparsity else self._dtype(index)} constants")
                self.operands[key] = self._typed(index, content.view(self._dtype(index)).reshape(self._shape(index)))
        return super().operand(key)

    def declared(self, key: Key) -> Value | None:
        with suppress(InputError):
            return None if self._input_shape else Value.new(self._shape(int(key)), self._number(int(key)))
        return None

    def _tensor(self, index: int) -> Any:
        if index not in self._tensors:
            self._tensors[index] = schema.TensorT.InitFromObj(
                _entry(self._graph.Tensors, self._graph.TensorsLength(), index)
            )
        return self._tensors[index]

    def name_of(self, key: Key) -> str:
        return tensor_name(self._tensor(int(key)).name, int(key))

    def _shape(self, index: int) -> tuple[int, ...]:
        return tuple(_items(self._tensor(index).shape, MAX_RANK))

    def _dtype(self, index: int) -> str:
        return _DTYPES.get(self._tensor(index).type, "unknown").lower()

    def _quantization(self, index: int) -> Any:
        """None without a scale. The range that it was made from changes nothing."""
        tensor = self._tensor(index)
        known = ("shape", "shapeSignature", "hasRank", "type", "buffer", "name", "quantization", "sparsity")
        _refuse_other_fields(tensor, "the tensor field", *known)
        if (parameters := tensor.quantization) is None:
            return None
        known = ("min", "max", "scale", "zeroPoint", "quantizedDimension")  # type: ignore[assignment]
        _refuse_other_fields(parameters, "the quantization field", *known, *["detailsType"] * bool(parameters.details))
        return parameters if parameters.scale is not None and parameters.scale.size else None

    def _number(self, index: int) -> Number:
        dtype, parameters = self._dtype(index), self._quantization(index)
        if dtype in ("float32", "float16"):
            return Number(dtype)
        if not parameters:
            return plain_number(dtype)
        if parameters.scale.size != 1:
            raise Unsupported(f"{dtype} tensors without a single scale")
        return quantized(dtype, parameters.scale.item(), parameters.zeroPoint.item())

    def _bytes(self, index: int) -> np.ndarray | None:
        """None unless the tensor is a constant of the file."""
        self._quantization(index)
        buffer = _entry(self._model.Buffers, self._model.BuffersLength(), self._tensor(index).buffer)
        # Newer converters may put the data behind the flatbuffer.
        if buffer.Offset() > 1:
            return np.frombuffer(self._content, "uint8", buffer.Size(), buffer.Offset())
        if buffer.DataLength():
            return buffer.DataAsNumpy()
        return np.zeros(0, "uint8") if 0 in self._shape(index) and index not in self.operands else None

    def _typed(self, index: int, data: np.ndarray) -> Constant:
        """Biases are int32 on the scale of the sum, whatever the file says."""
        dtype, parameters = self._dtype(index), self._quantization(index)
        data = data.astype(dtype, copy=False) if dtype in _CONSTANT_DTYPES else data
        if not parameters or dtype not in ("int8", "uint8", "int16"):
            return Constant(data)
        return Constant.quantized(data, parameters.scale, parameters.zeroPoint, parameters.quantizedDimension)
