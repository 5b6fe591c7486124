"""How a tile of direct convolution finds its operands: in a row, across rows, or beside unstaged padding."""

from collections.abc import Callable
from typing import NamedTuple

from tvm import te, tirx

from tvmops.definition.primitives import Expr, select
from tvmops.definition.windows import taps_inside
from tvmops.ops import Sweep, Windowed
from tvmops.ops.geometry import Extent, maximum
from tvmops.schedules.cpu.direct.tile import Reader
from tvmops.schedules.cpu.window import Window
from tvmops.schedules.tile.arithmetic import Conversion
from tvmops.schedules.tile.program import Program
from tvmops.schedules.tile.stage import Stage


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


def taps_within(stage: Stage, axis: Sweep, output: Extent, last: Extent = None) -> tuple[Extent, Extent]:
    """The (first, count) of the taps that lie in the input for one `output`, or for any from it to the `last`."""
    first, end = map(stage.let, (taps_inside(axis, output if last is None else last)[0], taps_inside(axis, output)[1]))
    return first, stage.let(maximum(end - first, 0))


class Edges(NamedTuple):
    """Where a tile meets the padding on one axis. Offsets count from `first`, its first input."""

    size: Extent
    first: Extent
    always_inside: tuple[int, int]

    @classmethod
    def of(cls, program: Program, stage: Stage, axis: int, sweep: Sweep, output: Extent, outputs: int) -> "Edges":
        """For a tile of so many `outputs` from `output`, at any size that the program serves."""
        op = program.op
        assert isinstance(op, Windowed)
        if not program.shape:
            before, after = op.pads[axis::2]
        elif isinstance(op.padding, str):
            before = after = sweep.reach // 2
        else:
            before, after = op.padding[axis::2]
            # A window that is wider than the padded input still gives one output.
            after += (sweep.stride - 1 if op.ceil_mode else 0) + (sweep.reach if outputs == 1 else 0)
        return cls(sweep.size, stage.let(sweep.position(output, 0)), (before, sweep.span(outputs) - after))

    def inward(self, offset: Expr) -> Expr:
        """The step from `offset` to the nearest input, which is 0 unless it is padding.

        The offset is a constant once unrolled, so the checks vanish from all but a tile's first and last.
        """
        position = tirx.convert(self.first + offset)
        early = select(offset >= self.always_inside[0], 0, te.max(-position, 0))
        return early - select(offset < self.always_inside[1], 0, te.max(position - (self.size - 1), 0))


def beside_padding(view: Window, start: Extent, conversion: Conversion, columns: Sweep, edges: Edges) -> Reader:
    pitch = view.pixel_step // columns.stride

    def read(pixel: Expr, ky: Expr, kx: Expr, element: Expr, fetch: Callable[[Expr], Expr]) -> Expr:
        column = pixel * columns.stride + kx * columns.dilation
        step = edges.inward(column)
        value = conversion(fetch(view.tensor[start + ky * view.row_step + (column + step) * pitch + element]))
        return select(step == 0, value, conversion.padding)

    return read
