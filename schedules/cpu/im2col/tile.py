"""The rows of im2col."""

from collections.abc import Callable

from tvm import te

from tvmops.definition.primitives import Expr, TeTensor
from tvmops.schedules.tile.nests import Scatter
from tvmops.schedules.tile.tiling import Tiles


def window_runs(
    rows: int, runs: int, tiles: Tiles, element: Callable[[Expr, Expr, Expr], Expr], output: TeTensor, start: Expr
) -> Scatter:
    """One NHWC row: `element(row, run, position)` for rows × runs stretches of `tiles.extent`."""

    def value(row: Expr, run: Expr, tile: Expr, lane: Expr) -> Expr:
        return element(row, run, tiles.start(tile) + lane)

    def place(row: Expr, run: Expr, tile: Expr, lane: Expr) -> tuple[Expr]:
        return (start + (row * runs + run) * tiles.extent + tiles.start(tile) + lane,)

    return Scatter(te.compute((rows, runs, tiles.number, tiles.size), value, name="window"), output, place)


def spilling_runs(
    rows: int, runs: int, tiles: Tiles, element: Callable[[Expr, Expr, Expr], Expr], output: TeTensor, start: Expr
) -> Scatter:
    """All but the last of `window_runs`, in order, each as one vector of twice the tiles' size."""
    values = te.compute((rows, runs, 2 * tiles.size), lambda row, run, lane: element(row, run, lane), name="window")

    def place(row: Expr, run: Expr, lane: Expr) -> tuple[Expr]:
        return (start + (row * runs + run) * tiles.extent + lane,)

    return Scatter(values, output, place, lambda row, run, _: row * runs + run < rows * runs - 1)
