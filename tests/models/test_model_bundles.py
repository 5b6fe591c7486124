"""A bench bundle times whichever rivals the other machine has."""

import json
import subprocess
import sys

import numpy as np
import pytest

from tvmops.cli import main


def bundled(tmp_path, *options):
    assert main(["bench", *options, "--bundle", str(tmp_path / "bench.pyz")]) == 0
    subprocess.run([sys.executable, "bench.pyz"], cwd=tmp_path, check=True)
    results = tmp_path / "bench.results.json"
    assert main(["collect", str(results)]) == 0
    return json.loads(results.read_text())


@pytest.mark.slow
def test_a_whole_model(make, tmp_path, capsys):
    weights = make.weights(8, 4, 3, 3)
    path = make.save(make.Conv(make.input(1, 4, 9, 9), weights))
    layer = f"Convolution layer 1 1 in0 out0 0=8 1=3 6={weights.size}"
    path.with_suffix(".ncnn.param").write_text(f"7767517\n2 2\nInput x 0 1 in0\n{layer}\n")
    path.with_suffix(".ncnn.bin").write_bytes(bytes(4) + weights.tobytes())
    (model,) = bundled(tmp_path, str(path))["models"]
    assert [name for name, *_ in model["contenders"]] == ["tvmops", "ONNX Runtime", "OpenVINO", "MNN", "ncnn"]
    np.testing.assert_array_less([difference for *_, difference in model["contenders"]], 1e-3)
    assert "ONNX Runtime" in capsys.readouterr().out


@pytest.mark.slow
def test_its_layers(make, tmp_path):
    path = make.save(make.Conv(make.input(1, 16, 9, 9), make.weights(8, 16, 1, 1)))
    (layer,) = bundled(tmp_path, str(path), "--per-layer")["layers"]
    assert set(layer["rivals"]) == {"xnnpack", "onnxruntime", "openvino", "ncnn", "mnn"}
    assert not any(share for share, _ in layer["errors"].values())
