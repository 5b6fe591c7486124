"""Runs many testers, while all cores compile the kernels of the next ones."""

import collections
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from tvmops.codegen.workers import CompilePool
from tvmops.errors import DeviceError, Error, ToolError
from tvmops.records.log import LogPath
from tvmops.runtime.devices.base import Device
from tvmops.schedules.config import Config
from tvmops.targets import Target
from tvmops.testing.rig import Job, Rig
from tvmops.testing.testers import Tester

# Enough testers wait in line that one slow compilation leaves no core idle. Each holds its data in memory.
_AHEAD_PER_CORE = 4
_AHEAD_ELEMENTS = 1 << 26

Builds = list[tuple[Job, Future[Path]]]


@dataclass(frozen=True)
class Result:
    tester: Tester
    target: Target
    config: Config
    threads: int
    error: Error | None = None

    @property
    def passed(self) -> bool:
        return self.error is None

    @property
    def reproduction(self) -> str:
        """Python that repeats the test, given the names of `tvmops`, `tvmops.testing` and `math.inf`."""
        return f"{self.tester!r}.test(target={self.target.name!r}, threads={self.threads}, config={self.config!r})"

    def __str__(self) -> str:
        return f"{self.tester}: {self.error or 'passed'}"


def validate(
    testers: Iterable[Tester],
    target: str | Target = "native",
    device: str | Device | None = None,
    threads: int | None = None,
    config: Config | None = None,
    log: LogPath | None = None,
    cc: str | None = None,
    on_result: Callable[[Result], None] = lambda result: None,
) -> list[Result]:
    """The results of the testers that failed. `on_result` sees every result, in the testers' order.

    A wrong output, a crash or a failed compilation is a result. Bad options, a missing tool and a lost device raise.
    """
    failures: list[Result] = []
    waiting: collections.deque[tuple[Tester, Builds]] = collections.deque()
    libraries: dict[tuple[object, ...], Future[Path]] = {}

    def submit(job: Job) -> Future[Path]:
        key = (job.op, job.config, job.resizable)
        if key not in libraries:
            libraries[key] = pool.submit(job.op, rig.target, job.config, resizable=job.resizable, cc=cc)
        return libraries[key]

    def run_oldest() -> None:
        result = _run(rig, *waiting.popleft())
        on_result(result)
        if not result.passed:
            failures.append(result)

    with Rig(target, device, threads, config, log, cc) as rig, CompilePool() as pool:
        ahead = _AHEAD_PER_CORE * pool.workers
        for tester in testers:
            waiting.append((tester, [(job, submit(job)) for job in rig.jobs(tester)]))
            while len(waiting) > ahead or sum(t.op.input.size + t.op.output.size for t, _ in waiting) > _AHEAD_ELEMENTS:
                run_oldest()
        while waiting:
            run_oldest()
    return failures


def _run(rig: Rig, tester: Tester, builds: Builds) -> Result:
    for job, library in builds:
        try:
            rig.run(job, library.result())
        except (DeviceError, ToolError):
            raise
        except Error as error:
            # The traceback would keep the cases' arrays alive.
            return Result(tester, rig.target, job.config, job.threads, error.with_traceback(None))
    return Result(tester, rig.target, job.config, job.threads)
