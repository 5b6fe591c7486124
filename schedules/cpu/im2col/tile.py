"""The rows of im2col."""

from collections.abc import Callable
from typing import NamedTuple

from tvm import te

from tvmops.definition.primitives import Expr, TeTensor, select
from tvmops.ops.geometry import ceil_div
from tvmops.schedules.tile.nests import Scatter
from tvmops.schedules.tile.tiling import Tiles

# The input at (row, run, position) of a window.
RunReader = Callable[[Expr, Expr, Expr], Expr]


class Runs(NamedTuple):
    """One NHWC row of the result, as rows × runs stretches of the input of one length."""

    rows: int
    runs: int
    length: int

    @property
    def number(self) -> int:
        return self.rows * self.runs

    @property
    def terms(self) -> int:
        return self.number * self.length


def window_runs(window: Runs, size: int, element: RunReader, output: TeTensor, start: Expr) -> Scatter:
    """Copies each run in vectors of `size`."""
    tiles = Tiles(window.length, size)

    def value(row: Expr, run: Expr, tile: Expr, lane: Expr) -> Expr:
        return element(row, run, tiles.start(tile) + lane)

    def place(row: Expr, run: Expr, tile: Expr, lane: Expr) -> tuple[Expr]:
        return (start + (row * window.runs + run) * window.length + tiles.start(tile) + lane,)

    return Scatter(te.compute((window.rows, window.runs, tiles.number, size), value, name="window"), output, place)


def blended_runs(window: Runs, span: range, element: RunReader, output: TeTensor, start: Expr) -> Scatter:
    """One vector, blended from a load for each run in its `span`. Lanes past the row's end are arbitrary."""
    numbers = range(span.start // window.length, min(ceil_div(span.stop, window.length), window.number))

    def value(lane: Expr) -> Expr:
        position = span.start + lane
        blend, *others = (element(*divmod(i, window.runs), position - i * window.length) for i in numbers)
        for number, loaded in zip(numbers[1:], others, strict=True):
            blend = select(position >= number * window.length, loaded, blend)
        return blend

    return Scatter(te.compute((len(span),), value, name="window"), output, lambda lane: (start + span.start + lane,))
