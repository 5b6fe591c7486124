"""Float operators as the calls that a PyTorch model would make. Transposes, reshapes and slices are views."""

import functools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from tvmops.bench.rivals.base import Declined
from tvmops.ops import Activation, GlobalAvgPool, Operator, Windowed
from tvmops.ops.elementwise.spec import Activate, Binary, Convert, Map
from tvmops.ops.matmul.spec import MatMul
from tvmops.ops.movement.spec import Concatenate, Pad, Reshape, Slice, Transpose
from tvmops.ops.pooling.spec import Pool
from tvmops.ops.reduction.spec import Normalize, Reduce
from tvmops.ops.resize.spec import Resize
from tvmops.ops.softmax.spec import Softmax

Tensor = Any
Function = Callable[..., Tensor]

_ACTIVATIONS: dict[Activation, Function] = {
    Activation("relu"): torch.relu,
    Activation("logistic"): torch.sigmoid,
    Activation("tanh"): torch.tanh,
    Activation("abs"): torch.abs,
    Activation("square"): torch.square,
    Activation("sqrt"): torch.sqrt,
    Activation("soft_relu"): functional.softplus,
    Activation("swish"): functional.silu,
    Activation("hard_swish"): functional.hardswish,
    Activation("gelu"): functional.gelu,
    Activation("gelu_tanh"): partial(functional.gelu, approximate="tanh"),
}
_BINARY: dict[str, Function] = {
    "add": torch.add,
    "subtract": torch.sub,
    "multiply": torch.mul,
    "divide": torch.div,
    "maximum": torch.maximum,
    "minimum": torch.minimum,
    "power": torch.pow,
}
_REDUCTIONS = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax, "min": torch.amin}
_MATHS = ("exp", "log", "log1p", "expm1", "rsqrt", "erf", "floor", "ceil", "round", "sin", "cos")


def lacking(what: str) -> Declined:
    return Declined(f"the comparison has no {what}")


def activation_of(activation: Activation | None) -> Function:
    if activation is None:
        return lambda x: x
    if activation in _ACTIVATIONS:
        return _ACTIVATIONS[activation]
    name, a, b = activation.name, activation.a, activation.b
    if bounds := activation.bounds:
        return lambda x: x.clamp(*bounds)
    if name == "hard_sigmoid":
        is_usual = math.isclose(a, 1 / 6, rel_tol=1e-6) and b == 0.5
        return functional.hardsigmoid if is_usual else lambda x: (x * a).add_(b).clamp_(0, 1)
    if name in ("leaky_relu", "elu"):
        return lambda x: getattr(functional, name)(x, a)
    raise lacking(f"activation {name!r}")


def as_nchw(x: Tensor, layout: str) -> Tensor:
    return x if layout == "NCHW" else x.permute(0, 3, 1, 2)


def from_nchw(x: Tensor, layout: str) -> Tensor:
    return x if layout == "NCHW" else x.permute(0, 2, 3, 1)


def padding_of(op: Windowed, value: float) -> tuple[Function, tuple[int, int]]:
    """PyTorch pads both sides alike. Where that gives other windows, the function pads an NCHW input beforehand."""
    top, left, bottom, right = op.pads
    if all((axis.size + 2 * axis.before - axis.reach) // axis.stride + 1 == axis.outputs for axis in op.sweeps):
        return lambda x: x, (top, left)
    return lambda x: functional.pad(x, (left, right, top, bottom), value=value), (0, 0)


@functools.singledispatch
def function_of(op: Operator) -> Function:
    """From its inputs to its output, without its activation. Raises Declined for what is missing here."""
    raise lacking(op.kind)


@function_of.register
def _(op: Activate | Convert) -> Function:
    """The whole network has one float type, so there is nothing to convert."""
    return lambda x: x


@function_of.register
def _(op: Binary) -> Function:
    if op.function == "prelu":
        axes = [axis for axis, extent in enumerate(op.operand_shape) if extent > 1]
        if len(axes) > 1 or len(op.input_shape) < 2:
            raise lacking("prelu with slopes on several axes")
        axis = axes[0] if axes else 1
        return lambda x, slopes: functional.prelu(x.transpose(1, axis), slopes.flatten()).transpose(1, axis)
    return _BINARY[op.function]


@function_of.register
def _(op: Map) -> Function:
    if op.function not in (*_MATHS, "negate"):
        raise lacking(op.kind)
    return torch.neg if op.function == "negate" else getattr(torch, op.function)


@function_of.register
def _(op: Transpose) -> Function:
    return lambda x: x.permute(op.axes)


@function_of.register
def _(op: Reshape) -> Function:
    return lambda x: x.reshape(op.shape)


@function_of.register
def _(op: Slice) -> Function:
    if op.step < 0:
        raise lacking("slice that runs backwards")
    index = (*[slice(None)] * op.axis, slice(op.start, op.start + (op.count - 1) * op.step + 1, op.step))
    return lambda x: x[index]


@function_of.register
def _(op: Concatenate) -> Function:
    return lambda *parts: torch.cat(parts, op.axis)


@function_of.register
def _(op: Pad) -> Function:
    amounts = [amount for _, *pair in reversed(op.sides) for amount in pair]
    return lambda x: functional.pad(x, amounts, value=op.value)


@function_of.register
def _(op: MatMul) -> Function:
    return torch.matmul


@function_of.register
def _(op: Softmax) -> Function:
    return partial(torch.log_softmax if op.is_logarithm else torch.softmax, dim=op.axis)


@function_of.register
def _(op: Reduce) -> Function:
    if op.function not in _REDUCTIONS:
        raise lacking(op.kind)
    return partial(_REDUCTIONS[op.function], dim=op.axes, keepdim=True)


@function_of.register
def _(op: Normalize) -> Function:
    last, extents = tuple(range(-len(op.axes), 0)), [op.input_shape[axis] for axis in op.axes]
    normalize = functional.layer_norm if op.is_centred else functional.rms_norm
    return lambda x: normalize(x.movedim(op.axes, last), extents, eps=op.epsilon).movedim(last, op.axes)


@function_of.register
def _(op: GlobalAvgPool) -> Function:
    return lambda x: from_nchw(functional.adaptive_avg_pool2d(as_nchw(x, op.layout), 1), op.layout)


@function_of.register
def _(op: Pool) -> Function:
    pad, padding = padding_of(op, -math.inf if op.function == "max" else 0)
    counts_padding = all(counted >= touched for counted, touched in zip(op.counted_padding, op.pads, strict=True))
    if op.function == "max":
        pool = partial(functional.max_pool2d, dilation=op.dilation)
    elif op.dilation == (1, 1) and (counts_padding or (any(padding) and not any(op.counted_padding))):
        pool = partial(functional.avg_pool2d, count_include_pad=counts_padding)
    else:
        raise lacking("average pool with this padding or dilation")
    return lambda x: from_nchw(pool(pad(as_nchw(x, "NHWC")), op.kernel, op.stride, padding), "NHWC")


@function_of.register
def _(op: Resize) -> Function:
    layout = "NCHW" if set(op.resized_axes) <= {2, 3} else "NHWC"
    options: dict[str, Any] = {"mode": "nearest" if "asymmetric" in op.coordinates else "nearest-exact"}
    if op.mode == "linear":
        options = {"mode": "bilinear", "align_corners": "align_corners" in op.coordinates}
    if len(op.shape) != 4 or not set(op.resized_axes) <= {layout.index("H"), layout.index("W")}:
        raise lacking("resize of other axes than an image's")
    size = [op.shape[layout.index(axis)] for axis in "HW"]
    return lambda x: from_nchw(functional.interpolate(as_nchw(x, layout), size, **options), layout)
