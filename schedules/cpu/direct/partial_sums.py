"""A long sum in float16, as short ones that are added up in float32, in the thread's scratch."""

from collections.abc import Callable

from tvm import te

from tvmops.definition.primitives import Expr, TeTensor, cast
from tvmops.ops.geometry import Extent
from tvmops.schedules.cpu.direct.tile import FilterTile, Total
from tvmops.schedules.tile.nests import Scatter, Schedule
from tvmops.schedules.tile.program import Program
from tvmops.schedules.tile.stage import Stage


def widened_sums(
    program: Program,
    stage: Stage,
    tile: FilterTile,
    pixels: int,
    rows: tuple[Extent, Extent],
    length: int,
    partial_sums: Callable[[Expr, tuple[Extent, int]], TeTensor],
    schedule: Schedule,
) -> Total:
    """Over `rows` of taps, given as (first, count). `partial_sums(row, steps)` takes up to `length` of each run."""
    shape = (pixels, tile.tiles.vectors, tile.tiles.lanes)
    totals = program.buffer("scratch", "totals", shape, "float32")

    def store(value: Total) -> None:
        stage.emit(Scatter(te.compute(shape, value, name="widened"), totals, lambda *index: index), schedule)

    def add(sums: TeTensor) -> None:
        store(lambda pixel, vector, lane: totals[pixel, vector, lane] + cast(sums[pixel, vector, lane], "float32"))

    store(lambda pixel, vector, lane: cast(tile.start(pixel, vector, lane), "float32"))
    parts, rest = divmod(tile.reduction.steps, length)
    with stage.loop(*rows[::-1]) as row:
        with stage.loop(parts) as part:
            add(partial_sums(row, (stage.let(part * length), length)))
        if rest:
            add(partial_sums(row, (parts * length, rest)))
    return lambda *index: totals[index]
