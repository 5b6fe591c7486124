"""Runs many testers, while all cores compile the kernels of the next ones."""

import collections
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tvmops.errors import CheckError, DeviceError, Error, ToolError
from tvmops.library.loadable import submit_library
from tvmops.records.log import LogPath
from tvmops.runtime.devices.base import Device
from tvmops.schedules.config import Config
from tvmops.targets import Target
from tvmops.testing.rig import Job, Rig
from tvmops.testing.testers import Tester, refuse_kernel_options
from tvmops.toolchain.workers import CompilePool

# Enough testers wait in line that one slow compilation leaves no core idle. Each holds its data in memory.
_AHEAD_PER_CORE = 4
_AHEAD_ELEMENTS = 1 << 26

Builds = list[tuple[Job, Future[Path]]]


@dataclass(frozen=True)
class Result:
    tester: Tester
    # These three are None for a kernel that was given as a function.
    target: Target | None
    config: Config | None
    threads: int | None
    error: Error | None = None

    @property
    def passed(self) -> bool:
        return self.error is None

    @property
    def reproduction(self) -> str:
        """Python that repeats the test, given the names of `tvmops`, `tvmops.testing` and `math.inf`."""
        if self.target is None:
            return f"{self.tester!r}.test(kernel=kernel)"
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
    *,
    kernel: Callable[..., Any] | None = None,
) -> list[Result]:
    """The results of the testers that failed. `on_result` sees every result, in the testers' order.

    A wrong output, a crash or a failed compilation is a result. Bad options, a missing tool and a lost device raise.
    `kernel` is that of `Tester.test`.
    """
    failures: list[Result] = []

    def report(result: Result) -> None:
        on_result(result)
        if not result.passed:
            failures.append(result)

    if kernel is not None:
        refuse_kernel_options(
            kernel,
            target=None if target == "native" else target,
            device=device,
            threads=threads,
            config=config,
            log=log,
            cc=cc,
        )
        for tester in testers:
            report(_run_function(tester, kernel))
        return failures
    waiting: collections.deque[tuple[Tester, Builds]] = collections.deque()
    libraries: dict[tuple[object, ...], Future[Path]] = {}

    def submit(job: Job) -> Future[Path]:
        key = (job.op, job.config, job.resizable)
        if key not in libraries:
            libraries[key] = submit_library(pool, job.op, rig.target, job.config, resizable=job.resizable, cc=cc)
        return libraries[key]

    def run_oldest() -> None:
        report(_run(rig, *waiting.popleft()))

    with Rig(target, device, threads, config, log, cc) as rig, CompilePool() as pool:
        ahead = _AHEAD_PER_CORE * pool.workers
        for tester in testers:
            waiting.append((tester, [(job, submit(job)) for job in rig.jobs(tester)]))
            while (
                len(waiting) > ahead
                or sum(view.span for t, _ in waiting for view in (*t.op.inputs, *t.op.outputs)) > _AHEAD_ELEMENTS
            ):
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


def _run_function(tester: Tester, kernel: Callable[..., Any]) -> Result:
    try:
        tester.test(kernel=kernel)
    except CheckError as error:
        return Result(tester, None, None, None, error.with_traceback(None))
    return Result(tester, None, None, None)
