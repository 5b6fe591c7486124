"""The edges of NEON's own arithmetic, under qemu."""

import numpy as np
import pytest

import tvmops
from tvmops import Conv2d, DepthwiseConv2d, InputError, Quant, reference
from tvmops.backends import source_text
from tvmops.library.loadable import build_library
from tvmops.runtime.devices import open_device
from tvmops.schedules import default_config
from tvmops.targets import get_target
from tvmops.testing import ConvolutionTester

CPUS = ["cortex-a76", "cortex-a53", "cortex-a7"]


def assert_exact(cpu, op, x, weights, bias):
    library = build_library(op, cpu, default_config(op, get_target(cpu), 1))
    with open_device("qemu", cpu) as device, device.load(library, weights, bias, 1, True) as kernel:
        found = kernel.run(x.ravel(), np.zeros(op.output.size, op.dtype))
    np.testing.assert_array_equal(found.reshape(op.output_shape), reference.compute(op, x, weights, bias))


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(
    "op", [Conv2d((1, 9, 9, 23), out_channels=16, kernel=1), DepthwiseConv2d((1, 9, 9, 16), kernel=3)], ids=str
)
def test_the_largest_products_side_by_side(cpu, op):
    """Two products of -128 and -128 do not fit int16."""
    op, rng = op.replace(dtype="int8", quant=Quant(weight_scale=2**-12, rounding="tflite")), np.random.default_rng(0)
    x, weights = (rng.choice(np.int8([-128, -128, 127]), shape) for shape in (op.input_shape, op.weight_shape))
    assert_exact(cpu, op, x, weights, np.zeros(16, "int32"))


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("rounding", ["tflite", "rndnu", "rndna"])
@pytest.mark.parametrize(("dtype", "activation"), [("int8", None), ("uint8", "relu")])
def test_ties_and_saturation_at_every_shift(cpu, rounding, dtype, activation):
    """Each channel has its own shift, and its sums step through a tie of either sign, or lie at the ends of int32."""
    shifts = np.tile(np.arange(2, 34), 6)
    ties = np.repeat([-3, -1, 1, 3, -(2**29), 2**29], 32) << (shifts - 1)
    centre = np.iinfo(dtype).min + 128
    quant = Quant(input_zero_point=centre, weight_scale=0.5**shifts, output_zero_point=centre + 9, rounding=rounding)
    op = Conv2d(
        (1, 1, 256, 1), out_channels=192, kernel=1, dtype=dtype, weight_dtype="int8", quant=quant, activation=activation
    )
    x, bias = np.arange(256, dtype="uint8").view(dtype), ties.clip(200 - 2**31, 2**31 - 200).astype("int32")
    assert_exact(cpu, op, x.reshape(op.input_shape), np.ones(op.weight_shape, "int8"), bias)


HALF = {"dtype": "float16", "accumulate": "float16"}


def test_a_long_float16_sum_is_widened():
    """In float16, 2048 + 1 is 2048."""
    op = Conv2d((1, 3, 5, 3001), out_channels=16, kernel=1, **HALF)
    assert_exact("cortex-a76", op, np.ones(op.input_shape, "float16"), np.ones(op.weight_shape, "float16"), None)
    target = get_target("cortex-a76")
    assert ".8h, v" in source_text(op, target, default_config(op, target, 1), "asm")


@pytest.mark.parametrize("cpu", ["cortex-a76", "cortex-a53"])
def test_float16_sums_meet_their_bound_and_run_anywhere(cpu):
    for op in (
        Conv2d((1, 9, 11, 50), out_channels=20, kernel=3, stride=2, dilation=2, activation="relu6", **HALF),
        DepthwiseConv2d((1, 9, 11, 20), kernel=5, padding="same", activation="swish", **HALF),
    ):
        ConvolutionTester(op).test(cpu, "qemu")


def test_float16_sums_need_float16_tensors():
    with pytest.raises(InputError, match="'float16' with accumulate='float16'"):
        tvmops.Conv2d((1, 4, 4, 4), out_channels=4, kernel=1, accumulate="float16")
