"""From a finished sum to an element of the output. Definitions and fast algorithms share this."""

import numpy as np
from tvm import te

from tvmops.definition import maths
from tvmops.definition.primitives import Expr, cast, constant, halve_to_byte, named, saturating_add
from tvmops.definition.requantize import Requantizer
from tvmops.ops import Activated, Activation, FixedPoint, Quant
from tvmops.ops.functions import UNARY


def activate(activation: Activation | None, x: Expr) -> Expr:
    """Of a float32."""
    if activation is None:
        return x
    function = UNARY[activation.name].definition
    if activation.bounds:
        return function(maths, x, activation.a, activation.b)
    return named(x, lambda x: function(maths, x, activation.a, activation.b))


def to_output(op: Activated, value: Expr, rounds_late: bool = False, at_once: bool = False) -> Expr:
    """Narrows a finished float32, or an integer that lacks its zero point and clamp, to the operator's dtype.

    `rounds_late` is that of the `Requantizer` that gave the integer. `at_once` suits a GPU, which gains nothing from
    narrow lanes.
    """
    if op.is_float:
        return cast(value, op.dtype)
    low, high = op.integer_bounds
    if isinstance(op.quant, FixedPoint):
        return cast(_clamp(value, low, high), op.dtype)
    assert op.quant is not None
    if at_once:
        zero_point = op.quant.output_zero_point
        return cast(_clamp(value, low - zero_point, high - zero_point) + constant(zero_point, value), op.dtype)
    # Each step is one saturating instruction on twice as many lanes as the step before.
    limits = np.iinfo(op.dtype)
    half = cast(value >> 16 if rounds_late else _clamp(value, -(2**15), 2**15 - 1), "int16")
    zero_point = op.quant.output_zero_point << rounds_late
    half = saturating_add(half, constant(zero_point, half)) if zero_point else half
    byte = halve_to_byte(half, op.dtype) if rounds_late else cast(_clamp(half, limits.min, limits.max), op.dtype)
    return byte if (low, high) == (limits.min, limits.max) else _clamp(byte, low, high)


def _clamp(value: Expr, low: int, high: int) -> Expr:
    return te.max(te.min(value, constant(high, value)), constant(low, value))


def requantizer(op: Activated, largest_ratio: float) -> Requantizer:
    assert isinstance(op.quant, Quant)
    return Requantizer(op.quant.rounding, op.integer_bounds[1] - op.quant.output_zero_point, largest_ratio)


def fixed_point_product(quant: FixedPoint, a: Expr, b: Expr) -> Expr:
    """Of two values that have been widened to twice their bits."""
    return (a * b + constant(1 << (quant.fractional_bits - 1), a)) >> constant(quant.fractional_bits, a)
