"""Inputs by name, other input shapes, and models that are cut at named tensors."""

import re
import subprocess

import numpy as np
import pytest
from support.tflite_models import Maker

import tvmops
from tvmops import InputError, load_model
from tvmops.bench.rivals.runtimes import OnnxRuntime
from tvmops.cli import main
from tvmops.testing.networks import random_inputs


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


CLIENT = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "net.h"
static float x[NET_INPUT0_ELEMENTS], gain[NET_INPUT1_ELEMENTS], y[NET_OUTPUT_ELEMENTS], again[NET_OUTPUT_ELEMENTS];
static const int inputs[][4] = NET_INPUT0_SHAPES, outputs[][4] = NET_OUTPUT_SHAPES;
static size_t count(const int *shape) { return (size_t)shape[0] * shape[1] * shape[2] * shape[3]; }

int main(void) {
  net *handle;
  net_context context = {0};
  void *packed = aligned_alloc(NET_ALIGNMENT, NET_PACKED_BYTES);
  context.packed = packed, context.workspace_bytes = NET_WORKSPACE_BYTES(1);
  context.workspace = aligned_alloc(NET_ALIGNMENT, context.workspace_bytes);
  if (net_create(&handle, 2) || net_pack(packed)) return 1;
  for (context.shape = 0; context.shape < NET_SHAPES; context.shape++) {
    if (!fread(x, 4 * count(inputs[context.shape]), 1, stdin) || !fread(gain, sizeof gain, 1, stdin)) return 2;
    if (net_select(handle, context.shape) || net_select(handle, -1) != NET_BAD_SHAPE) return 3;
    if (net_run(handle, x, gain, y) || net_execute(&context, x, gain, again) || memcmp(y, again, sizeof y)) return 4;
    fwrite(y, 4, count(outputs[context.shape]), stdout);
  }
  return net_select(handle, NET_SHAPES) != NET_BAD_SHAPE || net_execute(&context, x, gain, y) != NET_BAD_SHAPE;
}
"""


@pytest.mark.slow
def test_an_export_holds_several_shapes_with_one_copy_of_the_weights(make, tmp_path):
    x, gain = make.input(1, 40, "height", "width", name="image"), make.input(1, "depth", 1, 1, name="gain")
    x = make.Relu(make.Conv(x, make.weights(96, 40, 3, 3), make.weights(96), pads=[1] * 4))
    path = make.save(make.Mul(make.ConvTranspose(x, make.weights(96, 24, 2, 2), strides=[2, 2]), gain))
    shapes = [(1, 40, 8, 9), (1, 40, 8, 40), (1, 40, 12, 17)]
    command = ["export", str(path), "-o", str(tmp_path), "--input-shape", "gain=1,24,1,1", "--name"]
    options = [f"--input-shape=image={','.join(map(str, shape))}" for shape in shapes]
    assert main([*command, "net", *options]) == main([*command, "single", options[1]]) == 0
    sizes = (re.search(r"PACKED_BYTES (\d+)", (tmp_path / f"{name}.h").read_text())[1] for name in ("net", "single"))
    all_shapes, one_shape = map(int, sizes)
    assert all_shapes <= one_shape

    (tmp_path / "client.c").write_text(CLIENT)
    subprocess.run(["cc", "-Wall", "-Werror", "client.c", "libnet.a", "-pthread"], cwd=tmp_path, check=True)
    inputs = [random_inputs(load_model(path, input_shape={"image": shape, "gain": (1, 24, 1, 1)})) for shape in shapes]
    given = b"".join(bytes(x) for own in inputs for x in own)
    found = np.frombuffer(subprocess.run(tmp_path / "a.out", input=given, capture_output=True, check=True).stdout, "f4")
    wanted = np.concatenate([OnnxRuntime(path, 1, own, []).results().outputs[0].ravel() for own in inputs])
    np.testing.assert_allclose(found, wanted, atol=1e-4 * np.abs(wanted).max())


def test_other_commands_take_several_shapes_in_turn(two_inputs, capsys, tmp_path):
    shapes = [f"--input-shape={shape}" for shape in ("image=1,4,8,9", "gain=1,6,1,1", "image=1,4,5,5")]
    assert main(["validate", str(two_inputs), *shapes]) == 0
    assert capsys.readouterr().out.count("The model agrees") == 2
    assert main(["bench", str(two_inputs), *shapes]) == 2
    with pytest.raises(InputError, match="a list of shapes"):
        tvmops.export(load_model(two_inputs, input_shape=SHAPES), tmp_path, other_shapes=(1, 4, 5, 5))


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
