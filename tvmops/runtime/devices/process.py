"""A link through the standard input and output of a command."""

import os
import selectors
import subprocess
import tempfile
from collections.abc import Sequence

from tvmops.errors import ToolError
from tvmops.runtime.devices.protocol import GRACE_SECONDS, Link, LinkLost

# Four times Linux's default: checking a model moves hundreds of megabytes.
_PIPE_BYTES = 256 << 10


class ProcessLink(Link):
    def __init__(self, command: Sequence[str], needs_terminal: bool = False) -> None:
        """Unless it `needs_terminal`, to ask for a password, the command does not see Ctrl-C."""
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts until close)
        try:
            self.process = subprocess.Popen(
                command,
                bufsize=0,
                pipesize=_PIPE_BYTES,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                start_new_session=not needs_terminal,
            )
        except OSError as error:
            self._errors.close()
            raise ToolError(f"cannot start {command[0]}: {error.strerror}") from None
        assert self.process.stdin and self.process.stdout
        self._input, self._output = self.process.stdin, self.process.stdout
        os.set_blocking(self._input.fileno(), False)

    def send(self, data: memoryview) -> None:
        while data:
            self._wait(self._input.fileno(), selectors.EVENT_WRITE, GRACE_SECONDS)
            try:
                data = data[os.write(self._input.fileno(), data) :]
            except BrokenPipeError:
                raise self._ended() from None

    def receive(self, count: int, timeout: float) -> bytearray:
        data = bytearray(count)
        rest = memoryview(data)
        while rest:
            self._wait(self._output.fileno(), selectors.EVENT_READ, timeout)
            if not (received := os.readv(self._output.fileno(), [rest])):
                raise self._ended()
            rest = rest[received:]
        return data

    def _wait(self, descriptor: int, event: int, timeout: float) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(descriptor, event)
            if not selector.select(timeout):
                raise LinkLost(f"no answer in {timeout:g} s")

    def _ended(self) -> LinkLost:
        self._stop()
        self._errors.seek(0)
        return LinkLost(self._errors.read()[-500:].decode(errors="replace").strip() or "the connection closed")

    def _stop(self) -> None:
        # The runner takes the end of its input as the order to kill its kernel and leave.
        self._input.close()
        self._output.close()
        try:
            self.process.wait(2)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def close(self) -> None:
        self._stop()
        self._errors.close()
