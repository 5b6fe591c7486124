"""Winograd's inner product of 1968, which trades half the multiplies for additions.

    a·u + b·v = (a + v)(b + u) - a·b - u·v

The inputs a and b, and their weights u and v, come from the two halves of a run. a·b is the same for all filters and
u·v for all pixels, so both are summed apart, and a sum starts from less by that much. All is exact modulo 2^32.
"""

from tvm import te

from tvmops.compute.convolution import Reader
from tvmops.compute.packing import Reduction
from tvmops.compute.pooling import across_lanes
from tvmops.compute.primitives import Expr, Tensor, constant, dot, pick, reduce_axes, select
from tvmops.compute.tiling import Tiles, power_of_two_below


def weight_excess(weights: Tensor, reduction: Reduction, tile: Expr, rows: int) -> Tensor:
    """u·v of one packed tile, as (sums, vectors, lanes). Each sum takes so many rows."""
    row, run, step = axes = reduce_axes(row=rows, run=reduction.runs, step=reduction.steps)

    def total(part: Expr, vector: Expr, lane: Expr) -> Expr:
        u, v = (weights[tile, part * rows + row, run, 2 * step + i, vector, lane] for i in range(2))
        return te.sum(dot("int16", u, v), axis=axes)

    return te.compute((reduction.rows // rows, *weights.shape[-2:]), total, name="weight_excess")


def input_excess(
    reduction: Reduction, pixels: int, read: Reader, first_row: Expr, rows: int, most_lanes: int
) -> Tensor:
    """a·b for a power of two of pixels that holds the tile's, as (vectors, lanes). Vectors run along the reduction."""
    cover, depth = Tiles(reduction.steps, power_of_two_below(min(reduction.steps, most_lanes))), reduction.depth
    row, run, chunk = axes = reduce_axes(row=rows, run=reduction.runs, chunk=cover.number)

    def total(pixel: Expr, lane: Expr) -> Expr:
        def words(step: Expr) -> Expr:
            return read(pixel, first_row + row, run, step * depth, lambda at: pick(at, cover.size * depth, lane, depth))

        first = cover.start(chunk + 0)
        a, b = words(first), words(first + reduction.steps)
        # Where the last vector overlaps its neighbour, those words are already counted.
        a = select(first + lane >= chunk * cover.size, a, constant(0, a)) if cover.may_overlap else a
        return te.sum(dot("int16", a, b), axis=axes)

    sums = te.compute((pixels, cover.size), total, name="input_sums")
    shape = (power_of_two_below(2 * pixels - 1), cover.size)
    return across_lanes(te.compute(shape, lambda i, lane: sums[te.min(i, pixels - 1), lane], name="padded"), most_lanes)
