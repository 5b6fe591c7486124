"""Winograd's inner product of 1968, which trades half the multiplies for additions.

    a·u + b·v = (a + v)(b + u) - a·b - u·v

The inputs a and b, and their weights u and v, come from the two halves of a run. a·b is the same for all filters and
u·v for all pixels, so both are summed apart, and a sum starts from less by that much. All is exact modulo 2^32.
"""

from collections.abc import Callable

from tvm import te

from tvmops.definition.primitives import Expr, TeTensor, dot, reduce_axes
from tvmops.schedules.cpu.direct.tile import Reader
from tvmops.schedules.cpu.dot.tile import dot_sums
from tvmops.schedules.tile.packing import PackedReduction
from tvmops.schedules.tile.tiling import Tiles, power_of_two_below


def weight_excess(weights: TeTensor, reduction: PackedReduction, tile: Expr, rows: int) -> TeTensor:
    """u·v of one packed tile, as (sums, vectors, lanes). Each sum takes so many rows."""
    row, run, step = axes = reduce_axes(row=rows, run=reduction.runs, step=reduction.steps)

    def total(part: Expr, vector: Expr, lane: Expr) -> Expr:
        u, v = (weights[tile, part * rows + row, run, 2 * step + i, vector, lane] for i in range(2))
        return te.sum(dot("int16", u, v), axis=axes)

    return te.compute((reduction.rows // rows, *weights.shape[-2:]), total, name="weight_excess")


def input_excess(
    reduction: PackedReduction, pixels: int, read: Reader, rows: tuple[Expr, int], most_lanes: int
) -> TeTensor:
    """a·b of each pixel, and of the last one again up to a power of two."""
    cover = Tiles(reduction.steps, power_of_two_below(min(reduction.steps, most_lanes)))

    def term(_member: Expr, _place: object, operand: Callable[..., Expr]) -> Expr:
        return dot("int16", operand(), operand(reduction.steps))

    total = dot_sums(reduction, rows, cover, (pixels, 1), read, term)
    return te.compute((power_of_two_below(2 * pixels - 1),), lambda pixel: total(pixel, 0), name="input_excess")
