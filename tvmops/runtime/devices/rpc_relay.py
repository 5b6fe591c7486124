"""Holds one board of a farm, and joins standard input and output to a runner on it.

It is a process of its own because TVM's client has no timeouts: a board that loses power would block it for ever.
Arguments: the tracker's host and port, the boards' key, the seconds to wait for a free one, and the CPUs to pin to.
"""

import json
import socket
import sys
import time
from pathlib import Path
from typing import Any

from tvmops.errors import DeviceError
from tvmops.runtime.devices.protocol import REPLY, REQUEST
from tvmops.runtime.devices.rpc import GREETING


def _take_board(host: str, port: int, key: str, patience: float) -> tuple[Any, int]:
    """A session, and how many other boards are free."""
    try:
        # TVM itself would try a closed port for a minute.
        socket.create_connection((host, port), timeout=10).close()
    except OSError as error:
        raise DeviceError(f"no tracker answers there ({error})") from None
    from tvm import rpc

    tracker, deadline = rpc.connect_tracker(host, port), time.monotonic() + patience
    while True:
        summary = tracker.summary()
        if free := summary["queue_info"].get(key, {}).get("free", 0):
            return tracker.request(key, max_retry=1), free - 1
        keys = sorted({server["key"].removeprefix("server:") for server in summary["server_info"]})
        if key not in keys:
            raise DeviceError(f"the tracker has no board with the key {key!r}; it has {', '.join(keys) or 'none'}")
        if time.monotonic() >= deadline:
            raise DeviceError(f"every board with the key {key!r} is taken")
        time.sleep(0.2)


def _relay(host: str, port: str, key: str, patience: str, *cpus: str) -> None:
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    session, free = _take_board(host, int(port), key, float(patience))
    replies.write(GREETING.pack(bytes(session.download("/bin/sh")), free))
    replies.flush()
    bridge_path, runner_path = json.loads(requests.readline())
    session.upload(bridge_path, "tvmops_bridge.so")
    bridge = session.load_module("tvmops_bridge.so")
    bridge["start"](Path(runner_path).read_bytes(), *map(int, cpus))
    exchange, request = bridge["exchange"], b""  # the runner speaks first
    while True:
        replies.write(header := exchange(request, REPLY.size))
        if size := REPLY.unpack(header)[-1]:
            replies.write(exchange(b"", size))
        replies.flush()
        if not (request := requests.read(REQUEST.size)):
            return
        request += requests.read(sum(REQUEST.unpack(request)[-3:]))


if __name__ == "__main__":
    try:
        _relay(*sys.argv[1:])
    except Exception as error:
        sys.exit(str(error).strip().rpartition("\n")[2] or type(error).__name__)
