"""What the commands print, and write for CI."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tvmops.cli import main
from tvmops.cli.parser import size

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def model(tmp_path):
    subprocess.run([sys.executable, EXAMPLES / "make_model.py", path := tmp_path / "stripes.onnx"], check=True)
    return str(path)


@pytest.mark.slow
def test_tables_fit_80_columns_and_name_their_layers(model, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for arguments, name in (
        (["show", model], "layer_3"),
        (["show", "resnet50"], "resnet50_3"),
        (["bench", str(EXAMPLES / "demo.toml"), "--layers", "expand", "--time", "0.02", "--no-roofline"], "expand"),
    ):
        assert main(arguments) == 0
        tables = [part for part in capsys.readouterr().out.split("\n\n") if "───" in part]
        assert max(len(line) for table in tables for line in table.splitlines()) <= 80
        assert sum(table.startswith("Name") and f"\n{name} " in table for table in tables) >= 2


def test_show_writes_json(model, tmp_path):
    path = tmp_path / "new/a.json"
    assert main(["show", model, "--target", "haswell,x86-64-v4", "--json", str(path)]) == 0
    report = json.loads(path.read_text())
    assert [each["target"] for each in report["targets"]] == ["haswell", "x86-64-v4"] and report["unsupported"] == []
    assert report["inputs"][0]["dtype"] == "float32" and all(x["config"] for x in report["targets"][0]["layers"])
    assert main(["show", "resnet18", "--json", str(path)]) == 0
    assert json.loads(path.read_text())["targets"][0]["layers"][0]["op"]["kernel"] == [7, 7]
    assert main(["show", model, "--json", model]) == 2


def test_validate_writes_json_also_when_it_fails(tmp_path, monkeypatch):
    arguments = [
        "validate",
        str(EXAMPLES / "demo.toml"),
        "--layers",
        "expand",
        "--json",
        str(path := tmp_path / "a.json"),
    ]
    assert main(arguments) == 0
    assert json.loads(path.read_text())["passed"] is True
    monkeypatch.setattr("tvmops.runtime.devices.runner._GuardedKernel.run", lambda _, x, out, *rest, **__: out)
    assert main(arguments) == 1
    report = json.loads(path.read_text())
    assert report["passed"] is False and "never written" in report["checks"][0]["error"]


def test_sizes():
    assert list(map(size, ["500000", "512kB", "512 KiB", "1.5M", "2g"])) == [500000, 512000, 524288, 1500000, 2 * 10**9]
