"""Tiles of windowed pooling and of softmax."""

import math
from collections.abc import Callable

import numpy as np
from tvm import te, tirx

from tvmops.compute.activations import activate, exp
from tvmops.compute.arithmetic import requantizer
from tvmops.compute.primitives import Expr, Tensor, at_least, bits_as, cast, dtype_of, fold, reduce_axes, select
from tvmops.compute.tiling import Tiles
from tvmops.ops import Quant
from tvmops.ops.geometry import Extent
from tvmops.ops.layers import Pool


def _greater(total: Expr, value: Expr) -> Expr:
    """The maximum, which is NaN if either is."""
    if not dtype_of(total).startswith("float"):
        return te.max(total, value)
    return select((bits_as(value, "int32") & 0x7FFFFFFF) > 0x7F800000, value, at_least(total, value))


def _least(dtype: str) -> Expr:
    return tirx.const(-math.inf if dtype == "float32" else np.iinfo(dtype).min, dtype)


def pool_tile(
    op: Pool, shape: tuple[int, int], taps: tuple[Extent, Extent], divisor: Extent, element: Callable[..., Expr]
) -> Tensor:
    """(vectors, lanes) windows of `element(row, column, vector, lane)`, as `arithmetic.to_output` takes them."""
    row, column = axes = reduce_axes(row=taps[0], column=taps[1])

    def total(vector: Expr, lane: Expr) -> Expr:
        value = element(row, column, vector, lane)
        if op.function != "max":
            return te.sum(cast(value, "float32" if op.is_float else "int32"), axis=axes)
        dtype = "float32" if op.is_float else op.dtype
        return fold(_greater, _least(dtype), cast(value, dtype), axes)

    totals = te.compute(shape, total, name="totals")
    inside, divisor = tirx.convert(taps[0] * taps[1]), tirx.convert(divisor)
    return te.compute(shape, lambda *i: _finish(op, tirx.convert(totals[i]), inside, divisor), name="pooled")


def _finish(op: Pool, total: Expr, inside: Expr, divisor: Expr) -> Expr:
    quant = op.quant
    if not isinstance(quant, Quant):
        return activate(op.activation, total if op.function == "max" else total * (1.0 / cast(divisor, "float32")))
    if op.function == "max":
        return cast(total, "int32") - quant.output_zero_point
    if (op.function, quant.rounding) == ("average", "tflite"):
        # No vector unit divides integers. `MAX_QUANTIZED_WINDOW` keeps this exact.
        size = cast(cast(te.abs(total) + (divisor >> 1), "float32") / cast(divisor, "float32"), "int32")
        return select(total < 0, -size, size) - quant.output_zero_point
    centred = total - inside * quant.input_zero_point
    source, result = (
        tirx.const(float(np.float32(scale)), "float32") for scale in (quant.input_scale, quant.output_scale)
    )
    scaling = requantizer(op, source.value / result.value)
    if op.function == "average":
        return scaling.apply(centred, scaling.parameters(source / (result * cast(divisor, "float32"))))
    fraction, exponent = math.frexp(source.value / result.value)
    count = math.prod(op.kernel)
    bits = min(count.bit_length() - 1, 31 + exponent)
    multiplier = (min(round(fraction * 2**31), 2**31 - 1) << bits) // count
    parameters = (multiplier, max(bits - exponent, 0), max(exponent - bits, 0))
    return scaling.apply(centred, [tirx.const(parameter, "int32") for parameter in parameters])


def softmax_row(tiles: Tiles, element: Callable[[Expr], Expr]) -> Tensor:
    """(tiles, lanes) results for `element(channel)`. The sum leaves out the last tile's overlap."""

    def over_row(name: str, combine: Callable[[Expr, Expr], Expr], start: Expr, term: Callable[..., Expr]) -> Expr:
        tile, across = reduce_axes(tile=tiles.number, across=tiles.size)
        lanes = te.compute((tiles.size,), lambda lane: fold(combine, start, term(tile, lane), [tile]), name=f"{name}s")
        return te.compute((1,), lambda _: fold(combine, start, lanes[across], [across]), name=name)[0]

    def value(tile: Expr, lane: Expr) -> Expr:
        return tirx.convert(element(tiles.start(tile) + lane))

    def fresh(tile: Expr, lane: Expr) -> Expr:
        return select(tiles.start(tile) + lane >= tile * tiles.size, exp(value(tile, lane) - peak), 0.0)

    peak = over_row("peak", _greater, _least("float32"), value)
    total = over_row("total", lambda a, b: a + b, tirx.const(0, "float32"), fresh)
    shape = (tiles.number, tiles.size)
    return te.compute(shape, lambda tile, lane: exp(value(tile, lane) - peak) / total, name="shares")
