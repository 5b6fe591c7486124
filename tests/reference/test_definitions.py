"""The fast reference against the definitions, one element at a time."""

import itertools
import math
import tracemalloc

import numpy as np
import pytest

from tvmops import Activation, Conv2d, DepthwiseConv2d, FixedPoint, GlobalAvgPool, Im2Col, InputError, Quant, reference
from tvmops.ops.functions import UNARY
from tvmops.reference import windows
from tvmops.testing import fills, random_operator
from tvmops.testing.image_case import ImageCase


def under_tap(op, axis, output, tap):
    if op.kind != "transposed":
        return output * op.stride[axis] + tap * op.dilation[axis] - op.pads[axis]
    position, rest = divmod(output + op.spreads[axis].before - tap * op.dilation[axis], op.stride[axis])
    return -1 if rest else position


def window(op, x, n, y, x_position, group):
    """(channel, ky, kx, value) in that order, with None for a tap in the padding."""
    for channel, ky, kx in itertools.product(range(op.group_inputs), *map(range, op.kernel)):
        row, column = under_tap(op, 0, y, ky), under_tap(op, 1, x_position, kx)
        inside = 0 <= row < op.input.height and 0 <= column < op.input.width
        index = op.input.in_layout_order(n, row, column, group * op.group_inputs + channel)
        yield channel, ky, kx, x[index].item() if inside else None


def convolution_sum(op, x, weights, bias, n, y, x_position, output):
    total = 0
    for channel, ky, kx, value in window(op, x, n, y, x_position, output // op.group_outputs):
        if value is None:
            continue
        position = {"O": output, "H": ky, "W": kx, "I": channel}
        if op.weight_axes == "IOHW":
            position |= {"I": output // op.group_outputs * op.group_inputs + channel, "O": output % op.group_outputs}
        weight = weights[tuple(position[axis] for axis in ("HWO" if weights.ndim == 3 else op.weight_axes))].item()
        if isinstance(op.quant, FixedPoint):
            limit, bits = 2 ** (15 if op.dtype == "int8" else 31), op.quant.fractional_bits
            total = min(max(total + ((value * weight + 2 ** (bits - 1)) >> bits), -limit), limit - 1)
        elif op.quant:
            total += (value - op.quant.input_zero_point) * (weight - op.quant.weight_zero_point)
        else:
            total += value * weight
    return total + bias[output].item()


@pytest.mark.parametrize("seed", range(300))
def test_random_operators(seed, monkeypatch):
    monkeypatch.setattr(windows, "BAND_ELEMENTS", 2000)
    rng = np.random.default_rng(seed)
    op = random_operator(rng)
    case = ImageCase(op, seed, None if op.is_float else fills.full_range(op))
    x = op.input.view(case.input)
    is_im2col = isinstance(op, Im2Col)
    output = reference.compute(op, x, case.weights, case.bias)
    sums = output if is_im2col else reference.accumulate(op, x, case.weights, case.bias)
    assert (output.shape, output.dtype) == (op.output_shape, op.dtype)
    for n, y, x_position, channel in [np.subtract(op.output[:4], 1), *rng.integers(op.output[:4], size=(8, 4))]:
        actual = sums[op.output.in_layout_order(n, y, x_position, channel)].item()
        if is_im2col:
            taps = list(window(op, x, n, *divmod(x_position, op.sweeps[1].outputs), y))
            taps = sorted(taps, key=lambda tap: tap[1:3]) if op.layout == "NHWC" else taps
            padding = op.quant.input_zero_point if isinstance(op.quant, Quant) else 0
            row = [padding if value is None else value for *_, value in taps]
            assert output[n, y, x_position, : len(row)].tolist() == row
        elif isinstance(op, GlobalAvgPool):
            values = windows.channels_last(x, op.layout)[n, :, :, channel].ravel().tolist()
            expected = sum(value - op.quant.input_zero_point for value in values) if op.quant else np.mean(values)
            assert actual == (expected if op.quant else pytest.approx(expected, rel=1e-7))
        else:
            expected = convolution_sum(op, x, case.weights, case.bias, n, y, x_position, channel)
            assert actual == (expected if op.quant else pytest.approx(expected, rel=1e-7))


@pytest.mark.parametrize(
    ("fields", "one"),
    [
        ({"dtype": "float16"}, 1),
        ({"dtype": "uint8", "quant": Quant(input_scale=0.5, input_zero_point=10)}, 1),
        ({"dtype": "int16", "quant": FixedPoint(9)}, 512),
        ({"dtype": "int8", "quant": FixedPoint(7)}, 127),
    ],
)
def test_im2col_ends_every_row_with_a_one(fields, one):
    op = Im2Col((2, 4, 4, 6), kernel=3, groups=2, has_bias=True, **fields)
    assert (reference.compute(op, np.zeros(op.input_shape, op.dtype))[..., -1] == one).all()


@pytest.mark.parametrize(
    ("activation", "at_minus_one", "at_two"),
    [
        (Activation("relu"), 0, 2),
        (Activation("relu6"), 0, 2),
        (Activation("bounded_relu", a=1.5), 0, 1.5),
        (Activation("lu_bounded_relu", a=6, b=0.5), 0.5, 2),
        (Activation("linear", a=3, b=1), -2, 7),
        (Activation("leaky_relu", a=0.1), -0.1, 2),
        (Activation("soft_relu"), 0.3132617, 2.1269280),
        (Activation("elu", a=2), -1.2642411, 2),
        (Activation("logistic"), 0.2689414, 0.8807971),
        (Activation("tanh", a=2, b=0.5), -0.9242343, 1.5231883),
        (Activation("abs"), 1, 2),
        (Activation("square"), 1, 4),
        (Activation("sqrt"), math.nan, 1.4142136),
        (Activation("hard_swish"), -1 / 3, 5 / 3),
        (Activation("hard_sigmoid"), 1 / 3, 5 / 6),
        (Activation("swish", a=2), -0.1192029, 1.9640276),
        (Activation("gelu"), -0.1586553, 1.9544997),
        (Activation("gelu_tanh"), -0.1588080, 1.9545977),
    ],
    ids=str,
)
def test_activation_values(activation, at_minus_one, at_two):
    np.testing.assert_allclose(reference.activate(activation, np.array([-1, 2])), [at_minus_one, at_two], rtol=1e-6)


@pytest.mark.parametrize("name", UNARY)
def test_nan_passes_through(name):
    assert np.isnan(reference.activate(Activation(name), np.array([np.nan]))).all()


def test_a_1080p_map_takes_little_more_memory_than_its_output():
    op = DepthwiseConv2d((1, 1080, 1920, 8), kernel=3, padding="same", dtype="int8")
    x, weights = np.ones(op.input_shape, "int8"), np.ones(op.weight_shape, "int8")
    tracemalloc.start()
    try:
        output = reference.compute(op, x, weights)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (output[0, 1:-1, 1:-1] == 9).all()
    assert peak < 2 * output.nbytes


def test_wrong_arrays_are_named():
    op = Conv2d((1, 4, 4, 2), out_channels=3, kernel=1)
    x, weights = np.zeros(op.input_shape, "float32"), np.zeros(op.weight_shape, "float32")
    for name, arrays in {"x": [x[0], weights], "weights": [x], "bias": [x, weights, np.zeros(3)]}.items():
        with pytest.raises(InputError, match=f"^{name} is"):
            reference.compute(op, *arrays)
