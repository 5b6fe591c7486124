"""A bundle's steps on the other machine. This may import NumPy, but neither TVM nor any other package."""

import contextlib
import fcntl
import sys
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from tvmops.bench.bundles.blobs import unpickled
from tvmops.bench.bundles.networks import BundledNetwork
from tvmops.bench.bundles.plan import (
    RUNNER_FILE,
    Check,
    Contents,
    GpuModelTiming,
    ModelTiming,
    NetworkCheck,
    Step,
    Timing,
)
from tvmops.bench.contenders import Contender, run_on_gpu
from tvmops.bench.kernels import compare
from tvmops.bench.layer_rivals import LayerRivals
from tvmops.bench.profile import node_times
from tvmops.bench.results import RivalTime
from tvmops.bench.rivals import LIBRARIES, select
from tvmops.bench.rivals.process import RivalProcess
from tvmops.bench.rivals.runtimes import READERS
from tvmops.errors import CheckError, DeviceError, Error, KernelCrash
from tvmops.records import Record
from tvmops.runtime.devices.local import LocalDevice
from tvmops.runtime.devices.protocol import Command, Reply
from tvmops.runtime.loaded import LoadedNetwork
from tvmops.targets import api_of
from tvmops.targets.cpu import Architecture
from tvmops.testing.image_case import ImageCase
from tvmops.testing.rig import Job, Rig
from tvmops.tuning.measure import Measurer
from tvmops.tuning.profiling import gpu_node_seconds
from tvmops.tuning.search import Search
from tvmops.tuning.site import Site
from tvmops.tuning.timing import Timer, warm_time

# For each contender. A GPU's times vary far less than a CPU's.
_CPU_SECONDS, _GPU_SECONDS = 0.2, 0.02
_MODEL_SECONDS, _GPU_MODEL_SECONDS = 3, 0.5
# JSON has no infinity.
_LARGEST = sys.float_info.max


class BundledDevice(LocalDevice):
    """Several processes may each have one. While any of them times a kernel, the others leave the hardware alone."""

    def __init__(self, folder: Path, plan: Contents) -> None:
        self._runner, self._is_held = folder / RUNNER_FILE, False
        self._runner.chmod(0o700)
        super().__init__(api=api_of(plan.target))
        if not self.can_run(plan.target):
            self.close()
            raise DeviceError(f"{self.model} is {self.target}, but this bundle is for {plan.target}")

    def _runner_for(self, arch: Architecture) -> Path:
        return self._runner

    @contextlib.contextmanager
    def held(self, alone: bool) -> Iterator[None]:
        if self._is_held:
            yield
            return
        with self._runner.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
            self._is_held = True
            try:
                yield
            finally:
                self._is_held = False

    def request(self, command: Command, *arguments: Any, **keywords: Any) -> Reply:
        with self.held(alone=command == Command.TIME):
            return super().request(command, *arguments, **keywords)


class Outcome(NamedTuple):
    error: str
    log: list[str]
    layers: list[dict[str, Any]]
    models: list[dict[str, Any]]


def _model_row(name: str, contenders: list[Contender], declined: dict[str, str]) -> dict[str, Any]:
    rows = [[*row[:-1], min(row.difference, _LARGEST)] for row in contenders]
    return {"name": name, "contenders": rows, "declined": declined}


class Steps:
    """Runs the steps of a plan, one at a time."""

    def __init__(self, folder: Path, plan: Contents, with_cudnn: bool) -> None:
        self._folder, self._device = folder, BundledDevice(folder, plan)
        self._site = Site(self._device, plan.target, plan.threads)
        self._with_cudnn = with_cudnn and api_of(plan.target) == "cuda" and bool(find_spec("torch"))
        self._cpu_rivals = LayerRivals(list(map(RivalProcess, [] if plan.target.api else select(None))), plan.threads)

    def run(self, step: Step) -> Outcome:
        outcome = Outcome("", [], [], [])
        try:
            if isinstance(step, Check):
                self._check(step)
            elif isinstance(step, NetworkCheck):
                self._checked_network(step.file)
            elif isinstance(step, GpuModelTiming):
                outcome.models.append(self._time_gpu_model(step))
            elif isinstance(step, ModelTiming):
                outcome.models.append(self._time_model(step))
            else:
                outcome.layers.append(self._time(step, outcome.log))
        except (CheckError, KernelCrash) as error:
            return outcome._replace(error=str(error))
        return outcome

    def _check(self, check: Check) -> None:
        rig = Rig(self._site.target, self._device, None, None, None, None)
        for kernels in check.kernels:
            for config, library in kernels.libraries.items():
                rig.run(Job(kernels.op, config, self._site.threads, kernels.cases(), ()), self._folder / library)

    def _time(self, timing: Timing, log: list[str]) -> dict[str, Any]:
        layer, kernels, source = timing
        cases, config = kernels.cases(), next(iter(kernels.libraries))
        if not source:
            search = Search(layer.op.tuning_form(), self._site.target, self._site.threads)
            measurer = Measurer(self._site, search, cases, lambda config: self._folder / kernels.libraries[config])

            def keep(records: Iterator[Record]) -> None:
                for record in records:
                    search.learn(record)
                    log.append(record.encode().decode())

            keep(measurer.trials(kernels.libraries))
            while search.needs_final:
                keep(measurer.final())
            config = search.winner
        library = self._folder / kernels.libraries[config]
        with self._site.load_checked(library, config, cases[0]) as kernel, self._device.held(alone=True):
            ours = partial(warm_time, kernel.time)
            if self._site.target.api:
                timers, declined = self._gpu_rivals(cases[0])
                seconds, *others = compare([ours, *timers.values()], _GPU_SECONDS * (1 + len(timers)))
                rivals = dict(zip(timers, map(RivalTime, others), strict=True))
            else:
                beside = self._cpu_rivals if source else self._cpu_rivals._replace(processes=[])
                seconds, rivals, declined = beside.time_beside(ours, cases[0], _CPU_SECONDS)
        row = {"name": layer.name, "op": layer.op.tuning_form().to_dict(), "repeats": layer.repeats}
        row |= {"config": config.to_dict(), "source": source or "bundle", "seconds": seconds, "declined": declined}
        row["rivals"] = {name: rival.seconds for name, rival in rivals.items()}
        return row | {
            "errors": {name: (rival.wrong_share, min(rival.worst_error, _LARGEST)) for name, rival in rivals.items()}
        }

    def _time_model(self, step: ModelTiming) -> dict[str, Any]:
        path = self._folder / step.file
        against = [name for name in READERS[path.suffix[1:]] if LIBRARIES[name].runs_models]
        meter = self._device.memory_meter()
        with self._device.load(self._folder / step.library, None, None, self._site.threads, False) as kernel:
            network = LoadedNetwork(*step.ports, kernel)
            contenders, declined = step.contest.run(network, meter, step.footprint[1], path, against, _MODEL_SECONDS)
        return _model_row(step.name, contenders, declined)

    def _checked_network(self, file: str) -> BundledNetwork:
        bundled = unpickled(self._folder, file)
        bundled.check(self._site)
        return bundled

    def _time_gpu_model(self, step: GpuModelTiming) -> dict[str, Any]:
        bundled = self._checked_network(step.file)
        graph, inputs = bundled.graph, bundled.samples[0].arrays(bundled.graph)
        with bundled.loaded(self._site) as network, self._device.held(alone=True):
            contest = bundled.unfused, inputs, graph.sums_in_halves, self._with_cudnn
            row = _model_row(step.name, *run_on_gpu(network, step.footprint, *contest, _GPU_MODEL_SECONDS))
            seconds = gpu_node_seconds(network, bundled.launches, _GPU_MODEL_SECONDS)
        return row | {"nodes": node_times(graph, bundled.algorithms, seconds, None)}

    def _gpu_rivals(self, case: ImageCase) -> tuple[dict[str, Timer], dict[str, str]]:
        """Their timers, and why any has none."""
        if not self._with_cudnn:
            return {}, {}
        from tvmops.bench.rivals.cudnn import cudnn_timers

        try:
            return cudnn_timers(case), {}
        except (Error, RuntimeError) as error:
            return {}, {"cudnn": str(error).partition("\n")[0]}
