"""Boards that are really this machine, behind an sshd and a TVM tracker that listen on 127.0.0.1."""

import getpass
import os
import sys

import psutil
import pytest
from support.boards import free_port, is_listening, kill, wait_for

import tvmops
from tvmops import DeviceError
from tvmops.records import Log
from tvmops.runtime.devices import open_device
from tvmops.targets import get_target, host_model
from tvmops.testing import ConvolutionTester

OP = tvmops.Conv2d((1, 12, 12, 16), out_channels=24, kernel=1)
BUDGET = 300  # never used up: each run is ended once it has shown enough


class Enough(Exception):
    pass


def tune_through(device, log, monkeypatch, mishap):
    """Tunes until a few trials have followed `mishap`, which strikes after the third. Returns the log's records."""
    append, seen = Log.append, []

    def watch(self, record):
        append(self, record)
        seen.append(record)
        if len(seen) == 3:
            mishap()
        if len(seen) >= 12 and any(earlier.kind == "winner" for earlier in seen):
            raise Enough

    monkeypatch.setattr(Log, "append", watch)
    with pytest.raises(Enough):
        tvmops.tune(OP, device=device, threads=1, budget=BUDGET, log=log, progress=False)
    records = Log(log).records()
    assert len(records) == len(seen)
    assert {(record.device, record.error) for record in records} == {(host_model(), "")}
    return records


def test_ssh(board, tmp_path):
    server, cpu = board(), min(os.sched_getaffinity(0))
    with open_device(f"ssh://{getpass.getuser()}@board", cpus=[cpu]) as device:
        assert (device.target, device.cores, device.is_local, device.emulated) == (get_target(), 1, False, False)
        ConvolutionTester(OP).test(device=device, threads=2)
        assert not list((tmp_path / "board").iterdir())
    wait_for(lambda: not psutil.Process(server.pid).children())

    with open_device("ssh://board") as device:
        device.patience = 0
        kill(server)
        with pytest.raises(DeviceError, match="lost ssh://board"):
            ConvolutionTester(OP).test(device=device)
    with pytest.raises(DeviceError, match=r"cannot reach ssh://board.*refused"):
        open_device("ssh://board")


@pytest.mark.slow
def test_opencl_tunes_over_ssh(board, tmp_path):
    board()
    with open_device("ssh://board", "opencl") as device:
        (tuned,) = tvmops.tune(OP, target="opencl", device=device, budget=25, log=tmp_path / "log", progress=False)
    assert tuned.trials > 1 and not tuned.failures
    assert {(record.target, record.device) for record in Log(tmp_path / "log").records()} == {
        (device.target.name, device.model)
    }


@pytest.mark.slow
def test_tuning_outlasts_a_reboot(board, tmp_path, monkeypatch):
    server = board()

    def reboot():
        kill(server)
        board()

    tune_through("ssh://board", tmp_path / "log.jsonl", monkeypatch, reboot)


@pytest.mark.slow
def test_tuning_on_a_farm_outlasts_a_board(start, tmp_path, monkeypatch):
    from tvm import rpc

    port = free_port()
    with pytest.raises(DeviceError, match="no tracker answers"):
        open_device(f"rpc://127.0.0.1:{port}/farm")
    tracker = f"tracker.PopenTrackerServerState('127.0.0.1', {port}, {port + 1}, True).thread.join()"
    start(sys.executable, "-c", f"from tvm.rpc import tracker; {tracker}")
    wait_for(lambda: is_listening(port))
    server = f"PopenRPCServerState('127.0.0.1', {{0}}, {{0}} + 99, tracker_addr=('127.0.0.1', {port}), key='farm')"
    script = f"from tvm.rpc import server; server.{server}.thread.join()"
    servers = [start(sys.executable, "-c", script.format(free_port())) for _ in range(2)]
    summary = rpc.connect_tracker("127.0.0.1", port).summary

    def free_boards():
        return summary()["queue_info"].get("farm", {}).get("free")

    wait_for(lambda: free_boards() == 2)
    with pytest.raises(DeviceError, match="it has farm"):
        open_device(f"rpc://127.0.0.1:{port}/barn")
    with open_device(f"rpc://127.0.0.1:{port}/farm", cpus=[min(os.sched_getaffinity(0))]) as device:
        assert [(board.target, board.cores) for board in device.replicas()] == [(get_target(), 1)] * 2
        assert free_boards() == 0
        for board in device.replicas():
            ConvolutionTester(OP).test(device=board)
        tune_through(device, tmp_path / "log.jsonl", monkeypatch, lambda: kill(servers[0]))
    wait_for(lambda: free_boards() == 1)
