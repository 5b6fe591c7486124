"""One layer as a TensorFlow Lite model."""

from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tvmops.bench.rivals.base import Unsupported, bias_or_zeros, clamped_operator, real_bounds, weights_as
from tvmops.ops import Activated, Convolution, Image, Operator, Quant

_FUSED = {"NONE": None, "RELU": "relu", "RELU6": "relu6", "RELU_N1_TO_1": (-1, 1)}


def layer_model(op: Operator, weights: np.ndarray | None, bias: np.ndarray | None) -> bytes:
    """A model with the operator's geometry, quantization and clamp. Its input and output are dense NHWC.

    Raises Unsupported for a layer that the format cannot state. The rounding mode is the interpreter's own.
    """
    op = clamped_operator(op)
    graph = _Graph(op)
    source = graph.image(op.input, "input")
    result = graph.image(op.output, "output")
    if isinstance(op, Convolution):
        _add_convolution(graph, op, weights, bias, source, result)
    elif _fused_activation(op) != schema.ActivationFunctionType.NONE:
        raise Unsupported("no clamp after a mean")
    else:
        axes = graph.constant(np.array([1, 2], "int32"))
        graph.operator("MEAN", [source, axes], result, schema.ReducerOptionsT(keepDims=True))
    return graph.serialize(source, result)


class _Graph:
    def __init__(self, op: Operator) -> None:
        self._op = op
        self._graph = schema.SubGraphT(tensors=[], operators=[])
        self._model = schema.ModelT(version=3, subgraphs=[self._graph], operatorCodes=[], buffers=[schema.BufferT()])

    def image(self, image: Image, side: str) -> int:
        """A tensor quantized like the operator's "input" or "output"."""
        quant, parameters = self._op.quant, None
        if quant:
            parameters = _quantization(getattr(quant, f"{side}_scale"), getattr(quant, f"{side}_zero_point"))
        return self._tensor(image._replace(layout="NHWC").shape, self._op.dtype, 0, parameters)

    def constant(self, values: np.ndarray, quantization: Any = None) -> int:
        self._model.buffers.append(schema.BufferT(data=values.view("uint8").ravel()))
        return self._tensor(values.shape, values.dtype.name, len(self._model.buffers) - 1, quantization)

    def _tensor(self, shape: tuple[int, ...], dtype: str, buffer: int, quantization: Any) -> int:
        index = len(self._graph.tensors)
        tensor = schema.TensorT(shape=list(shape), type=getattr(schema.TensorType, dtype.upper()), buffer=buffer)
        tensor.name, tensor.quantization = f"tensor{index}", quantization
        self._graph.tensors.append(tensor)
        return index

    def operator(self, name: str, inputs: list[int], output: int, options: Any) -> None:
        code = getattr(schema.BuiltinOperator, name)
        node = schema.OperatorT(opcodeIndex=len(self._model.operatorCodes), inputs=inputs, outputs=[output])
        node.builtinOptions = options
        node.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
        self._graph.operators.append(node)
        self._model.operatorCodes.append(schema.OperatorCodeT(builtinCode=code, deprecatedBuiltinCode=code, version=2))

    def serialize(self, source: int, result: int) -> bytes:
        self._graph.inputs, self._graph.outputs = [source], [result]
        builder = flatbuffers.Builder(0)
        builder.Finish(self._model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def _quantization(scale: Any, zero_point: int, axis: int = 0) -> Any:
    scales = np.array(scale, "float32", ndmin=1).tolist()
    return schema.QuantizationParametersT(scale=scales, zeroPoint=[zero_point] * len(scales), quantizedDimension=axis)


def _add_convolution(
    graph: _Graph, op: Convolution, weights: np.ndarray | None, bias: np.ndarray | None, source: int, result: int
) -> None:
    if op.kind == "depthwise":
        name, axes = "DEPTHWISE_CONV_2D", "IHWO"
        options = schema.DepthwiseConv2DOptionsT(depthMultiplier=op.group_outputs)
    else:
        name, axes, options = "CONV_2D", "OHWI", schema.Conv2DOptionsT()
    options.strideH, options.strideW = op.stride
    options.dilationHFactor, options.dilationWFactor = op.dilation
    options.fusedActivationFunction = _fused_activation(op)
    is_same = op.sweeps == op.replace(padding="same").sweeps
    options.padding = schema.Padding.SAME if is_same else schema.Padding.VALID
    if not is_same and any(op.pads):
        source = _add_padding(graph, op, source)

    for_weights = for_bias = None
    if isinstance(op.quant, Quant):
        scales = np.array(op.quant.weight_scale, "float32", ndmin=1)
        if op.weight_dtype or (len(scales) > 1 if op.dtype == "uint8" else op.quant.weight_zero_point):
            raise Unsupported("weights must be int8 with zero point 0, or uint8 with one scale, like the input")
        for_weights = _quantization(scales, op.quant.weight_zero_point, axes.index("O") if len(scales) > 1 else 0)
        for_bias = _quantization(scales * np.float32(op.quant.input_scale), 0)
    filters = graph.constant(weights_as(op, weights, axes), for_weights)
    graph.operator(name, [source, filters, graph.constant(bias_or_zeros(op, bias), for_bias)], result, options)


def _add_padding(graph: _Graph, op: Convolution, source: int) -> int:
    top, left, bottom, right = op.pads
    image = op.input._replace(height=op.input.height + top + bottom, width=op.input.width + left + right)
    amounts = graph.constant(np.array([[0, 0], [top, bottom], [left, right], [0, 0]], "int32"))
    padded = graph.image(image, "input")
    graph.operator("PAD", [source, amounts], padded, schema.PadOptionsT())
    return padded


def _fused_activation(op: Activated) -> int:
    def bounds(op: Activated) -> tuple[float, float]:
        return real_bounds(op) if op.is_float else op.integer_bounds

    unclamped = op.replace(quant=op.quant.replace(qmin=None, qmax=None)) if op.quant else op
    for name, activation in _FUSED.items():
        if bounds(unclamped.replace(activation=activation)) == bounds(op):
            return getattr(schema.ActivationFunctionType, name)
    raise Unsupported(f"no fused clamp to {bounds(op)}")
