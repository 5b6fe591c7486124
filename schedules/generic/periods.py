"""Tables of indices that repeat with a shift, as those of a resize by a simple ratio do.

Written as arithmetic, they show the compiler which rows of a tile load the same elements.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tvm_ffi
from tvm import ir, tirx

from tvmops.definition.primitives import PREFIX, Expr, call_name, one_of, table_of
from tvmops.ops.geometry import Extent, clamp
from tvmops.schedules.generic.formula import Axis, Read

_LONGEST_PERIOD = 8


class Periodic(NamedTuple):
    """Entry `i` is `i // period × step + pattern[i % period]`, clamped to the range from `low` to `high`."""

    pattern: list[int]
    step: int
    low: int
    high: int

    def at(self, first: Extent, offset: Extent, offsets: int) -> Expr:
        """Entry `first + offset`. `first` is a multiple of the period, and `offset` an unrolled loop's index."""
        period = len(self.pattern)
        shifts = [tirx.const(i // period * self.step + self.pattern[i % period]) for i in range(offsets)]
        return clamp(first // period * self.step + one_of(offset, shifts), self.low, self.high)


def periodic(values: np.ndarray) -> Periodic | None:
    """With the shortest period that divides the table's length."""
    for period in range(1, min(_LONGEST_PERIOD, len(values) // 3) + 1):
        if len(values) % period == 0:
            rows = values.reshape(-1, period).astype("int64")
            middle = (len(rows) - 1) // 2
            step = int(rows[middle + 1, 0] - rows[middle, 0])
            unclamped = rows[middle] + step * (np.arange(len(rows))[:, None] - middle)
            if np.array_equal(rows, unclamped.clip(rows.min(), rows.max())):
                return Periodic(unclamped[0].tolist(), step, int(rows.min()), int(rows.max()))
    return None


def period_along(axis: Axis, reads: Sequence[Read]) -> int | None:
    """That of the tables which `axis` indexes for these reads, if neighbours along it share elements."""
    calls: list[Expr] = []
    for read in reads:
        tvm_ffi.structural_walk(list(read.indices), (ir.Call, calls.append))
    tables = [table_of(call) for call in calls if is_entry_along(call, axis)]
    forms = [form for table in tables if len(table) == axis.extent and (form := periodic(table))]
    if not forms or len(forms) < len(tables) or any(abs(form.step) >= len(form.pattern) for form in forms):
        return None
    return math.lcm(*(len(form.pattern) for form in forms))


def is_entry_along(call: Expr, axis: Axis) -> bool:
    return call_name(call) == PREFIX + "entry" and call.args[0].same_as(axis.var)
