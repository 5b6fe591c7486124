"""How a tile of direct convolution finds its operands: in a row, across rows, or beside unstaged padding."""

from collections.abc import Callable

from tvm import te

from tvmops.compute.arithmetic import Conversion
from tvmops.compute.convolution import Reader
from tvmops.compute.primitives import Expr, select
from tvmops.compute.tiling import clamp
from tvmops.ops import Sweep
from tvmops.ops.geometry import Extent, ceil_div
from tvmops.schedules.cpu.window import Window
from tvmops.schedules.program import Stage


def _reader(view: Window, start: Callable[[Expr], Expr], conversion: Conversion | None) -> Reader:
    def read(pixel: Expr, ky: Expr, kx: Expr, element: Expr, fetch: Callable[[Expr], Expr]) -> Expr:
        value = fetch(view.tensor[start(pixel) + ky * view.row_step + kx * view.column_step + element])
        return conversion(value) if conversion else value

    return read


def along_row(view: Window, start: Extent, conversion: Conversion | None) -> Reader:
    return _reader(view, lambda pixel: start + pixel * view.pixel_step, conversion)


def across_rows(
    stage: Stage, view: Window, start: Extent, conversion: Conversion | None, left: Extent, width: Extent, pixels: int
) -> Reader:
    """For a tile that begins in column `left` of `width`, and goes on at the start of the next row."""
    jump = stage.let(view.line_step - width * view.pixel_step)
    wraps_once = isinstance(width, int) and width >= pixels - 1

    def pixel_start(pixel: Expr) -> Expr:
        jumps = select(left + pixel >= width, jump, 0) if wraps_once else (left + pixel) // width * jump
        return start + pixel * view.pixel_step + jumps

    return _reader(view, pixel_start, conversion)


def rows_inside(stage: Stage, rows: Sweep, y: Extent) -> tuple[Extent, Extent]:
    """The (first, count) of the rows of taps that output row `y` has inside the input."""
    top = stage.let(rows.position(y, 0))
    first = stage.let(clamp(ceil_div(-top, rows.dilation), 0, rows.taps))
    return first, stage.let(clamp(ceil_div(rows.size - top, rows.dilation), first, rows.taps) - first)


def beside_padding(
    view: Window, start: Extent, conversion: Conversion, columns: Sweep, left: Extent, always_inside: tuple[int, int]
) -> Reader:
    """For a tile whose first input column is `left`. Its columns in the range `always_inside` go unchecked."""
    pitch = view.pixel_step // columns.stride

    def read(pixel: Expr, ky: Expr, kx: Expr, element: Expr, fetch: Callable[[Expr], Expr]) -> Expr:
        # A constant once unrolled, so the checks vanish from all but the tile's first and last columns.
        column = pixel * columns.stride + kx * columns.dilation
        early = select(column >= always_inside[0], 0, te.max(-(left + column), 0))
        late = select(column < always_inside[1], 0, te.max(left + column - (columns.size - 1), 0))
        value = conversion(fetch(view.tensor[start + ky * view.row_step + (column + early - late) * pitch + element]))
        return select(early + late == 0, value, conversion.padding)

    return read
