"""Guarded reads of the input under a sliding window."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tvm import te

from tvmops.definition.primitives import Expr, TeTensor
from tvmops.ops import Sweep, Windowed
from tvmops.ops.geometry import unravel
from tvmops.schedules.gpu.stage import all_of


class Place(NamedTuple):
    """An offset in the flat input, in two terms. A loop over the taps changes only the second."""

    corner: Expr
    tap: Expr
    inside: Any  # False for padding, which must not be read


class Windows(NamedTuple):
    op: Windowed
    input: TeTensor
    padding: Expr  # the element that stands outside the input

    def place(self, n: Expr, y: Expr, x: Expr, channel: Expr, is_real: Any = True) -> Place:
        """`y` and `x` are positions that some window reaches."""
        rows, columns = self.op.sweeps
        inside = all_of(is_real, *_within(rows, y), *_within(columns, x))
        return Place(self.op.input.offset(n, y, x, 0), self.op.input.offset(0, 0, 0, channel), inside)

    def output_of(self, pixel: Expr) -> list[Expr]:
        """The image, row and column of a `pixel` that counts the outputs of the whole batch."""
        rows, columns = self.op.sweeps
        if self.op.is_pointwise and self.op.layout == "NHWC":
            return [0, 0, pixel]
        return unravel(pixel, self.op.input.batch, rows.outputs, columns.outputs)

    def tap_place(self, output: Sequence[Expr], ky: Expr, kx: Expr, channel: Expr, is_real: Any = True) -> Place:
        (n, y, x), (rows, columns) = output, self.op.sweeps
        inside = self.place(n, rows.position(y, ky), columns.position(x, kx), channel, is_real).inside
        corner = self.op.input.offset(n, rows.position(y, 0), columns.position(x, 0), 0)
        return Place(corner, self.op.input.offset(0, ky * rows.dilation, kx * columns.dilation, channel), inside)

    def read(self, place: Place) -> Expr:
        element = self.input[place.corner + place.tap]
        return element if place.inside is True else te.if_then_else(place.inside, element, self.padding)

    def tap(self, pixel: Expr, ky: Expr, kx: Expr, channel: Expr, is_real: Any = True) -> Expr:
        return self.read(self.tap_place(self.output_of(pixel), ky, kx, channel, is_real))


def _within(sweep: Sweep, position: Expr) -> list[Expr]:
    """Only the tests that can fail."""
    return [position >= 0] * (sweep.before > 0) + [position < sweep.size] * (sweep.after > 0)
