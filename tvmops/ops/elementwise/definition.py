"""The elementwise operators in TE. `apply` is their arithmetic on single numbers, which epilogues use too."""

from functools import partial

import numpy as np
from tvm import te, tirx

from tvmops.definition import definition, maths
from tvmops.definition.primitives import (
    Expr,
    TeTensor,
    at_most,
    cast,
    constant,
    dtype_of,
    lookup,
    named,
    nearest_integer,
    select,
    with_named,
)
from tvmops.definition.results import activate, requantizer, to_output
from tvmops.ops import Activated, Quant
from tvmops.ops.base import Dispatch
from tvmops.ops.elementwise.spec import Activate, Binary, Cast, Convert, Elementwise, Lookup, Map
from tvmops.ops.functions import DYADIC, PLAIN

# TFLite adds with so many more bits.
_SUM_BITS = 20


# apply(op, *elements) is the output's element for those of the inputs.
apply = Dispatch("elementwise arithmetic", "definition")


@definition.register(Activate, Binary, Cast, Convert, Lookup, Map)
def elementwise(op: Elementwise, *inputs: TeTensor) -> TeTensor:
    def element(*index: Expr) -> Expr:
        reads = ([i if n > 1 else 0 for i, n in zip(index, shape, strict=True)] for shape in op.input_shapes)
        return apply(op, *(x(*read) for x, read in zip(inputs, reads, strict=True)))

    return te.compute(op.output_shape, element, name=op.kind)


@apply.register(Activate)
def _activate(op: Activate, x: Expr) -> Expr:
    return to_output(op, activate(op.activation, cast(x, "float32")))


@apply.register(Binary)
def _binary(op: Binary, x: Expr, y: Expr) -> Expr:
    if not op.is_float:
        return to_output(op, _combine_integers(op, cast(x, "int32"), cast(y, "int32")))
    result = with_named([cast(x, "float32"), cast(y, "float32")], partial(_combine, op))
    return to_output(op, activate(op.activation, result))


@apply.register(Map)
def _map(op: Map, *elements: Expr) -> Expr:
    widened = [cast(x, "float32") if dtype_of(x).startswith("float") else x for x in elements]
    return tirx.convert(PLAIN[op.function].definition(maths, *widened)).astype(op.result_dtype)


@apply.register(Cast)
def _cast(op: Cast, x: Expr) -> Expr:
    if op.output_dtype == "bool":
        return tirx.Not(tirx.EQ(x, constant(0, x)))
    if op.dtype == "bool":
        return select(x, *(tirx.const(value, op.output_dtype) for value in (1, 0)))
    if op.is_float and "int" in op.output_dtype:
        low, high = map(maths.single, op.limits)
        x = named(cast(x, "float32"), lambda x: at_most(select(x > low, x, low), high))
    return cast(x, op.output_dtype)


@apply.register(Lookup)
def _look_up(op: Lookup, x: Expr) -> Expr:
    if op.table == bytes(code ^ 128 for code in range(256)):  # between int8 and uint8
        return cast(x ^ constant(-128 if op.dtype == "int8" else 128, x), op.output_dtype)
    return cast(lookup(op.table, cast(x, "uint8")), op.output_dtype)


def _rescale(op: Activated, total: Expr, ratio: float) -> Expr:
    """`total × ratio` in the operator's rounding, for a ratio that is known while compiling."""
    scaling = requantizer(op, ratio)
    return named(total, lambda total: scaling.apply(total, scaling.parameters(tirx.const(ratio, "float64"))))


def _combine(op: Binary, x: Expr, y: Expr) -> Expr:
    return DYADIC[op.function].definition(maths, x, y)


def _combine_integers(op: Binary, x: Expr, y: Expr) -> Expr:
    quant = op.quant
    assert isinstance(quant, Quant) and isinstance(quant.weight_scale, float)
    if op.linear:
        a, b, c, shift = op.linear
        return (x * a + y * b + c) >> shift
    x, y = x - quant.input_zero_point, y - quant.weight_zero_point
    if op.function == "multiply":
        return _rescale(op, x * y, float(quant.ratios()[0]))
    scales = [float(np.float32(scale)) for scale in (quant.input_scale, quant.weight_scale, quant.output_scale)]
    common = 2 * max(scales[:2])
    sides = [_rescale(op, side << _SUM_BITS, scale / common) for side, scale in zip((x, y), scales, strict=False)]
    return with_named(sides, lambda x, y: _rescale(op, _combine(op, x, y), common / (scales[2] * 2**_SUM_BITS)))


@apply.register(Convert)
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
