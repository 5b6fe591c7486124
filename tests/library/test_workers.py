import contextlib
import os
import subprocess
import sys
import time
from concurrent.futures import CancelledError

import psutil
import pytest

import tvmops
from tvmops.library.compiler import plan_for
from tvmops.library.loadable import submit_library
from tvmops.targets import get_target
from tvmops.toolchain.workers import CompileError, CompilePool

OP = tvmops.Conv2d((1, 4, 4, 4), out_channels=4, kernel=1)


def test_a_failure_costs_one_job():
    with CompilePool(1, timeout=1) as pool:
        failures = {
            "crashed": pool.call(os.abort),
            "did not finish in 1 s": pool.call(time.sleep, 60),
            "ValueError": pool.call(int, "x"),
        }
        for message, future in failures.items():
            with pytest.raises(CompileError, match=message):
                future.result()
        assert pool.call(abs, -3).result() == 3


def test_libraries_last_as_long_as_the_pool():
    with CompilePool(2) as pool:
        paths = [submit_library(pool, OP, "native", tvmops.configs(OP)[0]) for _ in range(2)]
        with pytest.raises(tvmops.InputError, match="not legal"):
            submit_library(pool, OP, "native", tvmops.Config("direct")).result()
        assert len({path.result() for path in paths}) == 2
        assert paths[0].result().read_bytes().startswith(b"\x7fELF")
    assert not paths[0].result().parent.exists()


def test_workers_follow_the_parents_environment(monkeypatch, tmp_path):
    CompilePool().close()
    monkeypatch.setenv("TVMOPS_CACHE_DIR", str(tmp_path))
    with CompilePool(1) as pool:
        assert pool.call(os.getenv, "TVMOPS_CACHE_DIR").result() == str(tmp_path)


def test_leaving_stops_the_work():
    with CompilePool(1) as pool:
        pool.call(abs, 0).result()
        jobs = [pool.call(time.sleep, 600) for _ in range(2)]
    for job in jobs:
        with pytest.raises((CancelledError, CompileError)):
            job.result(0)


def test_workers_of_an_unguarded_script_die_with_it(tmp_path):
    (tmp_path / "script.py").write_text(
        "import os, time\nfrom tvmops.toolchain.workers import CompilePool\nprint('started', flush=True)\n"
        "pool = CompilePool(1)\nprint(pool.call(os.getpid).result(), flush=True)\npool.call(time.sleep, 600).result()"
    )
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, tmp_path / "script.py"], stdout=subprocess.PIPE, env=environment) as script:
        try:
            assert script.stdout.readline() == b"started\n"
            worker = psutil.Process(int(script.stdout.readline()))

        finally:
            script.kill()
    deadline = time.monotonic() + 30
    with contextlib.suppress(psutil.NoSuchProcess):
        # Only the end of the fork server kills a busy worker, so this covers both.
        while worker.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.05)


def test_a_packing_stage_that_would_hang_llvms_slp_vectorizer():
    op = tvmops.Conv2d((1, 2, 9, 69), layout="NCHW", out_channels=63, kernel=(6, 3), stride=(1, 2), padding=2)
    config = next(config for config in tvmops.configs(op, "znver3") if ("filters", 4) in config.knobs)
    with CompilePool(1, timeout=60) as pool:
        kernel = pool.call(plan_for, op, get_target("znver3"), config).result()
    assert kernel.objects[0].startswith(b"\x7fELF")
