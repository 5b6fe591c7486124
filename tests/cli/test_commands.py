import json
import signal
import subprocess
import sys
import time

import pytest

import tvmops
from tvmops.cli import main
from tvmops.cli.parser import duration, shape
from tvmops.records import Log
from tvmops.testing.image_case import ImageCase

COMMAND = [sys.executable, "-m", "tvmops"]
WORKLOAD = """
[[layer]]
name = "wide"
op = "Conv2d"
input_shape = [1, 9, 9, 16]
out_channels = 24
kernel = 1

[[layer]]
name = "block 1/[b]deep"
op = "DepthwiseConv2d"
input_shape = [1, 9, 9, 16]
kernel = 3
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "My Net.toml").write_text(WORKLOAD)

    def run(command, *arguments, status=0):
        assert main([command, "My Net.toml", "--threads", "1", *arguments]) == status
        return capsys.readouterr().out

    return run


@pytest.mark.slow
def test_tune_until_ctrl_c_then_resume_and_use_the_log(run, tmp_path):
    log, options = Log(tmp_path / "log.jsonl"), ("--layers", "wide", "--log", "log.jsonl")
    command = [*COMMAND, "tune", "My Net.toml", "--threads", "1", "--budget", "5m", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tuner:
        while tuner.poll() is None and not (log.path.exists() and b'"winner"' in log.path.read_bytes()):
            time.sleep(0.05)
        tuner.send_signal(signal.SIGINT)
        messages = tuner.communicate()[1]
    # Python ends by the signal itself if that struck inside an exec(). A shell shows both as 130.
    assert tuner.returncode in (130, -signal.SIGINT)
    assert "run the same command to resume" in messages and "Traceback" not in messages

    before = log.records()
    assert "One pass takes" in run("tune", "--budget", "4s", *options)
    assert log.records()[: len(before)] == before
    winner = [record for record in log.records() if record.kind == "winner"][-1]
    assert str(winner.config) in run("show", *options)
    assert "1 of 1 layers tuned" in run("export", "-o", "out", "--name", "net", *options)
    assert "net_run(" in (tmp_path / "out/net.h").read_text()


def test_export_names_the_functions_after_the_file_and_its_layers(run, tmp_path):
    run("export", "-o", "out")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["libmy_net.a", "libmy_net.so", "my_net.h"]
    assert "my_net_block_1_b_deep_run(" in (tmp_path / "out/my_net.h").read_text()


def test_validate_and_its_exit_status(run, monkeypatch):
    assert "2 passed, 0 failed" in run("validate", "--dtype", "int8")

    def fail(*_):
        raise tvmops.CheckError("output[0] is wrong")

    monkeypatch.setattr(ImageCase, "check", fail)
    assert "output[0] is wrong" in run("validate", "--layers", "block 1/[b]deep", status=1)


def test_bench(run, tmp_path):
    pytest.importorskip("ai_edge_litert")
    pytest.importorskip("matplotlib")
    assert "Geometric means" in run(
        "bench", "--against", "xnnpack", "--time", "0.05", "--json", "b.json", "--html", "b.html"
    )
    layers = json.loads((tmp_path / "b.json").read_text())["layers"]
    assert [layer["name"] for layer in layers] == ["wide", "block 1/[b]deep"]
    assert all(layer["rivals"]["xnnpack"]["wrong_share"] == 0 and layer["roofline_share"] > 0 for layer in layers)
    assert "Roofline</h2>" in (tmp_path / "b.html").read_text()


def test_show_prints_another_targets_assembly(run):
    assert "fmla" in run("show", "--layers", "wide", "--target", "cortex-a76", "--source", "asm")


def test_devices(capsys):
    assert main(["devices"]) == 0
    assert "cortex-a76" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "required: COMMAND"),
        ("tunes", "Did you mean 'tune'"),
        ("tune resnet", "Did you mean 'resnet"),
        ("tune resnet18 --budget soon", "'soon' is not a positive duration"),
        ("tune resnet18 --device qemu", "can only validate"),
        ("tune resnet18 --log .", "not a file"),
        ("show resnet18 --target cortex-a99", "unknown target"),
        ("show resnet18 --threads 0", "threads is 0"),
        ("show resnet18 --log missing.jsonl", "No such file"),
        ("show resnet18 --layers resnet18_99", "unknown layer"),
        ("show resnet18 --input-shape 1,99999,99999,3", "the limit is"),
        ("show \x1b[2J.toml", "\\x1b[2J.toml"),
        ("validate --suite weekly", "Accepted: precommit, nightly"),
        ("validate --dtype int8", "apply to a workload"),
        ("bench resnet18 --against tensorrt", "unknown rival"),
        ("bench resnet18 --json .", "a folder"),
        ("bench resnet18 --log a.jsonl --json a.jsonl", "already uses that file"),
        ("export resnet18", "required: -o"),
        ("export resnet18 -o out --name 9lives", "name is '9lives'"),
    ],
)
def test_bad_input_gets_one_message(arguments, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("tvmops: error: ") and message in line


def test_durations_and_shapes_as_people_type_them():
    assert [duration(text) for text in ("90", "45s", "3m", "2 min", "1h30m", "0.5H")] == [90, 45, 180, 120, 5400, 1800]
    assert {shape(text) for text in ("1,8,9,3", "1x8X9x3", "(1, 8, 9, 3)", "1 8 9 3")} == {(1, 8, 9, 3)}


def test_help_loads_nothing_heavy():
    run = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True)
    assert "usage: tvmops" in run.stdout
    assert not {"numpy", "rich", "tvm"} & {line.split("|")[-1].strip() for line in run.stderr.splitlines()}
