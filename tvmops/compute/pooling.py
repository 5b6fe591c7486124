"""Sums for global average pooling. A pass adds a few rows in a narrow type, and totals widen between passes."""

from collections.abc import Callable
from typing import NamedTuple

from tvm import te, tirx

from tvmops.compute.activations import activate
from tvmops.compute.arithmetic import requantizer
from tvmops.compute.primitives import Expr, Tensor, cast, constant, select
from tvmops.ops import GlobalAvgPool, Quant
from tvmops.ops.geometry import Extent

# Sums of 8-bit values less their zero point fit int32 up to this many rows.
INT32_ROWS = (2**31 - 1) // 255


class SumTypes(NamedTuple):
    narrow: str  # within a pass
    medium: str  # across the lanes of a pass
    wide: str  # across passes


def sum_types(op: GlobalAvgPool, pixels: Extent) -> SumTypes:
    if op.is_float:
        return SumTypes("float32", "float32", "float64")
    return SumTypes("int16", "int32", "int32" if isinstance(pixels, int) and pixels <= INT32_ROWS else "int64")


def pass_sums(
    shape: tuple[int, int], rows: Extent, dtype: str, element: Callable[[Expr, Expr, Expr], Expr], name: str = "sums"
) -> Tensor:
    """(vectors, lanes) sums of `element(row, vector, lane)` over the rows."""
    row = te.reduce_axis((0, rows), "row")
    return te.compute(shape, lambda vector, lane: te.sum(cast(element(row, vector, lane), dtype), axis=row), name=name)


def with_tail(sums: Tensor, fresh: Extent, dtype: str, element: Callable[[Expr, Expr], Expr]) -> Tensor:
    """Adds the last `fresh` lanes of one more vector, which overlaps those already summed."""
    lanes = int(sums.shape[1])

    def total(vector: Expr, lane: Expr) -> Expr:
        value = cast(element(vector, lane), str(sums.dtype))
        return cast(sums[vector, lane] + select(lane >= lanes - fresh, value, constant(0, value)), dtype)

    return te.compute(sums.shape, total, name="with_tail")


def mean(op: GlobalAvgPool, total: Expr, pixels: Extent, wide: str) -> Expr:
    """What `arithmetic.to_output` takes, from the plain sum of so many pixels."""
    pixels = tirx.convert(pixels)
    if op.is_float:
        return activate(
            op.activation, cast(total * (constant(1, total) / cast(pixels, str(total.ty.dtype))), "float32")
        )
    assert isinstance(op.quant, Quant)
    quant = op.quant
    x, y = (cast(tirx.const(scale, "float32"), quant.scale_dtype) for scale in (quant.input_scale, quant.output_scale))
    ratio = cast(x / (y * cast(pixels, quant.scale_dtype)), "float64")
    fewest = pixels.value if isinstance(pixels, tirx.IntImm) else 1
    scaling = requantizer(op, quant.input_scale / quant.output_scale / fewest)
    centred = cast(total, wide) - cast(pixels, wide) * quant.input_zero_point
    return scaling.apply(centred, scaling.parameters(ratio, int(wide.removeprefix("int"))))
