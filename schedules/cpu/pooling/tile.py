"""Sums for global average pooling. A pass adds a few rows in a narrow type, and totals widen between passes."""

from collections.abc import Callable
from typing import NamedTuple

from tvm import te

from tvmops.definition.primitives import Expr, TeTensor, cast, constant, select
from tvmops.ops import GlobalAvgPool
from tvmops.ops.geometry import Extent
from tvmops.ops.pooling.definition import total_dtype


class SumTypes(NamedTuple):
    narrow: str  # within a pass
    medium: str  # across the lanes of a pass
    wide: str  # across passes


def sum_types(op: GlobalAvgPool, pixels: Extent) -> SumTypes:
    narrow, medium = ("float32", "float32") if op.is_float else ("int16", "int32")
    return SumTypes(narrow, medium, total_dtype(op, pixels))


def pass_sums(
    shape: tuple[int, int], rows: Extent, dtype: str, element: Callable[[Expr, Expr, Expr], Expr], name: str = "sums"
) -> TeTensor:
    """(vectors, lanes) sums of `element(row, vector, lane)` over the rows."""
    row = te.reduce_axis((0, rows), "row")
    return te.compute(shape, lambda vector, lane: te.sum(cast(element(row, vector, lane), dtype), axis=row), name=name)


def with_tail(sums: TeTensor, fresh: Extent, dtype: str, element: Callable[[Expr, Expr], Expr]) -> TeTensor:
    """Adds the last `fresh` lanes of one more vector, which overlaps those already summed."""
    lanes = int(sums.shape[1])

    def total(vector: Expr, lane: Expr) -> Expr:
        value = cast(element(vector, lane), str(sums.dtype))
        return cast(sums[vector, lane] + select(lane >= lanes - fresh, value, constant(0, value)), dtype)

    return te.compute(sums.shape, total, name="with_tail")
