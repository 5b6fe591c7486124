"""A register tile of a convolution with vectors along the image's rows: filters × rows × vectors × lanes."""

from collections.abc import Callable

from tvm import te

from tvmops.definition.primitives import Expr, TeTensor, bits_as, fold, pick, reduce_axes
from tvmops.ops.geometry import Extent
from tvmops.schedules.cpu.direct.tile import FilterTile, store_rows
from tvmops.schedules.tile.arithmetic import Arithmetic, Parameters
from tvmops.schedules.tile.nests import Scatter


def _parameters(table: TeTensor, first_channel: Expr, filter: Expr) -> Parameters:
    return lambda index: table[index, first_channel + filter]


def planar_sums(
    tile: FilterTile, shape: tuple[int, int, int], read: Callable[..., Expr], chunk: int, by_lane: bool
) -> TeTensor:
    """`shape` is (rows, vectors, lanes). `read(word, ky, kx, row, column)` is an operand of the tile's group."""
    arithmetic, reduction, filters = tile.arithmetic, tile.reduction, tile.tiles.lanes
    index, offset, ky, kx = axes = reduce_axes(
        chunk=reduction.words // chunk, word=chunk, ky=reduction.rows, kx=reduction.runs
    )

    def total(filter: Expr, row: Expr, vector: Expr, lane: Expr) -> Expr:
        word = index * chunk + offset
        weights = tile.weights[tile.number, ky, kx, word, 0]
        weight = pick(weights[0], filters, filter) if by_lane else weights[filter]
        product = arithmetic.product(read(word, ky, kx, row, vector * shape[2] + lane), weight)
        return fold(
            arithmetic.add, arithmetic.start(_parameters(tile.table, tile.first_channel, filter)), product, axes
        )

    return te.compute((filters, *shape), total, name="sums")


def sparse_sums(
    arithmetic: Arithmetic,
    entries: TeTensor,
    span: tuple[Extent, Extent],
    shape: tuple[int, int],
    start: Callable[[Expr], Expr],
    read: Callable[[Expr, Expr], Expr],
) -> TeTensor:
    """One filter, whose non-zero weights are the (bits, input channel) `entries` in `span`, a (first, count)."""
    entry = te.reduce_axis((0, span[1]), "entry")

    def total(filter: Expr, row: Expr, vector: Expr, lane: Expr) -> Expr:
        weight, channel = (entries[span[0] + entry, field] for field in range(2))
        column = vector * shape[1] + lane
        product = arithmetic.product(read(channel, column), bits_as(weight, "float32"))
        return fold(arithmetic.add, start(column), product, [entry])

    return te.compute((1, 1, *shape), total, name="sums")


def finish_planes(
    arithmetic: Arithmetic,
    table: TeTensor,
    first_channel: Expr,
    sums: TeTensor,
    width: int,
    output: TeTensor,
    offset: Callable[[Expr, Expr], Expr],
) -> Scatter:
    """Applies the epilogue and stores `width` columns of each row from `offset(filter, row)`."""

    def finish(filter: Expr, row: Expr, vector: Expr, lane: Expr) -> Expr:
        return arithmetic.finish(sums[filter, row, vector, lane], _parameters(table, first_channel, filter))

    return store_rows(arithmetic.op, te.compute(sums.shape, finish, name="finished"), width, output, offset)
