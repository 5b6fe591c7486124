"""Camera frames as a model's input."""

import json

import numpy as np
import pytest
from support.tflite_models import Maker

import tvmops
from tvmops import Frames, InputError, load_model
from tvmops.bench.rivals.runtimes import LiteRt, OnnxRuntime
from tvmops.cli import main

MEAN, STD = np.float32([123.7, 116.3, 103.5]), np.float32([58.4, 57.1, 57.4])


def frames_for(model, height=None):
    batch, own, width, channels = model.inputs[0].shape
    return np.random.default_rng(0).integers(0, 256, (batch, height or own, width, channels), "uint8")


@pytest.mark.parametrize("order", ["rgb", "bgr"])
def test_a_float_model_gives_what_it_does_for_normalized_input(make, order):
    path = make.classifier(14)
    model = load_model(path, frames=Frames(order, MEAN, STD))
    x = frames_for(model)
    assert x.shape == (1, 14, 14, 3) and len(model.nodes) == len(load_model(path).nodes)
    rgb = ((x if order == "rgb" else x[..., ::-1]) - MEAN) / STD
    normalized = np.ascontiguousarray(rgb.transpose(0, 3, 1, 2))
    y = tvmops.build(model)(x)
    np.testing.assert_array_equal(y, tvmops.build(load_model(path))(normalized))
    np.testing.assert_allclose(y, *OnnxRuntime(path, 1, [normalized], []).results().outputs, atol=1e-5)


def test_other_shapes_are_those_of_frames(make):
    path = make.save(make.Conv(make.input(1, 1, "height", 9), make.weights(4, 1, 3, 3)))
    model = load_model(path, input_shape=(1, 6, 9, 1), frames=Frames(std=255))
    x = frames_for(model, height=11)
    expected = OnnxRuntime(path, 1, [x.transpose(0, 3, 1, 2) / np.float32(255)], []).results().outputs[0]
    np.testing.assert_allclose(tvmops.build(model)(x), expected, atol=1e-5)


def test_a_quantized_model_gets_its_own_integers(tmp_path):
    maker = Maker(tmp_path, "int8")
    plain = maker.load(maker.logits())
    model, (_, scale, zero_point) = load_model(plain.path, frames=Frames("bgr", MEAN, STD)), plain.inputs[0].number
    x = frames_for(model)
    steps = (x[..., ::-1] - MEAN) / STD / np.float32(scale)
    integers = np.clip(np.trunc(steps + np.copysign(0.5, steps)) + zero_point, -128, 127).astype("int8")
    np.testing.assert_array_equal(tvmops.build(model)(x), *LiteRt(plain.path, 1, [integers], []).results().outputs)


@pytest.mark.slow
def test_the_commands_take_frames(make, tmp_path):
    options = [str(make.classifier()), "--frames", "BGR", "--mean", "123.7,116.3,103.5", "--std", "58"]
    report = tmp_path / "report.json"
    assert main(["validate", *options, "--json", str(report)]) == 0
    outputs = [check for check in json.loads(report.read_text())["checks"] if check["name"].startswith("output")]
    assert [(check["passed"], check["allowed"]) for check in outputs] == [(True, 1e-4)]
    assert main(["bench", *options, "--against", "onnxruntime", "--time", "0.01", "--json", str(report)]) == 0
    assert json.loads(report.read_text())["runtimes"][1]["difference"] < 1e-4
    assert main(["export", *options, "-o", str(tmp_path), "--name", "net"]) == 0
    assert "const uint8_t *input" in (tmp_path / "net.h").read_text()
    assert main(["show", options[0], "--mean", "1"]) == main(["show", *options, "--layers", "layer_1"]) == 2


def test_bad_frames(make):
    for fields, message in ({"order": "yuv"}, "order"), ({"std": 0}, "std"), ({"mean": [1, 2]}, "mean"):
        with pytest.raises(InputError, match=message):
            Frames(**fields)
    with pytest.raises(InputError, match=r"\(batch, height, width, 3\)"):
        load_model(make.classifier(), input_shape=(1, 3, 12, 12), frames=Frames())
    make.nodes, make.inputs = [], []
    with pytest.raises(InputError, match="1 or 3 channels"):
        load_model(make.save(make.Relu(make.input(1, 8, 8, 8))), frames=Frames())
