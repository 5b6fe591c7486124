"""A kernel that reaches further than its input, as a dilated one on a small map does, runs as a smaller one.

A tap is idle if it falls on padding for every output.
"""

from collections.abc import Mapping

import numpy as np

from tvmops.ops import Convolution, Sweep
from tvmops.schedules.borrowed import BorrowedSpace
from tvmops.schedules.space import Space


class TrimmedSpace(BorrowedSpace):
    """`untrimmed` are the spaces for a resizable kernel, in which no tap is idle at every size."""

    def __init__(self, op: Convolution, lead: Space, untrimmed: Mapping[str, Space]) -> None:
        super().__init__(op, lead)
        self.untrimmed = untrimmed


def without_idle_taps(op: Convolution) -> Convolution:
    (top, bottom), (left, right) = idle = [idle_taps(axis) for axis in op.sweeps]
    if not np.any(idle):
        return op
    kernel = tuple(taps - sum(ends) for taps, ends in zip(op.kernel, idle, strict=True))
    padding = np.maximum(op.pads - np.multiply((top, left, bottom, right), op.dilation * 2), 0)
    dilation = np.where(np.equal(kernel, 1), 1, op.dilation)
    smaller = op.replace(kernel=kernel, dilation=tuple(dilation), padding=tuple(padding), ceil_mode=False)
    return smaller if smaller.output_shape == op.output_shape else op


def idle_taps(axis: Sweep) -> tuple[int, int]:
    """How many go from the start and from the end. One tap stays, and the padding cannot get negative."""
    leading = sum(axis.position(axis.outputs - 1, tap) < 0 for tap in range(axis.taps))
    trailing = sum(axis.position(0, tap) >= axis.size for tap in range(axis.taps))
    leading = min(leading, axis.before // axis.dilation, axis.taps - 1)
    return leading, min(trailing, axis.taps - 1 - leading)
