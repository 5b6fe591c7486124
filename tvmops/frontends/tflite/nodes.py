"""What each TFLite operator means."""

import struct
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tvmops.frontends.arithmetic import reduce
from tvmops.frontends.tflite import detection, indexing, plain, tables
from tvmops.frontends.tflite.node import CLAMPS, Handler, TfliteNode
from tvmops.frontends.transposed import TransposedAxis, convolve_transposed
from tvmops.frontends.values import Constant, Operand, Unsupported, Value, value_of
from tvmops.graph.tensors import FLOAT32
from tvmops.ops import Activation
from tvmops.ops.fields import axes_of, integer
from tvmops.ops.geometry import sweep
from tvmops.ops.resize.spec import Resize


def _bias(node: TfliteNode, position: int = 2) -> Constant | None:
    bias = node.optional_constant(position, "biases")
    if node.attributes.get("quantizedBiasType") not in (None, schema.TensorType.FLOAT32, schema.TensorType.INT32):
        raise Unsupported("the option 'quantizedBiasType'")
    return bias if bias and bias.data.size else None


def _window(node: TfliteNode) -> dict[str, Any]:
    options, paddings = node.attributes, {schema.Padding.SAME: "same", schema.Padding.VALID: "valid"}
    if options["padding"] not in paddings:
        raise Unsupported(f"the padding {options['padding']}")
    stride = options["strideH"], options["strideW"]
    return {"stride": stride, "padding": paddings[options["padding"]], "activation": node.fused_activation}


def _convolution(axes: tuple[int, ...], node: TfliteNode) -> Value:
    node.attributes.ignore("depthMultiplier")  # LiteRT too takes it from the shapes
    filters = node.constant(1, "weights").transposed(*axes)
    dilation = node.attributes["dilationHFactor"], node.attributes["dilationWFactor"]
    return node.builder.convolve(node.x, filters, _bias(node), node.result, dilation=dilation, **_window(node))


def _transposed_axes(filters: Constant, sizes: Any, strides: Any, is_same: bool) -> list[TransposedAxis]:
    """The padding is that of the convolution from the output to the input."""
    axes = []
    for size, taps, stride in zip(sizes, filters.shape[1:3], strides, strict=True):
        before = sweep(size, taps, integer(1)("stride", stride), 1, None, False).before if is_same else 0
        axes.append(TransposedAxis(size, stride, 1, before))
    return axes


def _transpose_conv(node: TfliteNode) -> Value:
    x, filters, window = value_of(node.operand(2)), node.constant(1, "weights"), _window(node)
    sizes = node.integers(0, "output shapes")[1:3]
    axes = _transposed_axes(filters, sizes, window["stride"], window["padding"] == "same")
    return convolve_transposed(
        node.builder, x, filters, _bias(node, 3), node.result, axes, activation=window["activation"]
    )


def _transposed_with_bias(node: TfliteNode) -> Value:
    """MediaPipe's. Its options are a C struct, in which the padding is 1 for same and 2 for valid."""
    (padding, across, down), filters = struct.unpack_from("<3i", node.custom_options), node.constant(1, "weights")
    if padding not in (1, 2) or any(node.custom_options[12:]):
        raise Unsupported("these custom options")
    sizes = []
    for size, taps, stride in zip(node.x.shape[1:3], filters.shape[1:3], (down, across), strict=True):
        if padding == 1 and (size % integer(1)("stride", stride) or taps < stride):
            raise Unsupported("same padding where the stride passes the kernel or does not divide the input")
        sizes.append(stride * size if padding == 1 else stride * (size - 1) + taps)
    axes = _transposed_axes(filters, sizes, (down, across), padding == 1)
    return convolve_transposed(node.builder, node.x, filters, _bias(node), node.result, axes)


def _fully_connected(node: TfliteNode) -> Value:
    node.attributes.ignore("asymmetricQuantizeInputs")  # float inputs are never quantized here
    filters = node.constant(1, "weights")
    x = node.x if node.attributes["keepNumDims"] else node.builder.reshape(node.x, (-1, filters.shape[1]))
    return node.builder.dense(x, filters, _bias(node), node.result, activation=node.fused_activation)


def _pool(function: str, node: TfliteNode) -> Value:
    kernel = node.attributes["filterHeight"], node.attributes["filterWidth"]
    return node.builder.pool(function, node.elements(), node.result, "tflite", kernel=kernel, **_window(node))


def _binary(function: str, node: TfliteNode) -> Value:
    node.attributes.ignore("potScaleInt16")
    return node.builder.binary(function, node.operand(0), node.operand(1), node.result, node.fused_activation)


def _mean(node: TfliteNode) -> Value:
    axes = np.ravel(node.integers(1, "axes")).tolist()
    is_spatial = len(node.x.shape) == 4 and axes_of(node.x.shape, axes) == (1, 2)
    if node.x.number.is_float and not is_spatial:
        return reduce(node.builder, "mean", node.plain(0), axes, node.attributes["keepDims"])
    return node.builder.mean(node.x, axes, node.attributes["keepDims"], node.result)


def _softmax(node: TfliteNode) -> Value:
    x, beta = node.x, node.attributes["beta"]
    if beta != 1:
        x = node.builder.activate(x, Activation("linear", a=beta), FLOAT32)
    return node.builder.softmax(x, -1, node.result)


def _activation(activation: Activation, node: TfliteNode) -> Value:
    x, result = node.x, node.result
    if x.number.is_float or result.is_float:
        return node.builder.activate(x, activation, result)
    if activation.name in tables.CURVES:
        table = tables.curve(x.number, result, activation.name)
    elif activation.bounds:
        table = tables.clamped(x.number, result, activation.bounds)
    elif activation.name == "hard_swish":
        table = tables.hard_swish(x.number, result)
    elif activation.name == "leaky_relu" and activation.a > 0:
        table = tables.leaky_relu(x.number, result, activation.a)
    else:
        raise Unsupported("a quantized form")
    return node.builder.look_up(x, table, result)


def _requantize(node: TfliteNode) -> Operand:
    x, result = node.operand(0), node.result
    if isinstance(x, Constant) and result.is_float:
        return Constant(x.real)
    if node.x.number.is_float or result.is_float:
        return node.builder.convert(node.x, result)
    table = tables.rescaled(node.x.number, result, node.x.number.scale / result.scale)
    return node.builder.look_up(node.x, tables.saturated(table, result.dtype), result)


def _concatenation(node: TfliteNode) -> Value:
    builder, result = node.builder, node.result

    def converted(x: Value) -> Value:
        if x.number.is_float or result.is_float or x.number == result:
            return builder.convert(x, result)
        return builder.look_up(x, tables.concatenated(x.number, result), result)

    return builder.concatenate(list(map(converted, node.parts)), node.attributes["axis"])


def _pad(node: TfliteNode) -> Value:
    x, value = node.elements(), node.optional_constant(2, "padding values")
    return node.builder.pad(x, node.integers(1, "paddings"), value.data.item() if value else x.number.zero_point)


def _resize(is_linear: bool, node: TfliteNode) -> Value:
    x, aligns, centres = node.elements(), node.attributes["alignCorners"], node.attributes["halfPixelCenters"]
    if aligns and centres:
        raise Unsupported("both alignCorners and halfPixelCenters")
    centred = "tf_half_pixel" if is_linear else "tf_pixel_centres"
    coordinates = "tf_align_corners" if aligns else centred if centres else "tf_asymmetric"
    if is_linear and x.number.dtype == "int8":
        coordinates = coordinates.replace("tf_", "tf_fixed_")
    mode = "linear" if is_linear else "round_prefer_ceil" if aligns else "floor"
    shape = (x.shape[0], *node.integers(1, "sizes"), x.shape[-1])
    return node.builder.move(Resize, x, shape=shape, mode=mode, coordinates=coordinates)


def _reshape(node: TfliteNode) -> Value:
    shape, given = node.attributes["newShape"], node.given(1)
    if given and len(given.shape) == 1:
        return node.builder.reshape(node.elements(), node.integers(1, "shapes"))
    # Old converters wrote a scalar's shape as [0].
    return node.builder.reshape(node.elements(), [] if shape is None or list(shape) == [0] else shape.tolist())


def _squeeze(node: TfliteNode) -> Value:
    axes = node.attributes["squeezeDims"]
    shape = np.broadcast_to(0, node.x.shape).squeeze(None if axes is None else tuple(axes) or None).shape
    return node.builder.reshape(node.elements(), shape)


def _expand_dims(node: TfliteNode) -> Value:
    (axis,) = np.ravel(node.integers(1, "axes"))
    return node.builder.reshape(node.elements(), np.expand_dims(np.broadcast_to(0, node.x.shape), int(axis)).shape)


# What these give for an input of some shape.
OF_SHAPES: dict[str, Callable[[tuple[int, ...]], np.ndarray]] = {
    "SHAPE": np.array,
    "RANK": lambda shape: np.array(len(shape)),
    "ZEROS_LIKE": lambda shape: np.broadcast_to(0, shape),
}
_CURVES = {"LOGISTIC": "logistic", "TANH": "tanh", "HARD_SWISH": "hard_swish", "ELU": "elu", "ABS": "abs"}
_CURVES |= {"SQUARE": "square", "SQRT": "sqrt"}

# These only move elements, so they take every dtype.
MOVES: dict[str, Handler] = {
    "CONCATENATION": _concatenation,
    "PAD": _pad,
    "PADV2": _pad,
    "RESIZE_NEAREST_NEIGHBOR": partial(_resize, False),
    "RESHAPE": _reshape,
    "SQUEEZE": _squeeze,
    "EXPAND_DIMS": _expand_dims,
    "TRANSPOSE": lambda node: node.builder.transpose(node.elements(), *node.integers(1, "permutations")),
    **indexing.HANDLERS,
}
# What a node takes in place of `HANDLERS`, if it has integers without a scale or booleans.
WITHOUT_SCALES = MOVES | plain.HANDLERS | plain.ON_INTEGERS

HANDLERS: dict[str, Handler] = {
    "RESIZE_BILINEAR": partial(_resize, True),
    "CONV_2D": partial(_convolution, (0, 1, 2, 3)),
    "DEPTHWISE_CONV_2D": partial(_convolution, (3, 1, 2, 0)),
    "FULLY_CONNECTED": _fully_connected,
    "MAX_POOL_2D": partial(_pool, "max"),
    "AVERAGE_POOL_2D": partial(_pool, "average"),
    "MEAN": _mean,
    "ADD": partial(_binary, "add"),
    "SUB": partial(_binary, "subtract"),
    "MUL": partial(_binary, "multiply"),
    "TRANSPOSE_CONV": _transpose_conv,
    "CUSTOM Convolution2DTransposeBias": _transposed_with_bias,
    "CUSTOM TFLite_Detection_PostProcess": detection.post_process,
    "GELU": lambda node: _activation(Activation("gelu_tanh" if node.attributes["approximate"] else "gelu"), node),
    "LOG_SOFTMAX": lambda node: node.builder.softmax(node.x, -1, node.result, is_logarithm=True),
    **plain.HANDLERS,
    **MOVES,
    "SOFTMAX": _softmax,
    **{kind: partial(_activation, clamp) for kind, clamp in CLAMPS.items()},
    **{kind: partial(_activation, Activation(name)) for kind, name in _CURVES.items()},
    "LEAKY_RELU": lambda node: _activation(Activation("leaky_relu", a=node.attributes["alpha"]), node),
    "QUANTIZE": _requantize,
    "DEQUANTIZE": _requantize,
}
