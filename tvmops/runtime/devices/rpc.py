"""A board of a farm behind TVM's RPC tracker. Nothing on this path authenticates or encrypts."""

import json
import re
import struct
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from tvmops.errors import DeviceError
from tvmops.library.loadable import build_support
from tvmops.library.packages import ffi_include_flag
from tvmops.ops.fields import refuse
from tvmops.runtime.devices.base import Device
from tvmops.runtime.devices.process import ProcessLink
from tvmops.runtime.devices.runner import REBOOT_SECONDS, RunnerDevice
from tvmops.targets.cpu import Architecture
from tvmops.targets.host import ELF_HEADER_BYTES
from tvmops.toolchain.compilers import Compiler, find_toolchain

# What the relay says once it holds a board: the start of its /bin/sh, and how many other boards are free.
GREETING = struct.Struct(f"<{ELF_HEADER_BYTES}sq")

_ADDRESS = re.compile(r"rpc://(?P<host>[\w.-]+|\[[\w:.%]+\]):(?P<port>[0-9]{1,5})/(?P<key>[^\s/]+)")
_QUEUE_SECONDS = 60
_START_SECONDS = 60


class RpcDevice(RunnerDevice):
    patience = REBOOT_SECONDS

    def __init__(self, address: str, cpus: Sequence[int] = (), cc: Compiler = None, queues: bool = True) -> None:
        """If it `queues`, it waits a while for a board when all are taken."""
        match = _ADDRESS.fullmatch(address)
        if not match or int(match["port"]) > 0xFFFF:
            raise refuse("device", address, "rpc://host:port/key, with a tracker's address and its boards' key")
        self._tracker = [match["host"].strip("[]"), match["port"], match["key"]]
        self._queue_seconds = _QUEUE_SECONDS if queues else 0
        self._others: list[RpcDevice] | None = None
        super().__init__(address, cpus, cc)

    def _start_runner(self, arguments: list[str]) -> Architecture:
        # -P, so that no file in the user's folder is taken for a module.
        relay = [sys.executable, "-P", "-m", "tvmops.runtime.devices.rpc_relay"]
        self._link = link = ProcessLink([*relay, *self._tracker, str(self._queue_seconds), *arguments])
        shell, self._free = GREETING.unpack(link.receive(GREETING.size, _START_SECONDS + self._queue_seconds))
        self._queue_seconds = 0  # from now on, `patience` says how long to wait
        arch = self._architecture_of(shell)
        bridge = build_support(find_toolchain(arch, self._cc), ["runner/rpc_bridge.c"], ffi_include_flag())
        link.send(memoryview(json.dumps([str(bridge), str(self._runner_for(arch))]).encode() + b"\n"))
        return arch

    def replicas(self) -> list[Device]:
        if self._others is None:
            with ThreadPoolExecutor() as pool:
                self._others = list(filter(None, pool.map(self._take_another, range(self._free))))
            for board in (self, *self._others) if self._others else ():
                board.patience = 0  # the others would be kept waiting
        return [self, *self._others]

    def _take_another(self, _: int) -> "RpcDevice | None":
        try:
            board = RpcDevice(self.name, self._cpus, self._cc, queues=False)
        except DeviceError:
            return None  # someone else was quicker
        if (board.model, board.cores) == (self.model, self.cores):
            return board
        board.close()
        return None

    def close(self) -> None:
        for board in self._others or ():
            board.close()
        super().close()
