"""Models that were once computed wrongly. Each runs compiled, against its own runtime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import tvmops
from tvmops import load_model, reference
from tvmops.ops.layers import Pool

f32 = np.float32


def test_fused_constants_keep_their_order(make):
    x = make.input(3)
    model = load_model(make.save(make.Add(make.Mul(x, f32(3)), f32(6)), make.Div(make.Sub(x, f32(127.5)), f32(127.5))))
    assert len(model.nodes) == 2
    assert tvmops.build(model)(f32([0, 1, 2]))[0].tolist() == [6, 9, 12]
    np.testing.assert_allclose(tvmops.build(model)(f32([0, 127.5, 255]))[1], [-1, 0, 1], atol=1e-6)


FUSIONS = {
    "scaled skip": lambda make, x, skip: make.Add(make.Mul(x, f32(0.1)), skip),
    "gated skip": lambda make, x, skip: make.Add(make.Mul(x, make.input(1, 64, 1, 1)), skip),
    "hard swish in pieces": lambda make, x, _: make.Div(
        make.Mul(x, make.Clip(make.Add(x, f32(3)), f32(0), f32(6))), f32(6)
    ),
    "normalized pooling": lambda make, x, _: make.BatchNormalization(
        make.GlobalAveragePool(x), *make.weights(3, 64), np.abs(make.weights(64))
    ),
}


@pytest.mark.parametrize("name", FUSIONS)
def test_fused_tensors_keep_their_order(name, make, agrees):
    x, skip = (make.input(1, 64, 256, 256) for _ in range(2))
    assert " + " in agrees(load_model(make.save(FUSIONS[name](make, x, skip))))[-1]


def test_a_sum_of_three_quantized_tensors(make, agrees):
    def real(x, scale):
        return make.DequantizeLinear(x, f32(scale), np.uint8(128))

    a, b, c = (real(make.input(999, dtype="uint8"), scale) for scale in (0.1, 0.02, 0.3))
    total = real(make.QuantizeLinear(make.Add(a, b), f32(0.125), np.uint8(128)), 0.125)
    model = load_model(make.save(make.QuantizeLinear(make.Add(total, c), f32(0.5), np.uint8(128)), dtype="uint8"))
    assert agrees(model, 1) == ["add + add"]


@pytest.mark.parametrize("after_convolution", [False, True])
def test_long_fused_chains_compile(after_convolution, make, agrees):
    """Time that is exponential in the steps would never end."""
    x = make.input(1, 1, 9, 11)
    curved = clamped = make.Conv(x, make.weights(1, 1, 3, 3), pads=[1] * 4) if after_convolution else x
    for _ in range(12):
        curved, clamped = make.Tanh(curved), make.Relu(make.Add(clamped, x))
    assert len(agrees(load_model(make.save(curved, clamped)))) == 2 + after_convolution
