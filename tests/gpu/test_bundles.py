import json
import os
import runpy
import subprocess
import sys
from concurrent.futures import Future
from pathlib import Path

import pytest
from support.gpus import run_offline

import tvmops
from tvmops.cli import main
from tvmops.graph.layer import Layer
from tvmops.records import Log, choose
from tvmops.toolchain.workers import CompilePool

ROOT = Path(__file__).parents[2]
OP = tvmops.DepthwiseConv2d((1, 6, 6, 8), kernel=3, dtype="int8")


@pytest.fixture
def workload(tmp_path):
    (path := tmp_path / "layers.json").write_text(json.dumps([OP.to_dict()]))
    return str(path)


@pytest.mark.slow
def test_tuning_through_a_bundle(opencl, workload, tmp_path, capsys):
    bundle, log = tmp_path / "tune.pyz", tmp_path / "log.jsonl"
    assert main(["tune", workload, "--target", "opencl", "--bundle", str(bundle), "--candidates", "3"]) == 0
    done = run_offline(bundle)
    assert done.returncode == 0, done.stderr
    for _ in range(2):
        assert main(["collect", str(tmp_path / "tune.results.json"), "--log", str(log)]) == 0
    assert capsys.readouterr().out.count("Added") == 1
    assert len({record.config for record in Log(log).records() if record.device == opencl.model}) == 3
    assert choose(OP, "opencl", 1, log).source == str(log)


@pytest.mark.slow
def test_a_bundle_stops_in_time_and_goes_on_in_parallel(tmp_path, capsys):
    bundle, results = tmp_path / "check.pyz", tmp_path / "check.results.json"
    assert main(["validate", "--sample", "6", "--bundle", str(bundle)]) == 0
    assert run_offline(bundle, "--seconds", "0").returncode == 3
    assert run_offline(bundle, "--jobs", "3").stdout.count("passed") == 6
    whole = json.loads(results.read_text())
    results.write_text(json.dumps(whole | {"checks": whole["checks"][:4]}))
    assert main(["collect", str(results)]) == 1
    assert run_offline(bundle).stdout.count("passed") == 2
    assert json.loads(results.read_text()) == whole
    results.write_text(json.dumps(whole | {"checks": whole["checks"][:4], "bundle": "another"}))
    assert run_offline(bundle).stdout.count("passed") == 6


def test_jobs_would_disturb_the_timing_of_a_cpu(workload, tmp_path):
    assert main(["bench", workload, "--bundle", str(tmp_path / "bench.pyz")]) == 0
    done = run_offline(tmp_path / "bench.pyz", "--jobs", "2")
    assert done.returncode == 2 and "leave out --jobs" in done.stderr


@pytest.mark.slow
def test_the_steps_for_real_hardware_run_from_start_to_end(mock_cuda, tmp_path, monkeypatch, capsys):
    """With kernels for the mock driver, and a sanitizer that only runs its program."""

    def call_here(pool, function, *arguments, **keywords):
        (done := Future()).set_result(function(*arguments, **keywords))
        return done

    def script(*arguments):
        monkeypatch.setattr(sys, "argv", ["gpu_hardware.py", *map(str, arguments)])
        return runpy.run_path(str(ROOT / "benchmarks/gpu_hardware.py"))["main"]()

    monkeypatch.setattr(CompilePool, "call", call_here)
    monkeypatch.setattr(tvmops, "load_workload", lambda *_, **form: [Layer("small", OP)])
    (sanitizer := tmp_path / "compute-sanitizer").write_text('#!/bin/sh\nshift 4\n"$@" && echo ERROR SUMMARY: 0 errors')
    sanitizer.chmod(0o755)
    subprocess.run([sys.executable, ROOT / "examples/make_model.py", model := tmp_path / "stripes.onnx"], check=True)
    sizes = ("--sample", 2, "--candidates", 2, "--models", model)
    script("write", "--target", "cuda:sm_86", "--folder", tmp_path / "steps", *sizes)
    environment = os.environ | {"PYTHON": sys.executable, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    subprocess.run(["sh", "steps/run.sh", "results"], cwd=tmp_path, env=environment, check=True)
    assert not script("read", tmp_path / "results", "--logs", tmp_path)
    assert capsys.readouterr().out.count(": ok") == 8
    assert choose(OP, "cuda:sm_86", 1, tmp_path / "mock-gpu.jsonl").source == str(tmp_path / "mock-gpu.jsonl")


def test_a_failed_check_comes_back(mock_cuda, workload, tmp_path, capsys):
    """The bundle has real cubins, which the mock driver cannot load."""
    assert main(["validate", workload, "--target", "cuda:sm_86", "--bundle", str(tmp_path / "check.pyz")]) == 0
    assert run_offline(tmp_path / "check.pyz").returncode == 1
    assert main(["collect", str(tmp_path / "check.results.json")]) == 1
    assert "0 passed, 1 failed on Mock GPU" in capsys.readouterr().out


def test_a_bundle_refuses_another_gpu(mock_cuda, workload, tmp_path):
    assert main(["bench", workload, "--target", "cuda:sm_75", "--bundle", str(tmp_path / "bench.pyz")]) == 0
    done = run_offline(tmp_path / "bench.pyz")
    assert (done.returncode, done.stderr) == (2, "error: Mock GPU is cuda:sm_86, but this bundle is for cuda:sm_75\n")


@pytest.mark.parametrize("text", ["", "[1]", '{"tvmops_results": 2}', "\ufeff{"])
def test_foreign_results_are_refused(text, tmp_path, capsys):
    (tmp_path / "results").write_text(text)
    assert main(["collect", str(tmp_path / "results"), "--log", str(tmp_path / "log")]) == 2
    assert "is not the results of a bundle" in capsys.readouterr().err
    assert not (tmp_path / "log").exists()
