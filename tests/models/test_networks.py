"""Whole networks, compiled: from Python, from C and from the command line."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tvmops
from tvmops.cli import main
from tvmops.graph.reference import run_graph
from tvmops.library.arena import Life, lay_out
from tvmops.testing.networks import NetworkTester, random_inputs

EXAMPLES = Path(__file__).parents[2] / "examples"


def two_in_two_out(make, name="a"):
    a, b = make.input(1, 1, 5, 5, name=name), make.input(1, 5)
    x = make.Conv(a, make.weights(1, 1, 3, 3), pads=[1] * 4)
    return tvmops.load_model(make.save(make.Add(x, b), make.Relu(b)))


def test_a_network_from_python(make):
    model = tvmops.load_model(make.classifier())
    net, (x,) = tvmops.build(model, threads=2), random_inputs(model)
    (expected,) = run_graph(model, [x])
    np.testing.assert_allclose(net(x), expected, atol=1e-6)
    out = np.zeros((1, 20), "float32")[:, ::2]
    assert net(np.asfortranarray(x), out=out) is out
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(net, [x] * 20):
            np.testing.assert_array_equal(result, out)
    for arguments, message in (([x[:, :2]], "has shape"), ([x.astype("float64")], "has dtype"), ([x, x], "2 inputs")):
        with pytest.raises(tvmops.InputError, match=message):
            net(*arguments)
    with pytest.raises(tvmops.InputError, match="weights applies to single operators"):
        tvmops.build(model, x)


def test_the_cache_tells_weights_apart(make):
    first = two_in_two_out(make)
    make.nodes, make.inputs = [], []
    for model in (first, two_in_two_out(make)):
        inputs = random_inputs(model)
        for found, expected in zip(tvmops.build(model)(*inputs), run_graph(model, inputs), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("algorithm", ["direct", "winograd", "sparse", "dot", "channelwise"])
def test_a_residual_is_fused_into_each_algorithm(algorithm, make, monkeypatch):
    x = make.Transpose(make.input(1, 9, 11, 19), perm=[0, 3, 1, 2])
    side, inputs = 1 if algorithm == "sparse" else 3, 1 if algorithm == "channelwise" else 19
    window = {"pads": [side // 2] * 4, "group": 19 // inputs}
    weights = make.weights(19, inputs, side, side) * (make.rng.random((19, inputs, 1, 1)) < 0.2)
    y = make.HardSwish(make.Mul(make.Add(x, make.Conv(x, weights, **window)), np.float32(3)))
    model = tvmops.load_model(make.save(make.Transpose(y, perm=[0, 2, 3, 1])))
    (node,) = model.nodes
    config = next(config for config in tvmops.configs(node.op) if config.algorithm == algorithm)
    monkeypatch.setattr("tvmops.records.choose", lambda *_: tvmops.records.lookup.Choice(config, "given"))
    NetworkTester(model).test(threads=3)


@given(st.lists(st.tuples(st.integers(0, 999), st.integers(0, 9), st.integers(0, 3)), max_size=20))
def test_buffers_that_are_alive_together_never_overlap(buffers):
    lives = {index: Life(size, first, first + length) for index, (size, first, length) in enumerate(buffers)}
    offsets, size = lay_out(lives)
    for step in range(13):
        spans = sorted(
            (offsets[i], life.size) for i, life in lives.items() if life.first <= step <= life.last and life.size
        )
        ends = [start + length for start, length in spans]
        assert all(end <= start for end, (start, _) in zip(ends, [*spans[1:], (size, 0)], strict=False))
    assert all(offset % 64 == 0 for offset in offsets.values())


def test_a_chain_needs_two_buffers():
    assert lay_out({step: Life(640, step, step + 1) for step in range(9)})[1] == 1280


CLIENT = r"""
#include <stdio.h>
#include "net.h"
static _Alignas(NET_ALIGNMENT) char packed[NET_PACKED_BYTES], workspace[NET_WORKSPACE_BYTES(1) + 1];
int main(void) {
  float a[NET_INPUT0_ELEMENTS], b[NET_INPUT1_ELEMENTS], out[2][NET_OUTPUT0_ELEMENTS + NET_OUTPUT1_ELEMENTS];
  if (!fread(a, sizeof a, 1, stdin) || !fread(b, sizeof b, 1, stdin)) return 1;
  net *handle;
  if (net_create(&handle, 2) || net_run(handle, a, b, out[0], out[0] + NET_OUTPUT0_ELEMENTS)) return 2;
  if (net_run(handle, a, b, out[1], out[1] + 1) != NET_OVERLAP) return 3;
  if (net_run(handle, a, b, out[1], b) != NET_OVERLAP) return 3;
  if (net_run(handle, a, NULL, out[1], out[0]) != NET_BAD_ARGUMENT) return 4;
  net_destroy(handle);
  net_context context = {.packed = packed, .workspace = workspace, .workspace_bytes = sizeof workspace};
  if (net_pack(packed) || net_execute(&context, a, b, out[1], out[1] + NET_OUTPUT0_ELEMENTS)) return 5;
  if (net_execute(&context, a, b, (float *)workspace, out[0]) != NET_OVERLAP) return 6;
  return !fwrite(out, sizeof out, 1, stdout);
}
"""


def test_several_tensors_from_c_whatever_their_names(make, tmp_path):
    model = two_in_two_out(make, name='*/ #error "x" ??/\n\\ $name')
    tvmops.export(model, tmp_path, name="net")
    (tmp_path / "client.c").write_text(CLIENT)
    subprocess.run(["cc", "-Wall", "-Werror", "client.c", "libnet.a", "-pthread"], cwd=tmp_path, check=True)
    inputs = random_inputs(model)
    done = subprocess.run(tmp_path / "a.out", input=b"".join(map(bytes, inputs)), capture_output=True, check=True)
    expected = np.concatenate([y.ravel() for y in run_graph(model, inputs)] * 2)
    np.testing.assert_allclose(np.frombuffer(done.stdout, "float32"), expected, atol=1e-5)


def test_the_example_classifies_from_c(tmp_path):
    subprocess.run([sys.executable, EXAMPLES / "make_model.py", tmp_path / "stripes.onnx"], check=True)
    assert main(["export", str(tmp_path / "stripes.onnx"), "-o", str(tmp_path)]) == 0
    subprocess.run(["cc", EXAMPLES / "network.c", "-I.", "libstripes.a", "-pthread"], cwd=tmp_path, check=True)
    subprocess.run(tmp_path / "a.out", check=True)


@pytest.mark.parametrize(
    ("form", "dtype"),
    [
        ("QDQ", "QInt8"),
        pytest.param("QOperator", "QUInt8", marks=pytest.mark.slow),
        pytest.param("QDQ", "QUInt8", marks=pytest.mark.slow),
    ],
)
def test_onnx_runtimes_int8_forms_agree_layer_by_layer(form, dtype, make, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    from onnxruntime import quantization

    class Calibration(quantization.CalibrationDataReader):
        def get_next(self):
            return {"input0": images.pop()} if images else None

    images, path = [make.rng.standard_normal((1, 3, 12, 12), "float32")], tmp_path / "int8.onnx"
    settings = {"quant_format": quantization.QuantFormat[form], "activation_type": quantization.QuantType[dtype]}
    quantization.quantize_static(
        make.classifier(), path, Calibration(), per_channel=True, reduce_range=True, **settings
    )
    assert not any(layer.op.is_float for layer in tvmops.load_workload(path))
    assert main(["validate", str(path)]) == 0, capsys.readouterr()


def test_validate_names_the_first_layer_that_differs(make, monkeypatch, capsys):
    path = make.save(make.Abs(make.Elu(make.LeakyRelu(make.Tanh(make.input(1, 30)), name="culprit"))))
    monkeypatch.setitem(sys.modules["tvmops.frontends.onnx.nodes"]._ACTIVATIONS["LeakyRelu"][1], "alpha", 0.02)
    assert main(["validate", str(path)]) == 1
    assert "First, layer 'culprit' (leaky_relu) differs" in capsys.readouterr().out


def test_validate_takes_a_stack_of_inputs(make, tmp_path, capsys):
    command = ["validate", str(make.save(make.Tanh(make.input(1, 30)))), "--input", str(tmp_path / "x.npy")]
    np.save(tmp_path / "x.npy", make.weights(2, 1, 30))
    assert main(command) == 0
    assert "Input 2:" in capsys.readouterr().out
    np.save(tmp_path / "x.npy", make.weights(2, 30))
    assert main(command) == 2


def test_show_lists_layers_costs_and_what_is_unsupported(make, capsys):
    x = make.Conv(make.LRN(make.input(1, 8, 50, 50), size=3, name="\x1b[2J[bold]"), make.weights(16, 8, 1, 1))
    assert main(["show", str(make.save(x))]) == 0
    out = capsys.readouterr().out
    assert "50×50×8 1×1 →16" in out and "0.64" in out and r"Not supported: node '\x1b[2J[bold]' (LRN)" in out


@pytest.mark.slow
def test_tune_then_bench_end_to_end(make, tmp_path):
    x = make.Conv(make.input(1, 8, 20, 20), make.weights(16, 8, 3, 3))
    path, log, report = str(make.save(x)), str(tmp_path / "log.jsonl"), tmp_path / "report.json"
    assert main(["tune", path, "--budget", "15", "--threads", "1", "--log", log]) == 0
    assert any(log in choice.source for choice in tvmops.build(tvmops.load_model(path), threads=1, log=log).configs)
    # MNN's own Winograd errs by 3e-4 on this layer. The tests of bundles run it.
    options = ["--against", "onnxruntime,openvino", "--time", "0.05", "--json", str(report)]
    assert main(["bench", path, "--threads", "1", "--log", log, *options]) == 0
    runtimes = json.loads(report.read_text())["runtimes"]
    assert [entry["name"] for entry in runtimes] == ["tvmops", "ONNX Runtime", "OpenVINO"]
    assert all(entry["difference"] < 1e-4 and entry["library_bytes"] and entry["seconds"] for entry in runtimes)
