"""Times each layer in tvmops and in its rivals, in turns, on the same data and cores."""

import contextlib
import itertools
import math
import os
from collections.abc import Iterable, Iterator, Sequence

from tvmops.bench import rivals
from tvmops.bench.kernels import kernel_timer
from tvmops.bench.layer_rivals import LayerRivals
from tvmops.bench.results import LayerResult, Report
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
        self.site, self._rivals, self._log, self._seconds = site, LayerRivals(processes, site.threads), log, seconds
        self.roofline = Roofline(site) if roofline else None

    def measure(self, layer: Layer) -> LayerResult:
        """Raises CheckError if our own kernel is wrong."""
        op, site = layer.op, self.site
        config, source = choose(op, site.target, site.threads, self._log, site.device.model)
        case = ImageCase(op)
        with kernel_timer(site, case, config) as ours:
            seconds, times, declined = self._rivals.time_beside(ours, case, self._seconds / 5)
        roof = self.roofline.roof(op) if self.roofline else None
        return LayerResult(*layer, config, source, seconds, times, declined, roof, self._tuning_curve(op))

    def report(self, results: Iterable[LayerResult]) -> Report:
        return Report(self.site.device.model, self.site.target.name, self.site.threads, list(results))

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
