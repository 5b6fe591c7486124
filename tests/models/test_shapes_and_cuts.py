"""Inputs by name, other input shapes, and models that are cut at named tensors."""

import numpy as np
import pytest
from support.tflite_models import Maker

import tvmops
from tvmops import InputError, load_model
from tvmops.cli import main


@pytest.fixture
def two_inputs(make):
    x, y = make.input(1, 4, "height", "width", name="image"), make.input(1, "depth", 1, 1, name="gain")
    return make.save(make.Mul(make.Relu(make.Conv(x, make.weights(6, 4, 3, 3))), y))


SHAPES = {"image": (1, 4, 8, 9), "gain": (1, 6, 1, 1)}


def test_a_shape_for_each_input(two_inputs, agrees):
    agrees(load_model(two_inputs, input_shape=SHAPES))
    assert main(["validate", str(two_inputs), "--input-shape", "image=1,4,8,9", "--input-shape", "gain=1,6,1,1"]) == 0
    with pytest.raises(InputError, match=r"'gain' has the symbolic shape.*NAME=SHAPE"):
        load_model(two_inputs, input_shape=SHAPES["image"])
    with pytest.raises(InputError, match="Did you mean 'image'"):
        load_model(two_inputs, input_shape={"imagee": SHAPES["image"]})


def test_a_network_takes_names_and_other_shapes(two_inputs):
    net = tvmops.build(load_model(two_inputs, input_shape=SHAPES))
    x, gain = np.random.default_rng(0).standard_normal((1, 4, 12, 9), "float32"), np.ones(SHAPES["gain"], "float32")
    whole = net({"gain": gain, "image": x})
    np.testing.assert_allclose(net(x[:, :, :8], gain), whole[:, :, :6], atol=1e-4)
    with pytest.raises(InputError, match="must be \\['image', 'gain'\\]"):
        net({"image": x})
    with pytest.raises(InputError, match=r"'image' has shape \(1, 3, 12, 9\)"):
        net(x[:, :3], gain)
    two_inputs.unlink()
    with pytest.raises(InputError, match="has changed or gone"):
        net(x[:, :, :5], gain)


def test_a_refusal_names_the_outputs_that_cut_it_off(make, capsys, tmp_path):
    features = make.Relu(make.Conv(make.input(1, 4, 8, 8), make.weights(6, 4, 3, 3)))
    path = make.save(make.Cast(make.NonZero(features), to=1))
    with pytest.raises(InputError, match=f"--outputs {features}$"):
        tvmops.build(load_model(path))
    assert main(["validate", str(path), "--outputs", features]) == 0
    assert main(["export", str(path), "--outputs", features, "-o", str(tmp_path / "dist")]) == 0
    assert main(["show", str(path), "--outputs", "Relu9"]) == 2
    assert "Did you mean" in capsys.readouterr().err


def test_the_two_parts_of_an_onnx_model_make_the_whole(make):
    path, x = make.classifier(), np.random.default_rng(0).standard_normal((1, 3, 12, 12), "float32")
    first, second = (tvmops.build(load_model(path, **{side: ["MaxPool2"]})) for side in ("outputs", "inputs"))
    np.testing.assert_allclose(second(first(x)), tvmops.build(load_model(path))(x), atol=1e-5)
    assert main(["validate", str(path), "--inputs", "MaxPool2"]) == 0


def test_the_two_parts_of_a_tflite_model_make_the_whole(tmp_path):
    make = Maker(tmp_path, "int8")
    whole, middle = make.load(make.logits()), f"tensor{make.graph.operators[1].outputs[0]}"
    first, second = (tvmops.build(load_model(make.path, **{side: [middle]})) for side in ("outputs", "inputs"))
    x = np.random.default_rng(0).integers(-128, 128, whole.inputs[0].shape, "int8")
    np.testing.assert_array_equal(second(first(x)), tvmops.build(whole)(x))
    assert main(["validate", str(make.path), "--inputs", middle]) == 0
