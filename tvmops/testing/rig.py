"""Runs testers' cases on a device."""

import random
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tvmops import records, schedules
from tvmops.backends import backend_of
from tvmops.errors import KernelCrash
from tvmops.library.loadable import build_library
from tvmops.ops import Operator
from tvmops.ops.fields import integer
from tvmops.records.log import LogPath
from tvmops.runtime.devices import open_device
from tvmops.runtime.devices.base import Closing, Device
from tvmops.runtime.devices.cpus import Cpus
from tvmops.schedules.config import Config
from tvmops.targets import Target
from tvmops.testing.case import Case

if TYPE_CHECKING:
    from tvmops.testing.testers import Tester

# More threads than cores, and odd counts, split the work in ways that the default never does.
_RANDOM_THREADS = (1, 2, 3, 4, 7)


class Job(NamedTuple):
    """One library, and the cases to run on it."""

    op: Operator
    config: Config
    threads: int
    cases: Sequence[Case]
    next_shapes: tuple[tuple[int, int, int], ...]

    @property
    def resizable(self) -> bool:
        return bool(self.next_shapes)


class Planner(NamedTuple):
    """Says which kernels a tester needs. Without `threads`, they are drawn or are the device's `cores`."""

    target: Target
    threads: int | None
    config: Config | None
    log: LogPath | None
    device_model: str | None
    cores: int = 1
    resizes: bool = True  # otherwise each shape has a kernel of its own

    def jobs(self, tester: "Tester") -> list[Job]:
        """One for each operator among the tester's cases. They differ where a clamp is derived from the data."""
        cases, shapes = tester.cases(), tuple(tester.next_shapes)
        if not self.resizes:
            cases, shapes = cases + [case.resized(*shape) for case in cases for shape in shapes], ()
        by_operator: dict[Operator, list[Case]] = {}
        for case in cases:
            by_operator.setdefault(case.op, []).append(case)
        rng = random.Random(f"{tester.seed} {tester.op}") if tester.at_random else None
        threads = self.threads or (rng.choice(_RANDOM_THREADS) if rng else self.cores)
        return [Job(op, self._choose(op, threads, rng), threads, cases, shapes) for op, cases in by_operator.items()]

    def _choose(self, op: Operator, threads: int, rng: random.Random | None) -> Config:
        if self.config is not None:
            schedules.check_config(op, self.target, self.config)
            return self.config
        if rng is None:
            return records.choose(op, self.target, threads, self.log, self.device_model).config
        return schedules.random_config(op, self.target, rng)


class Rig(Closing):
    """A device, with the options that say which kernel to build for it. It closes only a device that it opened."""

    def __init__(
        self,
        target: str | Target,
        device: str | Device | None,
        threads: int | None,
        config: Config | None,
        log: LogPath | None,
        cc: str | None,
        cpus: Cpus = None,
    ) -> None:
        threads = None if threads is None else integer(1)("threads", threads)
        self.cc = cc
        self.device = open_device(device, target, cpus, cc)
        self._is_borrowed = self.device is device
        self.target = self.device.resolve(target)
        resizes = backend_of(self.target).resizes
        self.jobs = Planner(self.target, threads, config, log, self.device.model, self.device.cores, resizes).jobs

    def close(self) -> None:
        if not self._is_borrowed:
            self.device.close()

    def build_and_run(self, job: Job) -> None:
        with tempfile.TemporaryDirectory(prefix="tvmops-") as folder:
            library = build_library(
                job.op, self.target, job.config, resizable=job.resizable, cc=self.cc, directory=folder
            )
            self.run(job, library)

    def run(self, job: Job, library: Path) -> None:
        for first in job.cases:
            case = first
            try:
                with self.device.load(library, first.weights, first.bias, job.threads, guard=True) as kernel:
                    first.check(kernel.run(first.input, first.poisoned_output()), job.config)
                    for shape in job.next_shapes:
                        case = case.resized(*shape)
                        case.check(kernel.run(case.input, case.poisoned_output(), shape=shape), job.config)
            except KernelCrash as crash:
                raise KernelCrash(case.describe(str(crash), job.config)) from None
