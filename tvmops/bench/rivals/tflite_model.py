"""One layer as a TensorFlow Lite model."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tvmops.bench.rivals.base import Declined, bias_or_zeros, clamped_operator, real_bounds, weights_as
from tvmops.bench.rivals.tflite_writer import TfliteWriter
from tvmops.ops import ActivatedImage, AnyConvolution, Convolution, ConvTranspose2d, Image, ImageOperator, Quant

_FUSED = {"NONE": None, "RELU": "relu", "RELU6": "relu6", "RELU_N1_TO_1": (-1, 1)}


def layer_model(op: ImageOperator, weights: np.ndarray | None, bias: np.ndarray | None) -> bytes:
    """A model with the operator's geometry, quantization and clamp. Its input and output are dense NHWC.

    Raises Declined for a layer that the format cannot state. The rounding mode is the interpreter's own.
    """
    op = clamped_operator(op, ConvTranspose2d)
    graph = _Graph(op)
    source = graph.image(op.input, "input")
    result = graph.image(op.output, "output")
    if isinstance(op, Convolution):
        _add_convolution(graph, op, weights, bias, source, result)
    elif isinstance(op, ConvTranspose2d):
        _add_transposed(graph, op, weights, bias, source, result)
    elif _fused_activation(op) != schema.ActivationFunctionType.NONE:
        raise Declined("no clamp after a mean")
    else:
        axes = graph.constant(np.array([1, 2], "int32"))
        graph.operator("MEAN", [source, axes], result, schema.ReducerOptionsT(keepDims=True))
    return graph.serialize([source], [result])


class _Graph(TfliteWriter):
    def __init__(self, op: ImageOperator) -> None:
        super().__init__()
        self._op = op

    def image(self, image: Image, side: str) -> int:
        """A tensor quantized like the operator's "input" or "output"."""
        quant = self._op.quant
        number = (getattr(quant, f"{side}_scale"), getattr(quant, f"{side}_zero_point")) if quant else (None, 0)
        return self.tensor(image._replace(layout="NHWC").shape, self._op.dtype, *number)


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
    graph.operator(name, [source, *_parameters(graph, op, weights, bias, axes)], result, options)


def _add_transposed(
    graph: _Graph, op: ConvTranspose2d, weights: np.ndarray | None, bias: np.ndarray | None, source: int, result: int
) -> None:
    forms = {name: op.replace(padding=name, output_padding=0).spreads for name in ("same", "valid")}
    if op.groups > 1 or op.dilation != (1, 1) or op.spreads not in forms.values():
        raise Declined("a transposed convolution has no groups or dilation, and 'same' or 'valid' padding")
    padding = schema.Padding.SAME if op.spreads == forms["same"] else schema.Padding.VALID
    options = schema.TransposeConvOptionsT(padding, *op.stride[::-1], _fused_activation(op))
    shape = graph.constant(np.array(op.output._replace(layout="NHWC").shape, "int32"))
    filters, biases = _parameters(graph, op, weights, bias, "OHWI")
    graph.operator("TRANSPOSE_CONV", [shape, filters, source, biases], result, options)


def _parameters(
    graph: _Graph, op: AnyConvolution, weights: np.ndarray | None, bias: np.ndarray | None, axes: str
) -> tuple[int, int]:
    scales, bias_scales, zero_point = None, None, 0
    if isinstance(op.quant, Quant):
        scales = np.array(op.quant.weight_scale, "float32", ndmin=1)
        if op.weight_dtype or (len(scales) > 1 if op.dtype == "uint8" else op.quant.weight_zero_point):
            raise Declined("weights must be int8 with zero point 0, or uint8 with one scale, like the input")
        bias_scales, zero_point = scales * np.float32(op.quant.input_scale), op.quant.weight_zero_point
    filters = graph.constant(weights_as(op, weights, axes), scales, zero_point, axes.index("O"))
    return filters, graph.constant(bias_or_zeros(op, bias), bias_scales)


def _add_padding(graph: _Graph, op: Convolution, source: int) -> int:
    top, left, bottom, right = op.pads
    image = op.input._replace(height=op.input.height + top + bottom, width=op.input.width + left + right)
    amounts = graph.constant(np.array([[0, 0], [top, bottom], [left, right], [0, 0]], "int32"))
    padded = graph.image(image, "input")
    graph.operator("PAD", [source, amounts], padded, schema.PadOptionsT())
    return padded


def _fused_activation(op: ActivatedImage) -> int:
    def bounds(op: ActivatedImage) -> tuple[float, float]:
        return real_bounds(op) if op.is_float else op.integer_bounds

    unclamped = op.replace(quant=op.quant.replace(qmin=None, qmax=None)) if op.quant else op
    for name, activation in _FUSED.items():
        if bounds(unclamped.replace(activation=activation)) == bounds(op):
            return getattr(schema.ActivationFunctionType, name)
    raise Declined(f"no fused clamp to {bounds(op)}")
