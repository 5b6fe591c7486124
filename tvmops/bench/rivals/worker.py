"""The process in which one rival runs: `python -m tvmops.bench.rivals.worker NAME DESCRIPTOR`."""

import importlib
import os
import sys
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from tvmops.bench.rivals import LIBRARIES
from tvmops.bench.rivals.base import Problem
from tvmops.ops import Conv2d, Im2Col, ImageOperator
from tvmops.tuning.timing import time_in_turns, warm_time


class Worker:
    def __init__(self, name: str) -> None:
        self._name = name
        self._rival: Any

    def load(self, problem: Problem, threads: int) -> np.ndarray | None:
        """Sets the layer up and returns its output."""
        module = importlib.import_module(f"tvmops.bench.rivals.{self._name}")
        self._rival = getattr(module, LIBRARIES[self._name].rival_class)(problem, threads)
        self._op = problem.op
        self._rival.time(1)
        return self._rival.output()

    def load_model(self, *arguments: Any) -> Any:
        """Sets a whole model up and returns its `runtimes.Results`."""
        from tvmops.bench.rivals.runtimes import RUNTIMES

        self._rival = runtime = RUNTIMES[self._name](*arguments)
        return runtime.results()

    def time(self, repeats: int) -> float:
        return warm_time(self._rival.time, repeats)

    def kernel_seconds(self, call_seconds: float) -> float:
        seconds = self._rival.kernel_seconds(call_seconds)
        if not self._rival.has_call_overhead:
            return seconds
        empty = type(self._rival)(_smallest_like(self._op), 1)
        (overhead,) = time_in_turns([empty.time], turns=5, turn_seconds=0.0005)
        # The difference of two nearly equal times is noise, so it is not trusted below a tenth of them.
        return max(seconds - overhead, seconds / 10)


def _smallest_like(op: ImageOperator) -> Problem:
    one = np.ones((1, 1, 1, 1), "float32")
    if isinstance(op, Im2Col):
        return Problem(Im2Col(one.shape, kernel=1), one, None, None)
    return Problem(Conv2d(one.shape, out_channels=1, kernel=1), one, one, None)


def serve(name: str, connection: Connection) -> None:
    worker = Worker(name)
    while True:
        try:
            method, *arguments = connection.recv()
        except EOFError:
            return
        try:
            connection.send((True, getattr(worker, method)(*arguments)))
        except Exception as error:  # Each library has exceptions of its own for a layer that it refuses.
            connection.send((False, str(error).strip().partition("\n")[0]))


if __name__ == "__main__":
    serve(sys.argv[1], Connection(int(sys.argv[2])))
    # Some libraries hang or crash when the interpreter unloads them.
    os._exit(0)
