"""What each TFLite operator means."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tvmops.frontends.source_node import Attributes, SourceNode
from tvmops.frontends.tflite import tables
from tvmops.frontends.values import Constant, Operand, Unsupported, Value
from tvmops.graph.tensors import FLOAT32
from tvmops.ops import Activation
from tvmops.ops.resize.spec import Resize

_CLAMPS = {
    "RELU": Activation("relu"),
    "RELU_N1_TO_1": Activation("lu_bounded_relu", a=1, b=-1),
    "RELU6": Activation("relu6"),
    "RELU_0_TO_1": Activation("bounded_relu", a=1),
}
# By their numbers in ActivationFunctionType.
_FUSED = dict(enumerate([None, _CLAMPS["RELU"], _CLAMPS["RELU_N1_TO_1"], _CLAMPS["RELU6"]]))


# The table of options of each operator that reads any.
_OPTIONS = {
    **{"CONV_2D": "Conv2D", "DEPTHWISE_CONV_2D": "DepthwiseConv2D", "FULLY_CONNECTED": "FullyConnected"},
    **{"MAX_POOL_2D": "Pool2D", "AVERAGE_POOL_2D": "Pool2D", "MEAN": "Reducer", "LEAKY_RELU": "LeakyRelu"},
    **{"RESIZE_BILINEAR": "ResizeBilinear", "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighbor"},
    **{kind: kind.title() for kind in ("ADD", "SUB", "MUL", "SOFTMAX", "CONCATENATION", "RESHAPE", "SQUEEZE")},
}


def options_of(kind: str, node: Any) -> Attributes:
    options, wanted = node.builtinOptions, getattr(schema, f"{_OPTIONS[kind]}OptionsT") if kind in _OPTIONS else None
    if options is None and node.builtinOptionsType not in vars(schema.BuiltinOptions).values():
        raise Unsupported(f"options of the unknown type {node.builtinOptionsType}")
    if wanted and options is not None and not isinstance(options, wanted):
        raise Unsupported(f"another operator's options, {type(options).__name__.removesuffix('T')}")
    options = options or (wanted and wanted())
    return Attributes(vars(options), vars(type(options)())) if options else Attributes({}, {})


def _integers(node: SourceNode, position: int, what: str) -> Any:
    return node.constant(position, what).data.astype("int64").tolist()


def _bias(node: SourceNode) -> Constant | None:
    bias = node.optional_constant(2, "biases")
    if node.attributes.get("quantizedBiasType") not in (None, schema.TensorType.FLOAT32, schema.TensorType.INT32):
        raise Unsupported("the option 'quantizedBiasType'")
    return bias if bias and bias.data.size else None


def _fused(node: SourceNode) -> Activation | None:
    if node.attributes["fusedActivationFunction"] not in _FUSED:
        raise Unsupported("a fused activation other than a clamp")
    return _FUSED[node.attributes["fusedActivationFunction"]]


def _window(node: SourceNode) -> dict[str, Any]:
    options, paddings = node.attributes, {schema.Padding.SAME: "same", schema.Padding.VALID: "valid"}
    if options["padding"] not in paddings:
        raise Unsupported(f"the padding {options['padding']}")
    stride = options["strideH"], options["strideW"]
    return {"stride": stride, "padding": paddings[options["padding"]], "activation": _fused(node)}


def _convolution(axes: tuple[int, ...], node: SourceNode) -> Value:
    node.attributes.ignore("depthMultiplier")  # LiteRT too takes it from the shapes
    filters = node.constant(1, "weights").transposed(*axes)
    dilation = node.attributes["dilationHFactor"], node.attributes["dilationWFactor"]
    return node.builder.convolve(node.x, filters, _bias(node), node.result, dilation=dilation, **_window(node))


def _fully_connected(node: SourceNode) -> Value:
    node.attributes.ignore("asymmetricQuantizeInputs")  # float inputs are never quantized here
    filters = node.constant(1, "weights")
    x = node.x if node.attributes["keepNumDims"] else node.builder.reshape(node.x, (-1, filters.shape[1]))
    return node.builder.dense(x, filters, _bias(node), node.result, activation=_fused(node))


def _bytes_of(node: SourceNode) -> Value:
    """For operators that work on the raw integers, and so give them the output's scale whatever the input's."""
    if node.x.number.dtype != node.result.dtype and not (node.x.number.is_float and node.result.is_float):
        raise Unsupported("an output of another dtype than the input")
    return node.x if node.x.number.is_float else node.x._replace(number=node.result)


def _pool(function: str, node: SourceNode) -> Value:
    kernel = node.attributes["filterHeight"], node.attributes["filterWidth"]
    return node.builder.pool(function, _bytes_of(node), node.result, "tflite", kernel=kernel, **_window(node))


def _binary(function: str, node: SourceNode) -> Value:
    node.attributes.ignore("potScaleInt16")
    return node.builder.binary(function, node.operand(0), node.operand(1), node.result, _fused(node))


def _of_floats(function: str, node: SourceNode) -> Value:
    if not node.result.is_float:
        raise Unsupported("a quantized form")
    return node.builder.binary(function, node.operand(0), node.operand(1), node.result)


def _mean(node: SourceNode) -> Value:
    axes = np.ravel(_integers(node, 1, "axes")).tolist()
    return node.builder.mean(node.x, axes, node.attributes["keepDims"], node.result)


def _softmax(node: SourceNode) -> Value:
    x, beta = node.x, node.attributes["beta"]
    if beta != 1:
        x = node.builder.activate(x, Activation("linear", a=beta), FLOAT32)
    return node.builder.softmax(x, -1, node.result)


def _activation(activation: Activation, node: SourceNode) -> Value:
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


def _requantize(node: SourceNode) -> Operand:
    x, result = node.operand(0), node.result
    if isinstance(x, Constant) and result.is_float:
        return Constant(x.real)
    if node.x.number.is_float or result.is_float:
        return node.builder.convert(node.x, result)
    table = tables.rescaled(node.x.number, result, node.x.number.scale / result.scale)
    return node.builder.look_up(node.x, tables.saturated(table, result.dtype), result)


def _concatenation(node: SourceNode) -> Value:
    builder, result = node.builder, node.result

    def converted(x: Value) -> Value:
        if x.number.is_float or result.is_float or x.number == result:
            return builder.convert(x, result)
        return builder.look_up(x, tables.concatenated(x.number, result), result)

    return builder.concatenate(list(map(converted, node.parts)), node.attributes["axis"])


def _pad(node: SourceNode) -> Value:
    x, value = _bytes_of(node), node.optional_constant(2, "padding values")
    return node.builder.pad(x, _integers(node, 1, "paddings"), value.data.item() if value else x.number.zero_point)


def _resize(is_linear: bool, node: SourceNode) -> Value:
    x, aligns, centres = _bytes_of(node), node.attributes["alignCorners"], node.attributes["halfPixelCenters"]
    if (aligns and centres) or (is_linear and not x.number.is_float):
        raise Unsupported("both alignCorners and halfPixelCenters" if aligns and centres else "a quantized form")
    centred = "tf_half_pixel" if is_linear else "tf_pixel_centres"
    coordinates = "tf_align_corners" if aligns else centred if centres else "tf_asymmetric"
    mode = "linear" if is_linear else "round_prefer_ceil" if aligns else "floor"
    shape = (x.shape[0], *_integers(node, 1, "sizes"), x.shape[-1])
    return node.builder.move(Resize, x, shape=shape, mode=mode, coordinates=coordinates)


def _reshape(node: SourceNode) -> Value:
    shape, given = node.attributes["newShape"], node.given(1)
    if given and len(given.shape) == 1:
        return node.builder.reshape(_bytes_of(node), _integers(node, 1, "shapes"))
    # Old converters wrote a scalar's shape as [0].
    return node.builder.reshape(_bytes_of(node), [] if shape is None or list(shape) == [0] else shape.tolist())


def _squeeze(node: SourceNode) -> Value:
    axes = node.attributes["squeezeDims"]
    shape = np.broadcast_to(0, node.x.shape).squeeze(None if axes is None else tuple(axes) or None).shape
    return node.builder.reshape(_bytes_of(node), shape)


def _expand_dims(node: SourceNode) -> Value:
    (axis,) = np.ravel(_integers(node, 1, "axes"))
    return node.builder.reshape(_bytes_of(node), np.expand_dims(np.broadcast_to(0, node.x.shape), int(axis)).shape)


# What these give for an input of some shape.
OF_SHAPES: dict[str, Callable[[tuple[int, ...]], np.ndarray]] = {
    "SHAPE": np.array,
    "RANK": lambda shape: np.array(len(shape)),
    "ZEROS_LIKE": lambda shape: np.broadcast_to(0, shape),
}
_CURVES = {"LOGISTIC": "logistic", "TANH": "tanh", "HARD_SWISH": "hard_swish", "ELU": "elu", "ABS": "abs"}
_CURVES |= {"SQUARE": "square", "SQRT": "sqrt"}

HANDLERS: dict[str, Callable[[SourceNode], Operand]] = {
    "CONV_2D": partial(_convolution, (0, 1, 2, 3)),
    "DEPTHWISE_CONV_2D": partial(_convolution, (3, 1, 2, 0)),
    "FULLY_CONNECTED": _fully_connected,
    "MAX_POOL_2D": partial(_pool, "max"),
    "AVERAGE_POOL_2D": partial(_pool, "average"),
    "MEAN": _mean,
    "ADD": partial(_binary, "add"),
    "SUB": partial(_binary, "subtract"),
    "MUL": partial(_binary, "multiply"),
    "PRELU": partial(_of_floats, "prelu"),
    "SOFTMAX": _softmax,
    **{kind: partial(_activation, clamp) for kind, clamp in _CLAMPS.items()},
    **{kind: partial(_activation, Activation(name)) for kind, name in _CURVES.items()},
    "LEAKY_RELU": lambda node: _activation(Activation("leaky_relu", a=node.attributes["alpha"]), node),
    "QUANTIZE": _requantize,
    "DEQUANTIZE": _requantize,
    "CONCATENATION": _concatenation,
    "PAD": _pad,
    "PADV2": _pad,
    "RESIZE_BILINEAR": partial(_resize, True),
    "RESIZE_NEAREST_NEIGHBOR": partial(_resize, False),
    "RESHAPE": _reshape,
    "SQUEEZE": _squeeze,
    "EXPAND_DIMS": _expand_dims,
    "TRANSPOSE": lambda node: node.builder.transpose(_bytes_of(node), *_integers(node, 1, "permutations")),
}
