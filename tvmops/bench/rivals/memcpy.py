"""The yardstick for im2col: a plain copy of its output, on one thread."""

import ctypes

import numpy as np

from tvmops.bench.rivals.base import Declined, Problem, Rival
from tvmops.ops import Im2Col


class Memcpy(Rival):
    has_call_overhead = True

    def __init__(self, problem: Problem, threads: int) -> None:
        op = problem.op
        if not isinstance(op, Im2Col):
            raise Declined("im2col only")
        self._buffers = np.ones(op.output_shape, op.dtype), np.ones(op.output_shape, op.dtype)
        self._arguments = (self._buffers[0].ctypes.data, self._buffers[1].ctypes.data, self._buffers[0].nbytes)

    def call(self) -> None:
        ctypes.memmove(*self._arguments)

    def output(self) -> None:
        return None
