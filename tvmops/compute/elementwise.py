"""What the elementwise operators do to single numbers."""

import numpy as np
from tvm import te, tirx

from tvmops.compute.activations import activate
from tvmops.compute.arithmetic import requantizer, to_output
from tvmops.compute.primitives import Expr, at_most, cast, lookup, named, nearest_integer, select
from tvmops.ops import Activated, Quant
from tvmops.ops.elementwise import Binary, Convert, Elementwise, Lookup

# TFLite adds with so many more bits.
_SUM_BITS = 20


def apply(op: Elementwise, value: Expr, *operands: Expr) -> Expr:
    """The output's element for those of the inputs."""
    if isinstance(op, Lookup):
        return cast(lookup(op.table, cast(value, "uint8")), op.output_dtype)
    if isinstance(op, Convert):
        return _convert(op, value)
    assert isinstance(op, Activated)
    if not op.is_float:
        assert isinstance(op, Binary)
        return to_output(op, _combine_integers(op, *(cast(side, "int32") for side in (value, *operands))))
    value, *others = (cast(side, "float32") for side in (value, *operands))
    return to_output(op, activate(op.activation, _combine(op, value, *others) if isinstance(op, Binary) else value))


def rescale(op: Activated, total: Expr, ratio: float) -> Expr:
    """`total × ratio` in the operator's rounding, for a ratio that is known while compiling."""
    scaling = requantizer(op, ratio)
    return named(total, lambda total: scaling.apply(total, scaling.parameters(tirx.const(ratio, "float64"))))


def _combine(op: Binary, x: Expr, y: Expr) -> Expr:
    return x * y if op.function == "multiply" else x + y if op.function == "add" else x - y


def _combine_integers(op: Binary, x: Expr, y: Expr) -> Expr:
    quant = op.quant
    assert isinstance(quant, Quant) and isinstance(quant.weight_scale, float)
    if op.linear:
        a, b, c, shift = op.linear
        return (x * a + y * b + c) >> shift
    x, y = x - quant.input_zero_point, y - quant.weight_zero_point
    if op.function == "multiply":
        return rescale(op, x * y, float(quant.ratios()[0]))
    scales = [float(np.float32(scale)) for scale in (quant.input_scale, quant.weight_scale, quant.output_scale)]
    common = 2 * max(scales[:2])
    x, y = (rescale(op, side << _SUM_BITS, scale / common) for side, scale in zip((x, y), scales, strict=False))
    return rescale(op, _combine(op, x, y), common / (scales[2] * 2**_SUM_BITS))


def _convert(op: Convert, value: Expr) -> Expr:
    scale = tirx.const(op.scale, "float32")
    if op.kind == "dequantize":
        return cast(cast(cast(value, "int32") - op.zero_point, "float32") * scale, op.output_dtype)
    if op.kind == "cast":
        return cast(value, op.output_dtype)
    limits = np.iinfo(op.output_dtype)
    low, high = (tirx.const(limit - op.zero_point, "float32") for limit in (limits.min, limits.max))
    steps = named(cast(value, "float32") / scale, lambda steps: at_most(select(steps > low, steps, low), high))
    if op.ties_away:
        # Twice the value, truncated, is odd from the half upward.
        rounded = named(cast(steps * 2.0, "int32"), lambda halves: (halves + te.min(te.max(halves + 1, 0), 1)) >> 1)
    else:
        rounded = nearest_integer(steps)
    return cast(rounded + op.zero_point, op.output_dtype)
