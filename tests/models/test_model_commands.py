"""No command reports success, or a speed, for a model that is wrong or that cannot be built."""

import json

import numpy as np
import pytest

import tvmops
from tvmops import CheckError, CheckWarning, schedules
from tvmops.cli import main
from tvmops.graph import passes
from tvmops.records import Log, Record
from tvmops.targets import get_target, host_model

f32 = np.float32
FOREIGN = "cortex-a76" if get_target().arch == "x86_64" else "haswell"


@pytest.fixture
def scaled(make):
    return str(make.save(make.Tanh(make.Mul(make.Add(make.input(1, 30), f32(0.3), name="culprit"), f32(2)))))


def test_an_export_says_where_it_was_checked(scaled, tmp_path, capsys):
    assert main(["export", scaled, "-o", str(tmp_path / "here")]) == 0
    assert f"checked on {host_model()}" in capsys.readouterr().out
    assert main(["export", scaled, "-o", str(tmp_path / "there"), "--target", FOREIGN]) == 0
    assert f"checked on qemu ({FOREIGN})" in capsys.readouterr().out


@pytest.mark.parametrize("target", ["native", FOREIGN])
def test_a_wrong_export_writes_nothing(target, scaled, swapped_operands, tmp_path, capsys):
    command = ["export", scaled, "-o", str(folder := tmp_path / "dist"), "--target", target]
    assert main(command) == 1
    assert "compiled layer 'culprit' to 'Tanh2' (add + multiply) differs" in capsys.readouterr().err
    assert not any(folder.iterdir())
    assert main([*command, "--no-check"]) == 0


def test_a_wrong_pass_is_found_too(make, monkeypatch, tmp_path):
    monkeypatch.setattr(passes.folding, "_gated", lambda gate: "swish")
    x = make.input(1, 30)
    with pytest.raises(CheckError, match="nothing was written"):
        tvmops.export(tvmops.load_model(make.save(make.Mul(x, make.Tanh(x)))), tmp_path)


def test_a_wrong_arena_is_found_too(make, monkeypatch, tmp_path):
    monkeypatch.setattr("tvmops.library.plan.lay_out", lambda lives: (dict.fromkeys(lives, 0), 1 << 20))
    x = make.input(32, 2)  # too narrow to be joined in place
    model = tvmops.load_model(make.save(make.Concat(make.Abs(x), make.Tanh(x), axis=1)))
    with pytest.raises(CheckError, match="concatenate"):
        tvmops.export(model, tmp_path)


def test_a_wrong_single_operator_is_not_exported(monkeypatch, tmp_path):
    monkeypatch.setattr("tvmops.schedules.tile.arithmetic.activate", lambda _, total: total)
    with pytest.raises(CheckError, match="nothing was written"):
        tvmops.export(tvmops.Conv2d((1, 5, 5, 4), out_channels=4, kernel=1, activation="relu"), tmp_path)
    assert not any(tmp_path.iterdir())


def test_magnified_rounding_is_no_failure(make, tmp_path):
    """The sums are in the thousands, and few of them fall where the sigmoid is not flat."""
    x = make.Conv(make.input(1, 32, 40, 40), 3000 * make.weights(32, 32, 3, 3))
    tvmops.export(tvmops.load_model(make.save(make.Sigmoid(x))), tmp_path)


def test_an_export_that_cannot_run_says_so(scaled, monkeypatch, tmp_path):
    monkeypatch.setitem(tvmops.runtime.devices.local._EMULATORS, get_target(FOREIGN).arch, "no-qemu")
    with pytest.warns(CheckWarning, match=f"{FOREIGN} was not checked: found no no-qemu"):
        assert len(tvmops.export(tvmops.load_model(scaled), tmp_path, target=FOREIGN)) == 3


@pytest.mark.parametrize("command", ["validate", "bench"])
def test_a_wrong_fusion_is_named_and_not_timed(command, scaled, swapped_operands, capsys):
    assert main([command, scaled]) == 1
    out = capsys.readouterr().out
    assert "First, compiled layer 'culprit'" in out and "×" not in out


def test_validate_fails_a_model_that_export_refuses(make, capsys):
    assert (
        main(["validate", str(make.save(make.Det(make.Conv(make.input(1, 2, 5, 5), make.weights(2, 2, 1, 1)))))]) == 1
    )
    assert "not supported: node 'Det1' (Det)" in capsys.readouterr().out


@pytest.mark.parametrize("options", [["--dtype", "int8"], ["--layout", "NCHW"], ["mobilenet_v2"]])
def test_export_never_drops_a_models_weights_unasked(options, make, tmp_path, capsys):
    assert main(["export", str(make.classifier()), *options, "-o", str(tmp_path / "dist")]) == 2
    assert ("quantize_static" in capsys.readouterr().err) == (len(options) == 2)
    assert not (tmp_path / "dist").exists()


def test_validate_pins_a_model_to_its_cpus(scaled, capsys):
    assert main(["validate", scaled, "--cpus", "999"]) == 2
    assert "does not offer" in capsys.readouterr().err


@pytest.mark.slow
def test_tuning_that_reaches_no_layer_fails(make, tmp_path, capsys):
    assert main(["tune", str(make.classifier()), "--budget", "0.01", "--log", str(tmp_path / "log")]) == 1
    assert "Nothing was tuned" in capsys.readouterr().out


def test_an_export_for_a_board_takes_the_boards_thread_count(make, tmp_path, capsys):
    path = make.save(make.Conv(make.input(1, 16, 20, 20), make.weights(16, 16, 1, 1)))
    op, log = tvmops.load_model(path).layers[0].op.tuning_form(), Log(tmp_path / "board.jsonl")
    config = tvmops.configs(op, FOREIGN)[-1]
    log.append(Record("winner", op, FOREIGN, 61, "Board", config, schedules.version(config.algorithm), 1, 2))
    options = [str(path), "--target", FOREIGN, "--log", str(log.path)]
    assert main(["export", *options, "-o", str(tmp_path)]) == 0
    assert f"{FOREIGN}, threads=61: 1 of 1 layers tuned" in capsys.readouterr().out
    assert main(["show", *options]) == 0
    assert str(config) in capsys.readouterr().out


@pytest.mark.slow
def test_bench_goes_on_where_onnx_runtimes_own_sums_wrap(make, capsys):
    x, weights = make.input(1, 8, 5, 5, dtype="uint8"), np.full((2, 8, 1, 1), 127, "int8")
    sides = x, f32(0.5), np.uint8(0), weights, f32([1e-2, 1e-9]), np.int8([0, 0])
    path = make.save(make.QLinearConv(*sides, f32(0.1), np.uint8(3), np.int32([5, 2**31 - 9])), dtype="uint8")
    assert main(["bench", str(path), "--time", "0.01", "--against", "onnxruntime"]) == 0
    assert "can saturate or wrap, layer 'QLinearConv0'" in capsys.readouterr().out


@pytest.mark.slow
def test_a_profile_lists_every_node(make, tmp_path, capsys):
    path, report = make.classifier(), tmp_path / "profile.json"
    assert main(["bench", str(path), "--profile", "--time", "0.05s", "--json", str(report)]) == 0
    nodes = json.loads(report.read_text())["nodes"]
    assert [node["name"] for node in nodes] == [node.name for node in tvmops.load_model(path).nodes]
    assert all(node["seconds"] > 0 and node["roofline_share"] > 0 for node in nodes)
    assert "depthwise" in capsys.readouterr().out
    assert main(["bench", "resnet18", "--profile"]) == 2


@pytest.mark.slow
def test_a_model_too_large_for_one_batch_of_tensors_has_every_layer_checked(make, monkeypatch, capsys):
    path = str(make.classifier())
    assert main(["validate", path]) == 0
    whole = capsys.readouterr().out
    monkeypatch.setattr("tvmops.testing.batches.BATCH_BYTES", 10_000)
    assert main(["validate", path]) == 0
    assert capsys.readouterr().out == whole
