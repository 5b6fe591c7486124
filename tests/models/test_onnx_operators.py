"""ONNX's operators beyond those of classifiers, in combinations that its node tests lack, against ONNX Runtime."""

import itertools

import numpy as np
import pytest

from tvmops import load_model


@pytest.mark.parametrize("groups", [1, 2])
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
    assert sum(node.weights.size for node in model.nodes if node.weights is not None) == 8 * 5 * 3 * 3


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


def test_indices_as_inputs_and_outputs(make, agrees):
    embedded = make.Gather(make.weights(50, 24), make.input(2, 7, dtype="int64"))
    best = make.ArgMax(make.MatMul(embedded, make.weights(24, 30)), axis=-1)
    model = load_model(make.save(make.Add(best, np.int64(1)), dtype="int64"))
    agrees(model, inputs=[make.rng.integers(-50, 50, (2, 7))])
