"""ONNX's operators beyond those of classifiers, in combinations that its node tests lack, against ONNX Runtime."""

import itertools
import math

import numpy as np
import pytest
from support.marks import mostly_slow

import tvmops
from tvmops import load_model
from tvmops.library.compiler import compile_plans, model_request
from tvmops.schedules.phases.parts import parts_of
from tvmops.targets import get_target


@pytest.mark.parametrize("groups", mostly_slow([1, 2], fast=[2]))
def test_transposed_convolutions(make, agrees, groups):
    x, outputs = make.input(2, 4, 5, 6), []
    for kernel, stride, dilation in itertools.product([(1, 2), (4, 3)], [(2, 2), (3, 1)], [(1, 1), (2, 3)]):
        settings = {"strides": stride, "dilations": dilation, "pads": [1, 0, 0, 2], "output_padding": [1, 0]}
        outputs.append(
            make.ConvTranspose(x, make.weights(4, 3, *kernel), make.weights(3 * groups), group=groups, **settings)
        )
    outputs.append(make.ConvTranspose(make.Reshape(x, [2, 4, 30]), make.weights(4, 3, 4), strides=[2], group=groups))
    agrees(load_model(make.save(*outputs)))


def test_a_transposed_convolution_multiplies_no_zeros(make):
    model = load_model(make.save(make.ConvTranspose(make.input(1, 8, 6, 6), make.weights(8, 5, 3, 3), strides=[2, 2])))
    (layer,) = model.layers
    assert sum(math.prod(part.op.weight_shape) for part in parts_of(layer.op)) == 8 * 5 * 3 * 3
    assert tvmops.configs(layer.op)[0].algorithm != "generic"


@pytest.mark.parametrize("channels", [1, 3, 12, 16, 21])
def test_a_transposed_convolution_takes_epilogues_and_writes_in_place(make, agrees, channels):
    x, skip = make.input(1, 8, 5, 7), make.input(1, channels, 10, 14)
    doubled = [make.ConvTranspose(x, make.weights(8, channels, 2, 2), strides=[2, 2]) for _ in range(3)]
    parts = make.PRelu(doubled[0], make.weights(channels, 1, 1)), make.Add(doubled[1], skip), doubled[2]
    outputs = [
        make.Conv(y, make.weights(4, channels * n, 3, 3))
        for y, n in ((parts[0], 1), (make.Concat(*parts[1:], axis=1), 2))
    ]
    kinds = agrees(load_model(make.save(*outputs)))
    assert {"transposed + prelu", "transposed + add"} <= set(kinds)


def test_a_normalization_in_pieces_is_one_node(make, agrees):
    x = make.input(2, 9, 40)
    centred = make.Sub(x, make.ReduceMean(x, [-1]))
    spread = make.Sqrt(make.Add(make.ReduceMean(make.Pow(centred, np.float32(2)), [-1]), np.float32(1e-5)))
    y = make.Add(make.Mul(make.Div(centred, spread), make.weights(40)), make.weights(40))
    assert agrees(load_model(make.save(y))) == ["normalize + multiply + add"]


@pytest.mark.parametrize("equation", ["bhqd,bhkd->bhqk", "abcd,abed", "...i,...j->j...", "bhqd,bhkd->"])
def test_einsum(make, agrees, equation):
    x = make.input(2, 3, 5, 7)
    agrees(load_model(make.save(make.Einsum(x, make.Relu(x), equation=equation))))


@pytest.mark.parametrize(
    ("kind", "gates", "settings"), [("LSTM", 4, {}), ("GRU", 3, {}), ("GRU", 3, {"linear_before_reset": 1})]
)
def test_recurrent_layers_in_both_directions(make, agrees, kind, gates, settings):
    parameters = make.weights(2, 6 * gates, 5), make.weights(2, 6 * gates, 6), make.weights(2, 12 * gates)
    inputs = make.input(4, 3, 5), *parameters, "", make.input(2, 3, 6)
    agrees(load_model(make.save(getattr(make, kind)(*inputs, hidden_size=6, direction="bidirectional", **settings))))


def test_dynamic_quantization(make, agrees):
    codes = make.DynamicQuantizeLinear(make.input(5, 24))
    make.nodes[-1].output.extend(["scale", "zero"])
    sums = make.MatMulInteger(codes, make.rng.integers(-60, 60, (24, 17), "int8"), "zero", np.int8(0))
    agrees(load_model(make.save(make.Mul(make.Cast(sums, to=1), "scale"))))


@pytest.mark.parametrize("groups", [1, 2, 200])
def test_integer_convolutions_are_exact_past_2_to_the_24(make, agrees, groups):
    x, weights = (
        make.input(1, 200, 6, 7, dtype="uint8"),
        make.rng.integers(200, 256, (200, 200 // groups, 3, 3), "uint8"),
    )
    y = make.ConvInteger(x, weights, np.uint8(3), np.uint8(1), group=groups, pads=[1, 0, 1, 2])
    agrees(load_model(make.save(y, dtype="int32")), 0, [make.rng.integers(150, 256, (1, 200, 6, 7), "uint8")])


def test_a_model_from_the_dynamic_quantizer(make, agrees, tmp_path):
    from onnxruntime.quantization import QuantType, quantize_dynamic

    y = make.Relu(make.Conv(make.input(1, 3, 9, 9), make.weights(8, 3, 3, 3), make.weights(8)))
    path = make.save(make.MatMul(make.Flatten(y), make.weights(392, 10)))
    quantize_dynamic(path, tmp_path / "dynamic.onnx", weight_type=QuantType.QUInt8, reduce_range=True)
    model = load_model(tmp_path / "dynamic.onnx")
    assert {"ConvInteger", "MatMulInteger"} <= model.kinds
    assert len(model.layers) >= 2
    agrees(model)


def test_the_steps_of_a_recurrent_layer_share_their_packed_weights(make):
    def packed_bytes(steps):
        path = make.save(
            make.LSTM(make.input(steps, 1, 8), make.weights(1, 256, 8), make.weights(1, 256, 64), hidden_size=64)
        )
        model = load_model(path, outputs=[make.nodes[-1].name])
        return compile_plans([model_request(model, get_target(), 1, None, None)])[0].packed_bytes

    assert packed_bytes(12) < 1.1 * packed_bytes(2)


def test_indices_as_inputs_and_outputs(make, agrees):
    embedded = make.Gather(make.weights(50, 24), make.input(2, 7, dtype="int64"))
    best = make.ArgMax(make.MatMul(embedded, make.weights(24, 30)), axis=-1)
    model = load_model(make.save(make.Add(best, np.int64(1)), dtype="int64"))
    agrees(model, inputs=[make.rng.integers(-50, 50, (2, 7))])
