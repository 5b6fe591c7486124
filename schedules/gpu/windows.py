"""Guarded reads of the input under a sliding window."""

from typing import Any, NamedTuple

from tvm import te

from tvmops.definition.primitives import Expr, TeTensor
from tvmops.ops import Sweep, Windowed
from tvmops.ops.geometry import unravel
from tvmops.schedules.gpu.stage import all_of


class Windows(NamedTuple):
    op: Windowed
    input: TeTensor
    padding: Expr  # the element that stands outside the input

    def at(self, n: Expr, y: Expr, x: Expr, channel: Expr, is_real: Any = True) -> Expr:
        """`y` and `x` are positions that some window reaches."""
        rows, columns = self.op.sweeps
        inside = all_of(is_real, *_within(rows, y), *_within(columns, x))
        element = self.input[self.op.input.offset(n, y, x, channel)]
        return element if inside is True else te.if_then_else(inside, element, self.padding)

    def tap(self, pixel: Expr, ky: Expr, kx: Expr, channel: Expr, is_real: Any = True) -> Expr:
        """`pixel` counts the outputs of the whole batch."""
        rows, columns = self.op.sweeps
        if self.op.is_pointwise and self.op.layout == "NHWC":
            return self.at(0, 0, pixel, channel, is_real)
        n, y, x = unravel(pixel, self.op.input.batch, rows.outputs, columns.outputs)
        return self.at(n, rows.position(y, ky), columns.position(x, kx), channel, is_real)


def _within(sweep: Sweep, position: Expr) -> list[Expr]:
    """Only the tests that can fail."""
    return [position >= 0] * (sweep.before > 0) + [position < sweep.size] * (sweep.after > 0)
