"""Times each layer in tvmops and in its rivals, in turns, on the same data and cores."""

import contextlib
import itertools
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from tvmops import reference
from tvmops.bench import rivals
from tvmops.bench.kernels import compare, kernel_timer
from tvmops.bench.results import LayerResult, Report, RivalTime
from tvmops.bench.rivals.base import Declined, Problem, transposed
from tvmops.bench.rivals.process import RivalProcess
from tvmops.bench.roofline import Roofline
from tvmops.errors import InputError
from tvmops.graph.layer import Layer
from tvmops.ops import Operator
from tvmops.ops.fields import real, refuse
from tvmops.records import choose
from tvmops.records.log import LogPath, readable_logs
from tvmops.runtime.devices.base import Device
from tvmops.runtime.devices.cpus import Cpus, parse_cpus
from tvmops.targets import Target, api_of
from tvmops.testing.image_case import ImageCase
from tvmops.tuning.site import Site, open_site


class Benchmark:
    """Get one from `open_benchmark`."""

    def __init__(
        self, site: Site, processes: Sequence[RivalProcess], log: LogPath | None, seconds: float, roofline: bool
    ) -> None:
        self.site, self._processes, self._log, self._seconds = site, processes, log, seconds
        self.roofline = Roofline(site) if roofline else None

    def measure(self, layer: Layer) -> LayerResult:
        """Raises CheckError if our own kernel is wrong."""
        op, site = layer.op, self.site
        config, source = choose(op, site.target, site.threads, self._log, site.device.model)
        case = ImageCase(op)
        errors, declined = self._load_rivals(case)
        times = {}
        with kernel_timer(site, case, config) as ours:
            timers = [partial(self._rival_turn, process, declined) for process in errors]
            seconds, *others = compare([ours, *timers], self._seconds * (1 + len(timers)) / 5)
        for process, call_seconds in zip(errors, others, strict=True):
            try:
                if process.name not in declined:
                    times[process.name] = RivalTime(process.ask("kernel_seconds", call_seconds), *errors[process])
            except Declined as error:
                declined[process.name] = str(error)
        roof = self.roofline.roof(op) if self.roofline else None
        return LayerResult(*layer, config, source, seconds, times, declined, roof, self._tuning_curve(op))

    def report(self, results: Iterable[LayerResult]) -> Report:
        return Report(self.site.device.model, self.site.target.name, self.site.threads, list(results))

    def _load_rivals(self, case: ImageCase) -> tuple[dict[RivalProcess, tuple[float, float]], dict[str, str]]:
        """The errors of the rivals that have the layer, and the reasons of those that have not."""
        op = case.op
        problem = Problem(op, op.input.view(case.input), case.weights, case.bias)
        outputs, declined = {}, {}
        for process in self._processes:
            try:
                if (process.name == "memcpy") == (op.kind == "im2col"):
                    outputs[process] = process.ask("load", problem, self.site.threads)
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

    def _tuning_curve(self, op: Operator) -> list[float]:
        here = (self.site.target.name, self.site.threads, self.site.device.model)
        for log in readable_logs(self._log):
            # A config's last time counts, since a final corrects a fluke.
            times = {
                record.config: record.relative
                for record in log.records(op.tuning_form())
                if record.kind != "failure" and (record.target, record.threads, record.device) == here
            }
            if times:
                return list(itertools.accumulate(times.values(), min))
        return []


def _errors(output: np.ndarray, expected: np.ndarray) -> tuple[float, float]:
    """The share of wrong outputs, and the largest error."""
    if output.shape != expected.shape:
        return 1.0, float(np.abs(expected.astype("float32")).max())
    error = np.nan_to_num(np.abs(output.astype("float32") - expected), nan=np.inf)
    # Rounding modes differ by 1.
    allowed = 1e-3 * np.abs(expected).max() if expected.dtype.kind == "f" else 1
    return float((error > allowed).mean()), float(error.max())


def shared_cpus(device: str | Device | None, threads: int | None, cpus: Cpus) -> Cpus:
    """The cores of a shared machine are not equally busy, so on one thread all take their turns on the same core."""
    return [max(os.sched_getaffinity(0))] if device in (None, "local") and threads == 1 and cpus is None else cpus


def check_rivals_can_run(site: Site, against: Sequence[str] | None) -> None:
    if against and not site.device.is_local:
        raise InputError("rivals run only on this machine; leave out --against to time tvmops alone on a device")


@contextlib.contextmanager
def open_benchmark(
    *,
    target: str | Target = "native",
    threads: int | None = None,
    log: LogPath | None = None,
    device: str | Device | None = None,
    cpus: Cpus = None,
    cc: str | None = None,
    against: Sequence[str] | None = None,
    seconds: float = 0.8,
    roofline: bool = True,
) -> Iterator[Benchmark]:
    """`against` defaults to all rivals that are installed. `seconds` is the timing of one layer in five libraries."""
    if not 0 < real("seconds", seconds) < math.inf:
        raise refuse("seconds", seconds, "a positive number")
    is_gpu = api_of(device.target if isinstance(device, Device) else target)
    if is_gpu and against:
        raise InputError("the rivals run on CPUs; leave out --against, or compare with cuDNN through --bundle")
    names = [] if is_gpu else rivals.select(against)
    cpus = cpus if is_gpu else shared_cpus(device, threads, cpus)
    with open_site(device, target, threads, cpus, cc) as site, contextlib.ExitStack() as stack:
        check_rivals_can_run(site, against)
        processes = [
            stack.enter_context(RivalProcess(name, parse_cpus(cpus))) for name in names if site.device.is_local
        ]
        yield Benchmark(site, processes, log, seconds, roofline)
