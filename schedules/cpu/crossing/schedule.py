"""Where the two corrections of `cpu/crossing/tile.py` are computed and kept."""

from typing import NamedTuple

from tvm import te, tirx

from tvmops.definition.primitives import Expr, TeTensor
from tvmops.ops.geometry import Extent
from tvmops.schedules.cpu.crossing.tile import input_excess, weight_excess
from tvmops.schedules.cpu.direct.tile import FilterTile, Reader, Start
from tvmops.schedules.tile.nests import Scatter, registers, vectorized
from tvmops.schedules.tile.program import Program
from tvmops.schedules.tile.stage import Stage


class Slot(NamedTuple):
    """A tile's `number` among a task's `capacity` tiles of pixels, and that task's first tile of filters."""

    number: Extent
    capacity: int
    first_filter_tile: Extent


def crossed_start(
    program: Program,
    stage: Stage,
    tile: FilterTile,
    read: Reader,
    start: Start,
    pixels: int,
    rows: tuple[Extent, int],
    slot: Slot,
) -> Start:
    """`start`, corrected for a sum over `rows`, given as (first, count), where the first is a multiple of the count."""
    tiles, number, place = tile.tiles, tirx.convert(tile.number), stage.let(slot.number)
    shape = (tiles.number, tile.reduction.rows // rows[1], tiles.vectors, tiles.lanes)
    of_weights = program.buffer("packed", "weight_excesses", shape, "uint32")
    packing = program.packing_stage("excess", tiles.number)
    excess = _negated(weight_excess(tile.weights, tile.reduction, packing.position[0], rows[1]))
    packing.emit(Scatter(excess, of_weights, lambda *index: (*packing.position, *index)), vectorized)

    excess = _negated(input_excess(tile.reduction, pixels, read, rows, program.target.isa.lanes))
    of_inputs = program.buffer("scratch", "input_excesses", (slot.capacity, int(excess.shape[0])), "uint32")
    # A task's first filters of each group find it for the others.
    with stage.when(te.any(number == slot.first_filter_tile, number % tiles.cover.number == 0)):
        stage.emit(Scatter(excess, of_inputs, lambda pixel: (place, pixel)), registers(["row", "run", "chunk"]))

    def corrected(pixel: Expr, vector: Expr, lane: Expr) -> Expr:
        shared = start(pixel, vector, lane) + of_weights[number, rows[0] // rows[1], vector, lane]
        return shared + of_inputs[place, pixel]

    return corrected


def _negated(tensor: TeTensor) -> TeTensor:
    return te.compute(tensor.shape, lambda *index: tirx.const(0, "uint32") - tensor[index], name="negated")
