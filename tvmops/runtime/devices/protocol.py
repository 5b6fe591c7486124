"""This side of the conversation with library/c/runner/serve.c, over any stream of bytes."""

import signal
import struct
from abc import abstractmethod
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tvmops.errors import DeviceError, KernelCrash
from tvmops.library.status import Status
from tvmops.runtime.devices.base import Closing

REQUEST = struct.Struct("<9q")  # command, kernel, timeout in ms, three arguments, the sizes of three parts
REPLY = struct.Struct("<3q")  # status, value, the size of the data
_CRASHED, _FAILED, _FAULT = -1, -2, -3
DESCRIPTION = struct.Struct("<256s5Q")  # a targets.gpu.Description
# The runner enforces timeouts itself. A link that stays silent this much longer is taken for dead.
GRACE_SECONDS = 30

Part = bytes | np.ndarray | None


class Command(IntEnum):
    READ_FILE = 0
    LOAD = 1
    RUN = 2
    TIME = 3
    UNLOAD = 4
    DESCRIBE = 5
    PROFILE = 6


class Placement(IntEnum):
    PLAIN = 0
    GUARD_AFTER = 1
    GUARD_BEFORE = 2


class LinkLost(Exception):
    """The stream ended or fell silent. The message is the far end's last words, if any."""


class Link(Closing):
    """A stream to a runner. Its methods raise LinkLost."""

    @abstractmethod
    def send(self, data: memoryview) -> None: ...

    @abstractmethod
    def receive(self, count: int, timeout: float) -> bytearray:
        """Exactly `count` bytes. `timeout` limits each silence, not the whole transfer."""


class Reply(NamedTuple):
    status: int
    value: int
    data: bytearray

    @property
    def is_last(self) -> bool:
        """Whether the runner has ended, as it does after an error of a GPU's driver."""
        return self.status == _FAULT

    def checked(self, timeout: float) -> "Reply":
        if self.status == _CRASHED and self.value == signal.SIGALRM:
            raise KernelCrash(f"the kernel did not finish in {timeout:g} s")
        if self.status == _CRASHED:
            raise KernelCrash(f"the kernel crashed: {signal.strsignal(self.value) if self.value else 'it exited'}")
        if self.status == _FAULT:
            raise KernelCrash(f"the kernel failed on the GPU: {self.data.decode(errors='replace').strip()}")
        if self.status == _FAILED:
            raise DeviceError(f"the device cannot load the library: {self.data.decode(errors='replace')}")
        if self.status:
            raise Status(self.status).error()
        return self


def read_reply(link: Link, timeout: float = 0) -> Reply:
    status, value, size = REPLY.unpack(link.receive(REPLY.size, timeout + GRACE_SECONDS))
    return Reply(status, value, link.receive(size, GRACE_SECONDS) if size else bytearray())


def exchange(
    link: Link,
    command: Command,
    timeout: float,
    kernel: int = 0,
    arguments: Sequence[int] = (),
    parts: Sequence[Part] = (),
) -> Reply:
    """Sends one request and reads its reply. The three arguments and three parts default to zero and empty."""
    views = [_as_bytes(part) for part in (*parts, None, None, None)[:3]]
    milliseconds = max(round(min(timeout, 1e6) * 1000), 1)
    link.send(memoryview(REQUEST.pack(command, kernel, milliseconds, *(*arguments, 0, 0, 0)[:3], *map(len, views))))
    for view in filter(len, views):
        link.send(view)
    return read_reply(link, milliseconds / 1000)


def _as_bytes(part: Part) -> memoryview:
    return np.ascontiguousarray(part).data.cast("B") if isinstance(part, np.ndarray) else memoryview(part or b"")
