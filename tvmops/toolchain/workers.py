"""Compiles kernels in other processes, so that a crash or a hang in TVM costs one kernel."""

import contextlib
import os
import queue
import signal
import tempfile
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Self, TypeVar

from tvmops.errors import Error, ToolError
from tvmops.targets import usable_cores
from tvmops.toolchain import forkserver
from tvmops.toolchain.forkserver import fork_worker, start_server

Result = TypeVar("Result")
# With fewer kernels, starting workers takes longer than it saves.
_WORTH_A_POOL = 10


class CompileError(Error):
    """TVM failed on one kernel: it raised, crashed or took too long."""


class _Worker:
    def __init__(self, folder: Path) -> None:
        descriptor, name = tempfile.mkstemp(".log", dir=folder)
        os.close(descriptor)
        self._output = Path(name)
        self._connection = fork_worker(self._output)
        self._pid: int | None = None
        self._killed = False

    def call(self, request: object, timeout: float) -> tuple[bool, Any]:
        """Whether the request succeeded, and its result or exception. Raises if the worker is lost."""
        try:
            # The worker introduces itself once TVM is loaded, which does not count against the timeout.
            while self._pid is None and not self._killed:
                self._pid = self._connection.recv() if self._connection.poll(0.05) else None
            if self._killed:
                raise CompileError("the compile pool was closed")
            self._connection.send(request)
            if self._connection.poll(timeout):
                return self._connection.recv()
        except (EOFError, OSError):
            if self._pid is None:
                raise ToolError("TVM does not load; check that `python -c 'import tvm'` works") from None
            self._pid = None
            last_words = self._output.read_text(errors="replace")[-500:].strip()
            raise CompileError(f"the compiler crashed. {last_words}".strip()) from None
        raise CompileError(f"the compiler did not finish in {timeout:g} s")

    def kill(self) -> None:
        self._killed = True
        if pid := self._pid:
            self._pid = None
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._connection.close()


class CompilePool:
    """A context manager. Leaving it stops whatever is still compiling, and deletes the libraries that it built."""

    def __init__(self, workers: int | None = None, timeout: float = 300) -> None:
        self.workers = workers or usable_cores()
        self._timeout = timeout
        try:
            self._folder = tempfile.TemporaryDirectory(prefix="tvmops-", ignore_cleanup_errors=True)
        except OSError as error:
            raise ToolError(f"cannot make a temporary folder: {error}. Set TMPDIR to one with room") from None
        self._threads = ThreadPoolExecutor(self.workers, "tvmops-compile")
        self._idle: queue.LifoQueue[_Worker] = queue.LifoQueue()
        self._started: set[_Worker] = set()
        self._lock = threading.Lock()
        self._closed = False
        start_server()

    @property
    def directory(self) -> Path:
        """For the workers' files."""
        return Path(self._folder.name)

    def call(self, function: Callable[..., Result], *arguments: Any, **keywords: Any) -> "Future[Result]":
        """Any importable function. The future fails with a tvmops.Error, and can be cancelled until it starts."""
        return self._threads.submit(self._call, (function, arguments, keywords))

    def _call(self, request: object) -> Any:
        worker = self._free_worker()
        try:
            succeeded, result = worker.call(request, self._timeout)
        except BaseException:
            worker.close()
            raise
        self._idle.put(worker)
        if succeeded:
            return result
        raise result if isinstance(result, Error) else CompileError(result)

    def _free_worker(self) -> _Worker:
        with self._lock:
            if self._closed:
                raise CompileError("the compile pool was closed")
            if not self._idle.empty():
                return self._idle.get()
            worker = _Worker(Path(self._folder.name))
            self._started.add(worker)
            return worker

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._closed = True
        for worker in self._started:
            worker.kill()
        self._threads.shutdown()
        for worker in self._started:
            worker.close()
        self._folder.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


# Given a number of kernels, it is a context that gives a function to call as each is compiled.
Progress = Callable[[int], AbstractContextManager[Callable[[], None]]]
progress: ContextVar[Progress] = ContextVar("progress", default=lambda _: contextlib.nullcontext(lambda: None))


def compile_all(compiler: Callable[..., Result], jobs: Sequence[tuple[Any, ...]]) -> Generator[Result, None, None]:
    """`compiler(*job)` for each job, on all cores if there are many. A worker leaves the cores to its own pool."""
    with contextlib.ExitStack() as stack:
        advance = stack.enter_context(progress.get()(len(jobs))) if len(jobs) > 1 else lambda: None
        if len(jobs) < _WORTH_A_POOL or usable_cores() == 1 or forkserver.is_worker:
            results = (compiler(*job) for job in jobs)
        else:
            pool = stack.enter_context(CompilePool())
            results = (future.result() for future in [pool.call(compiler, *job) for job in jobs])
        for result in results:
            advance()
            yield result
