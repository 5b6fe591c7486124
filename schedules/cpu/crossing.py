"""Where the two corrections of `compute.crossing` are computed and kept."""

from tvm import te, tirx

from tvmops.compute.convolution import FilterTile, Reader, Start
from tvmops.compute.crossing import input_excess, weight_excess
from tvmops.compute.packing import Reduction
from tvmops.compute.primitives import Expr, Scatter, Tensor
from tvmops.compute.tiling import FilterTiles, power_of_two_below
from tvmops.schedules.nests import registers, vectorized
from tvmops.schedules.program import Program, Stage


def _negated(tensor: Tensor) -> Tensor:
    return te.compute(tensor.shape, lambda *index: tirx.const(0, "uint32") - tensor[index], name="negated")


class Crossing:
    """For sums over so many `rows` of the reduction, in a task that has `slots` tiles of `pixels`.

    It does nothing unless the format is crossed.
    """

    def __init__(
        self,
        program: Program,
        tiles: FilterTiles,
        reduction: Reduction,
        weights: Tensor,
        rows: int,
        slots: int,
        pixels: int,
    ) -> None:
        self._reduction, self._rows, self._pixels, self._lanes = reduction, rows, pixels, program.target.lanes
        if not reduction.format.is_crossed:
            return
        shape = (tiles.number, reduction.rows // rows, tiles.vectors, tiles.lanes)
        self._of_weights = program.buffer("packed", "weight_excesses", shape, "uint32")
        stage = program.packing_stage("excess", tiles.number)
        (tile,) = stage.position
        excess = _negated(weight_excess(weights, reduction, tile, rows))
        stage.emit(Scatter(excess, self._of_weights, lambda *index: (tile, *index)), vectorized)
        self._of_inputs = program.buffer(
            "scratch", "input_excesses", (slots, power_of_two_below(2 * pixels - 1)), "uint32"
        )

    def start(
        self, stage: Stage, tile: FilterTile, read: Reader, start: Start, part: Expr, slot: Expr, first_tile: Expr
    ) -> Start:
        """`start`, corrected. The task's first tile of filters in each group finds the inputs' excess for the others."""
        if not self._reduction.format.is_crossed:
            return start
        slot, number = stage.let(slot), tirx.convert(tile.number)
        with stage.when(te.any(number == first_tile, number % tile.tiles.cover.number == 0)):
            excess = _negated(
                input_excess(self._reduction, self._pixels, read, part * self._rows, self._rows, self._lanes)
            )
            kept = Scatter(excess, self._of_inputs, lambda vector, lane: (slot, vector * excess.shape[1] + lane))
            stage.emit(kept, registers(["row", "run", "chunk"]))

        def corrected(pixel: Expr, vector: Expr, lane: Expr) -> Expr:
            shared = start(pixel, vector, lane) + self._of_weights[tile.number, part, vector, lane]
            return shared + self._of_inputs[slot, pixel]

        return corrected
