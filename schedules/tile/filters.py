"""The packing stages that all convolution algorithms share."""

from collections.abc import Callable

from tvmops.definition.primitives import Expr, TeTensor
from tvmops.ops import AnyConvolution, Quant
from tvmops.ops.geometry import minimum, round_up
from tvmops.schedules.tile.arithmetic import Arithmetic
from tvmops.schedules.tile.nests import serial
from tvmops.schedules.tile.packing import (
    Filters,
    PackedReduction,
    Taps,
    channel_of,
    flag_overflow,
    pack_parameters,
    pack_weights,
    packed_shape,
    parameter_count,
)
from tvmops.schedules.tile.program import Program
from tvmops.schedules.tile.tiling import FilterTiles


def user_filters(program: Program) -> Filters:
    op = program.op
    assert isinstance(op, AnyConvolution)
    ratios = program.table("ratios", op.quant.ratios().astype("float64")) if isinstance(op.quant, Quant) else None
    return Filters(op, program.parameter("weights"), program.parameter("bias"), ratios)


def prepare_filters(
    program: Program,
    arithmetic: Arithmetic,
    columns: int = 0,
    channel: Callable[[Expr], Expr] = lambda column: column,
    seconds: Taps | None = None,
) -> tuple[Filters, TeTensor]:
    """The user's arrays, and a table with the parameters of a `channel` in each column.

    It has a column for each filter, or more for vectors to overrun. `seconds` is as for `pack_parameters`.
    """
    op = program.op
    assert isinstance(op, AnyConvolution)
    filters = user_filters(program)
    columns = round_up(columns or op.filters, 16)
    table = program.buffer(
        "packed", "parameters_table", (parameter_count(arithmetic), columns), arithmetic.parameter_dtype
    )
    stage = program.packing_stage("parameters", columns)
    (column,) = stage.position
    k = stage.let(minimum(channel(column), op.filters - 1))
    stage.emit(pack_parameters(arithmetic, filters, k, table, column, seconds), serial)
    if filters.ratios is not None:
        stage.emit(flag_overflow(filters, program.status, k), serial)
    return filters, table


def pack_tiles(
    program: Program,
    arithmetic: Arithmetic,
    tiles: tuple[int, int, int],
    reduction: PackedReduction,
    weight: Callable[..., Expr],
) -> TeTensor:
    """Packs the user's `weight(tile, row, run, position, vector, lane)`."""
    shape = packed_shape(arithmetic, tiles, reduction)
    packed = program.buffer("packed", "packed_weights", shape, arithmetic.format.weight_word)
    stage = program.packing_stage("weights", tiles[0])
    (tile,) = stage.position
    scatter = pack_weights(arithmetic, reduction, packed, tile, lambda *index: arithmetic.weight(weight(tile, *index)))
    stage.emit(scatter, serial)
    return packed


def pack_filters(
    program: Program, arithmetic: Arithmetic, filters: Filters, tiles: FilterTiles, reduction: PackedReduction
) -> TeTensor:
    """The weights as they are, tile by tile. A run of the reduction is one tap, or a whole row of them."""
    inputs = filters.op.group_inputs

    def weight(tile: Expr, ky: Expr, run: Expr, position: Expr, vector: Expr, lane: Expr) -> Expr:
        k = channel_of(tiles, tiles.first_channel(tile), vector, lane)
        return filters.weight(k, ky, run + position // inputs, position % inputs)

    return pack_tiles(program, arithmetic, tiles.shape, reduction, weight)
