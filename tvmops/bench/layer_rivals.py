"""Times a layer in other libraries, in turns with our own kernel."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tvmops import reference
from tvmops.bench.kernels import compare
from tvmops.bench.results import RivalTime
from tvmops.bench.rivals.base import Declined, Problem, transposed
from tvmops.bench.rivals.process import RivalProcess
from tvmops.testing.image_case import ImageCase
from tvmops.tuning.timing import Timer


class LayerRivals(NamedTuple):
    processes: Sequence[RivalProcess]
    threads: int

    def time_beside(
        self, ours: Timer, case: ImageCase, each: float
    ) -> tuple[float, dict[str, RivalTime], dict[str, str]]:
        """Our seconds, the rivals', and the reasons of those that declined. `each` is the timing of one library."""
        errors, declined = self._load_rivals(case)
        timers, times = [partial(self._rival_turn, process, declined) for process in errors], {}
        seconds, *others = compare([ours, *timers], each * (1 + len(timers)))
        for process, call_seconds in zip(errors, others, strict=True):
            try:
                if process.name not in declined:
                    times[process.name] = RivalTime(process.ask("kernel_seconds", call_seconds), *errors[process])
            except Declined as error:
                declined[process.name] = str(error)
        return seconds, times, declined

    def _load_rivals(self, case: ImageCase) -> tuple[dict[RivalProcess, tuple[float, float]], dict[str, str]]:
        """The errors of the rivals that have the layer, and the reasons of those that have not."""
        op = case.op
        problem = Problem(op, op.input.view(case.input), case.weights, case.bias)
        outputs, declined = {}, {}
        for process in self.processes:
            try:
                if (process.name == "memcpy") == (op.kind == "im2col"):
                    outputs[process] = process.ask("load", problem, self.threads)
            except Declined as error:
                declined[process.name] = str(error)
        if all(output is None for output in outputs.values()):
            return dict.fromkeys(outputs, (0.0, 0.0)), declined
        expected = transposed(reference.compute(*problem), op.output.layout, "NHWC")
        return {process: _errors(output, expected) for process, output in outputs.items()}, declined

    @staticmethod
    def _rival_turn(process: RivalProcess, declined: dict[str, str], repeats: int) -> float:
        try:
            if process.name not in declined:
                return process.ask("time", repeats)
        except Declined as error:
            declined[process.name] = str(error)
        return 1e-9


def _errors(output: np.ndarray, expected: np.ndarray) -> tuple[float, float]:
    """The share of wrong outputs, and the largest error."""
    if output.shape != expected.shape:
        return 1.0, float(np.abs(expected.astype("float32")).max())
    error = np.nan_to_num(np.abs(output.astype("float32") - expected), nan=np.inf)
    # Rounding modes differ by 1.
    allowed = 1e-3 * np.abs(expected).max() if expected.dtype.kind == "f" else 1
    return float((error > allowed).mean()), float(error.max())
