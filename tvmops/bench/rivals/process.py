"""A rival in a process of its own, which is frozen between its turns.

Idle thread pools spin for up to a fifth of a second, which would slow whoever is timed next. A crash costs one layer.
"""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Collection
from multiprocessing import Pipe
from typing import Any

from tvmops.bench.rivals.base import Declined
from tvmops.runtime.devices.base import Closing

_TIMEOUT = 600


class RivalProcess(Closing):
    def __init__(self, name: str, cpus: Collection[int] = ()) -> None:
        self.name, self._cpus = name, cpus
        self._folder = tempfile.TemporaryDirectory(prefix="tvmops-")
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, method: str, *arguments: Any) -> Any:
        """Calls a method of `worker.Worker`. Raises Declined if the library refuses or fails."""
        process = self._process or self._start()
        try:
            process.send_signal(signal.SIGCONT)
            self._connection.send((method, *arguments))
            if not self._connection.poll(_TIMEOUT):
                raise TimeoutError
            succeeded, answer = self._connection.recv()
            process.send_signal(signal.SIGSTOP)
        except (EOFError, OSError) as error:
            self._stop()
            raise Declined("it crashed or hung") from error
        if not succeeded:
            raise Declined(answer)
        return answer

    def close(self) -> None:
        self._stop()
        self._folder.cleanup()

    def _start(self) -> subprocess.Popen[bytes]:
        self._connection, far_end = Pipe()
        with far_end:
            # In a group of its own it is spared Ctrl-C, and the system hangs it up if we die while it is frozen.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tvmops.bench.rivals.worker", self.name, str(far_end.fileno())],
                pass_fds=[far_end.fileno()],
                env=os.environ | {"TMPDIR": self._folder.name},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,
            )
        if self._cpus:
            os.sched_setaffinity(self._process.pid, self._cpus)
        return self._process

    def _stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._connection.close()
            self._process = None
