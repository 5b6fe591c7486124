import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tvmops
from tvmops.cli import main
from tvmops.records import Log, choose

OP = tvmops.DepthwiseConv2d((1, 6, 6, 8), kernel=3, dtype="int8")


@pytest.fixture
def workload(tmp_path):
    (path := tmp_path / "layers.json").write_text(json.dumps([OP.to_dict()]))
    return str(path)


def run_offline(bundle):
    """In a Python that has NumPy and nothing else."""
    (packages := bundle.parent / "packages").mkdir(exist_ok=True)
    for folder in Path(np.__file__).parents[1].glob("numpy*"):
        (packages / folder.name).symlink_to(folder)
    environment = os.environ | {"PYTHONPATH": str(packages)}
    command = [sys.executable, "-S", bundle.name]
    return subprocess.run(command, cwd=bundle.parent, env=environment, capture_output=True, text=True)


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
