"""What each TFLite operator means."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tflite

from tvmops.models import tflite_tables
from tvmops.models.builder import Builder
from tvmops.models.values import Constant, Operand, Unsupported, Value, constant_of, value_of
from tvmops.ops import Activation
from tvmops.ops.graph import FLOAT32, Number

_CLAMPS = {
    "RELU": Activation("relu"),
    "RELU_N1_TO_1": Activation("lu_bounded_relu", a=1, b=-1),
    "RELU6": Activation("relu6"),
    "RELU_0_TO_1": Activation("bounded_relu", a=1),
}
# By their numbers in ActivationFunctionType.
_FUSED = dict(enumerate([None, _CLAMPS["RELU"], _CLAMPS["RELU_N1_TO_1"], _CLAMPS["RELU6"]]))


class TfliteNode(NamedTuple):
    builder: Builder
    inputs: Sequence[Operand | None]
    result: Number
    table: Any  # of its options

    def operand(self, position: int) -> Operand:
        if (operand := self.inputs[position]) is None:
            raise ValueError("a node lacks one of its inputs")
        return operand

    @property
    def x(self) -> Value:
        return value_of(self.operand(0))

    def constant(self, position: int, what: str) -> Constant:
        return constant_of(self.operand(position), what)

    def integers(self, position: int, what: str) -> Any:
        return self.constant(position, what).data.astype("int64").tolist()

    @property
    def bias(self) -> Constant | None:
        return self.constant(2, "biases") if any(self.inputs[2:3]) else None

    def options(self, name: str) -> Any:
        options = getattr(tflite, f"{name}Options")()
        # An empty table, whose fields all have their defaults.
        options.Init(*((self.table.Bytes, self.table.Pos) if self.table else (b"\4\0\4\0\4\0\0\0", 4)))
        return options


def _fused(options: Any) -> Activation | None:
    if options.FusedActivationFunction() not in _FUSED:
        raise Unsupported("a fused activation other than a clamp")
    return _FUSED[options.FusedActivationFunction()]


def _window(options: Any) -> dict[str, Any]:
    padding = "same" if options.Padding() == tflite.Padding.SAME else "valid"
    return {"stride": (options.StrideH(), options.StrideW()), "padding": padding, "activation": _fused(options)}


def _convolution(name: str, axes: tuple[int, ...], node: TfliteNode) -> Value:
    options, filters = node.options(name), node.constant(1, "weights").transposed(*axes)
    dilation = options.DilationHFactor(), options.DilationWFactor()
    return node.builder.convolve(node.x, filters, node.bias, node.result, dilation=dilation, **_window(options))


def _fully_connected(node: TfliteNode) -> Value:
    options, filters = node.options("FullyConnected"), node.constant(1, "weights")
    if options.WeightsFormat():
        raise Unsupported("shuffled weights")
    x = node.x if options.KeepNumDims() else node.builder.reshape(node.x, (-1, filters.shape[1]))
    return node.builder.dense(x, filters, node.bias, node.result, activation=_fused(options))


def _pool(function: str, node: TfliteNode) -> Value:
    options = node.options("Pool2D")
    # Both work on the raw integers, whatever the output's scale.
    x, kernel = node.x._replace(number=node.result), (options.FilterHeight(), options.FilterWidth())
    if x.number.dtype != x.buffer.dtype:
        raise Unsupported("pooling into another dtype")
    return node.builder.pool(function, x, node.result, "tflite", kernel=kernel, **_window(options))


def _binary(function: str, name: str, node: TfliteNode) -> Value:
    return node.builder.binary(function, node.operand(0), node.operand(1), node.result, _fused(node.options(name)))


def _mean(node: TfliteNode) -> Value:
    axes = np.ravel(node.integers(1, "axes")).tolist()
    return node.builder.mean(node.x, axes, node.options("Reducer").KeepDims(), node.result)


def _softmax(node: TfliteNode) -> Value:
    x, beta = node.x, node.options("Softmax").Beta()
    if beta != 1:
        x = node.builder.activate(x, Activation("linear", a=beta), FLOAT32)
    return node.builder.softmax(x, -1, node.result)


def _activation(activation: Activation, node: TfliteNode) -> Value:
    x, result = node.x, node.result
    if x.number.is_float or result.is_float or activation.name in ("logistic", "tanh", "elu"):
        return node.builder.activate(x, activation, result)
    if activation.bounds:
        table = tflite_tables.clamped(x.number, result, activation.bounds)
    elif activation.name == "hard_swish":
        table = tflite_tables.hard_swish(x.number, result)
    elif activation.name == "leaky_relu" and activation.a > 0:
        table = tflite_tables.leaky_relu(x.number, result, activation.a)
    else:
        raise Unsupported("a quantized form")
    return node.builder.look_up(x, table, result)


def _requantize(node: TfliteNode) -> Operand:
    x, result = node.operand(0), node.result
    if isinstance(x, Constant) and result.is_float:
        return Constant(x.real)
    if node.x.number.is_float or result.is_float:
        return node.builder.convert(node.x, result)
    table = tflite_tables.rescaled(node.x.number, result, node.x.number.scale / result.scale)
    return node.builder.look_up(node.x, tflite_tables.saturated(table, result.dtype), result)


def _concatenation(node: TfliteNode) -> Value:
    options, builder = node.options("Concatenation"), node.builder
    if _fused(options):
        raise Unsupported("a fused activation")
    parts = [builder.convert(value_of(node.operand(i)), node.result) for i in range(len(node.inputs))]
    return builder.concatenate(parts, options.Axis())


def _pad(node: TfliteNode) -> Value:
    value = node.constant(2, "padding values").data.item() if any(node.inputs[2:3]) else node.x.number.zero_point
    return node.builder.pad(node.x, node.integers(1, "paddings"), value)


def _reshape(node: TfliteNode) -> Value:
    is_input = any(node.inputs[1:2]) and len(node.operand(1).shape) == 1
    shape = node.integers(1, "shapes") if is_input else np.ravel(node.options("Reshape").NewShapeAsNumpy()).tolist()
    return node.builder.reshape(node.x, shape)


def _squeeze(node: TfliteNode) -> Value:
    options, shape = node.options("Squeeze"), node.x.shape
    axes = tuple(options.SqueezeDimsAsNumpy()) if options.SqueezeDimsLength() else None
    return node.builder.reshape(node.x, np.broadcast_to(0, shape).squeeze(axes).shape)


def _expand_dims(node: TfliteNode) -> Value:
    (axis,) = np.ravel(node.integers(1, "axes"))
    return node.builder.reshape(node.x, np.expand_dims(np.broadcast_to(0, node.x.shape), int(axis)).shape)


def _pack(node: TfliteNode) -> Constant:
    """This and STRIDED_SLICE serve only to work out a shape from another."""
    parts = [node.constant(position, "operands").data for position in range(len(node.inputs))]
    if any(part.ndim or part.dtype.kind != "i" for part in parts):
        raise Unsupported("operands other than single extents")
    return Constant(np.array(parts))


def _strided_slice(node: TfliteNode) -> Constant:
    options, data = node.options("StridedSlice"), node.constant(0, "operands").data
    if data.ndim != 1 or data.itemsize < 4 or options.EllipsisMask() or options.NewAxisMask() or options.Offset():
        raise Unsupported("an operand other than a shape")
    (begin,), (end,), (step,) = (node.integers(position, "bounds") for position in (1, 2, 3))
    part = slice(None if options.BeginMask() else begin, None if options.EndMask() else end, step)
    return Constant(np.asarray(data[begin if options.ShrinkAxisMask() else part]))


_CURVES = {"LOGISTIC": "logistic", "TANH": "tanh", "HARD_SWISH": "hard_swish", "ELU": "elu", "ABS": "abs"}
_CURVES |= {"SQUARE": "square", "SQRT": "sqrt"}

HANDLERS: dict[str, Callable[[TfliteNode], Operand]] = {
    "CONV_2D": partial(_convolution, "Conv2D", (0, 1, 2, 3)),
    "DEPTHWISE_CONV_2D": partial(_convolution, "DepthwiseConv2D", (3, 1, 2, 0)),
    "FULLY_CONNECTED": _fully_connected,
    "MAX_POOL_2D": partial(_pool, "max"),
    "AVERAGE_POOL_2D": partial(_pool, "average"),
    "MEAN": _mean,
    "ADD": partial(_binary, "add", "Add"),
    "SUB": partial(_binary, "subtract", "Sub"),
    "MUL": partial(_binary, "multiply", "Mul"),
    "SOFTMAX": _softmax,
    **{kind: partial(_activation, clamp) for kind, clamp in _CLAMPS.items()},
    **{kind: partial(_activation, Activation(name)) for kind, name in _CURVES.items()},
    "LEAKY_RELU": lambda node: _activation(Activation("leaky_relu", a=node.options("LeakyRelu").Alpha()), node),
    "QUANTIZE": _requantize,
    "DEQUANTIZE": _requantize,
    "CONCATENATION": _concatenation,
    "PAD": _pad,
    "PADV2": _pad,
    "RESHAPE": _reshape,
    "SQUEEZE": _squeeze,
    "EXPAND_DIMS": _expand_dims,
    "TRANSPOSE": lambda node: node.x.transposed(*node.integers(1, "permutations")),
    "SHAPE": lambda node: Constant(np.array(node.operand(0).shape, "int32")),
    "PACK": _pack,
    "STRIDED_SLICE": _strided_slice,
}
