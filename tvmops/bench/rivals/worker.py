"""The process in which one rival runs: `python -m tvmops.bench.rivals.worker NAME DESCRIPTOR`."""

import importlib
import os
import sys
import tempfile
from collections.abc import Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from tvmops.bench.rivals import LIBRARIES
from tvmops.bench.rivals.base import Problem, smallest_like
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
        return _less_call(seconds, type(self._rival)(smallest_like(self._op), 1))

    def model_seconds(self, call_seconds: float, smallest: Mapping[str, bytes]) -> float:
        """Less the time of a call from Python. `smallest` has the files of a model of one element, by suffix."""
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, "smallest" + suffix) for suffix in smallest]
            for path, content in zip(paths, smallest.values(), strict=True):
                path.write_bytes(content)
            return _less_call(call_seconds, type(self._rival)(paths[0], 1, [smallest_like(None).x], None, False, ["y"]))


def _less_call(seconds: float, empty: Any) -> float:
    (overhead,) = time_in_turns([empty.time], turns=5, turn_seconds=0.0005)
    # The difference of two nearly equal times is noise, so it is not trusted below a tenth of them.
    return max(seconds - overhead, seconds / 10)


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
