import math
from fractions import Fraction

import numpy as np
import pytest

from tvmops import Conv2d, FixedPoint, GlobalAvgPool, Quant, reference
from tvmops.ops.quantization import ROUNDINGS
from tvmops.reference.quantization import output_range, rescale, scale_ratios
from tvmops.testing import random_operator

HALF = Fraction(1, 2)


def away(value):
    return math.floor(value + HALF) if value >= 0 else -math.floor(HALF - value)


def by_definition(total, ratio, rounding):
    if rounding == "fp32":
        with np.errstate(over="ignore"):
            return round(float(np.clip(np.float32(total) * np.float32(ratio), -1e6, 1e6)))
    if rounding in ("rndnu", "rndna"):
        exact = total * Fraction(ratio)
        return away(exact) if rounding == "rndna" else math.floor(exact + HALF)
    fraction, exponent = math.frexp(ratio)
    multiplier = away(Fraction(fraction) * 2**31)
    if multiplier == 2**31:
        multiplier, exponent = 2**30, exponent + 1
    return away(Fraction((total * 2 ** max(exponent, 0) * multiplier + 2**30) >> 31, 2 ** max(-exponent, 0)))


def requantized(sums, **quant):
    op = Conv2d((1, 1, len(sums), 1), out_channels=1, kernel=1, dtype="int8", quant=Quant(**quant))
    return reference.finish(op, np.reshape(sums, op.output_shape)).ravel().tolist()


def test_the_table_of_ties(rounding_table):
    sums, expected = rounding_table
    for rounding in ROUNDINGS:
        # An odd zero point shows that it is added after rounding.
        outputs = requantized(sums, input_scale=0.25, output_zero_point=3, rounding=rounding)
        assert [value - 3 for value in outputs] == expected[rounding]


@pytest.mark.parametrize("largest", [2**31 - 1, 2**39])
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_every_ratio_agrees_with_unbounded_integers(rounding, largest):
    rng = np.random.default_rng(0)
    ratios = [*2.0 ** np.arange(-45, 14), *2 ** rng.uniform(-45, 14, 100), 1 - 2**-40, 0.25 - 2**-40, 1e-45, 3e38]
    for ratio in np.array(ratios, Quant(rounding=rounding).scale_dtype):
        near_ties = np.clip((rng.integers(-300, 300, 20) + 0.5) / float(ratio), -largest, largest).astype("int64")
        sums = np.clip([0, 1, -1, largest, -largest, *near_ties, *near_ties + 1, *near_ties - 1], -largest, largest)
        expected = [min(max(by_definition(total, float(ratio), rounding), -999), 999) for total in sums.tolist()]
        assert rescale(sums, np.array([ratio]), rounding).clip(-999, 999).tolist() == expected, ratio


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_results_are_within_xnnpacks_distance_of_the_real_value(rounding):
    sums, ratio = np.arange(-30_000, 30_000), np.float32([0.00417])
    limit = 0.9 if rounding in ("gemmlowp", "tflite") else 0.5 + 1e-5
    assert np.abs(rescale(sums, ratio, rounding) - sums * float(ratio[0])).max() <= limit


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_a_ratio_that_underflows_gives_the_zero_point(rounding):
    scales = {"input_scale": 1e-30, "weight_scale": 1e-30}
    assert requantized([1 - 2**31, 2**31 - 1], **scales, output_zero_point=5, rounding=rounding) == [5, 5]


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_a_pooled_sum_may_pass_int32(rounding):
    op = GlobalAvgPool((1, 3000, 3000, 1), dtype="uint8", quant=Quant(output_scale=2.5, rounding=rounding))
    assert reference.compute(op, np.full(op.input_shape, 255, "uint8")).item() == 102


def test_a_clamp_rounds_ties_away_and_meets_qmin_and_qmax():
    quant = Quant(output_scale=0.5, output_zero_point=10)
    op = GlobalAvgPool((1, 1, 1, 1), dtype="int8", quant=quant, activation=(-1.25, 1.25))
    assert output_range(op) == (7, 13)
    assert output_range(op.replace(quant=quant.replace(qmin=9, qmax=100))) == (9, 13)
    assert output_range(op.replace(activation=(-1e300, 1e300))) == (-128, 127)


def test_operators_derive_the_same_ratios_and_bounds():
    rng = np.random.default_rng(1)
    for op in (random_operator(rng) for _ in range(500)):
        if op.quant and op.kind != "im2col":
            assert op.integer_bounds == output_range(op), op
        if isinstance(op.quant, Quant) and op.kind not in ("im2col", "pooling"):
            np.testing.assert_array_equal(op.quant.ratios(), scale_ratios(op), strict=True)


def test_fixed_point_saturates_after_every_tap():
    op = Conv2d((1, 1, 1, 10), out_channels=1, kernel=1, dtype="int8", quant=FixedPoint(1))
    x = np.full(op.input_shape, 127, "int8")
    weights = np.repeat(np.int8([127, -127]), 5).reshape(op.weight_shape)
    # Each product is 8065 or -8064. Five of the first kind pass 32767, so the true sum of 5 is lost.
    assert reference.accumulate(op, x, weights).item() == 32767 - 5 * 8064
    assert reference.compute(op, x, np.tile(np.int8([127, -127]), 5).reshape(op.weight_shape)).item() == 5
