import pickle

import numpy as np
import pytest

from tvmops import CheckError, Config, Conv2d, DepthwiseConv2d, FixedPoint, GlobalAvgPool, Im2Col, Quant, reference
from tvmops.ops.functions import UNARY
from tvmops.testing import ConvolutionTester, fills, random_operator
from tvmops.testing.cases import trial_cases
from tvmops.testing.image_case import ImageCase

DIRECT = Config("direct", pixels=6)
CONV = Conv2d((2, 9, 11, 16), out_channels=12, kernel=3, padding=1, groups=2)


def right_output(case):
    output = case.poisoned_output()
    case.op.output.view(output)[...] = reference.compute(
        case.op, case.op.input.view(case.input), case.weights, case.bias
    )
    return output


def unsaturated_share(case):
    values = case.op.output.view(right_output(case))
    return np.mean((values > values.min()) & (values < values.max()))


@pytest.mark.parametrize("seed", range(150))
def test_trial_cases_accept_the_reference_and_reject_poison(seed):
    op = random_operator(np.random.default_rng(seed))
    cases = pickle.loads(pickle.dumps(trial_cases(op)))
    assert {case.op.tuning_form() for case in cases} == {op.tuning_form()}
    assert len({case.op for case in cases}) == 1
    for case in cases:
        output = right_output(case)
        case.check(output, Config("winograd"))
        output[-1] = case.poisoned_output()[-1]
        with pytest.raises(CheckError, match=r"never written.*; 1 of"):
            case.check(output, DIRECT)


def test_a_failure_names_the_element_both_values_the_config_and_the_seed():
    case = ImageCase(CONV.replace(dtype="int8", output_layout="NCHW"), seed=7)
    output = right_output(case)
    values = case.op.output.view(output)
    right = values[1, 8, 2, 3]
    values[1, 8, 2, 3] ^= 1
    with pytest.raises(CheckError) as failure:
        case.check(output, DIRECT)
    element = "output[1, 8, 2, 3] (image 1, pixel (2, 3), group 1, channel 8)"
    for part in (f"{element} is {right ^ 1}, but the reference is {right}", "direct pixels=6", "seed: 7"):
        assert part in str(failure.value)


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
def test_a_write_to_a_gap_fails(dtype):
    case = ImageCase(CONV.replace(dtype=dtype, output_channel_stride=13))
    output = right_output(case)
    output[25] = 0
    with pytest.raises(CheckError, match="gap at offset 25"):
        case.check(output, DIRECT)


def test_gaps_in_the_input_are_poisoned():
    assert np.isnan(ImageCase(CONV.replace(input_channel_stride=17)).input[16::17]).all()


@pytest.mark.parametrize(
    ("dtype", "algorithm", "passes", "fails"),
    [
        ("float32", "direct", 2.9e-5, 3.1e-5),
        ("float32", "winograd", 1.9e-5, 2.1e-5),
        ("float16", "direct", 1e-3, 2.6e-3),
    ],
)
def test_signed_error_is_a_share_of_the_largest_output(dtype, algorithm, passes, fails):
    case = ImageCase(CONV.replace(dtype=dtype))
    output = right_output(case)
    case.check(output + passes * np.abs(output).max(), Config(algorithm))
    output[5] += fails * np.abs(output).max()
    with pytest.raises(CheckError):
        case.check(output, Config(algorithm))


@pytest.mark.parametrize(("op", "limit"), [(CONV, 1e-4), (GlobalAvgPool((1, 7, 7, 40)), 1e-6)])
def test_positive_error_is_relative(op, limit):
    case = ImageCase(op, fill=fills.positive(op))
    case.check(right_output(case) * (1 + 0.7 * limit), DIRECT)
    with pytest.raises(CheckError):
        case.check(right_output(case) * (1 + 1.3 * limit), DIRECT)


@pytest.mark.parametrize("name", UNARY)
def test_error_is_judged_before_the_activation(name):
    case = ImageCase(CONV.replace(activation=name))
    sums = reference.accumulate(case.op, case.op.input.view(case.input), case.weights, case.bias)
    for error in (-2.9e-5, 2.9e-5):
        case.check(reference.finish(case.op, sums + error * np.abs(sums).max()).ravel(), DIRECT)
    with pytest.raises(CheckError):
        case.check(reference.finish(case.op, sums + 1e-4 * np.abs(sums).max()).ravel(), DIRECT)


def test_nan_is_required_where_the_reference_has_it_and_nowhere_else():
    case = ImageCase(CONV.replace(activation="sqrt"))
    for wrong in (np.nan_to_num(right_output(case)), np.full(case.op.output.size, np.nan, "float32")):
        with pytest.raises(CheckError):
            case.check(wrong, DIRECT)


def test_im2col_is_exact_for_floats():
    case = ImageCase(Im2Col((1, 5, 5, 3), kernel=3))
    with pytest.raises(CheckError):
        case.check(np.nextafter(right_output(case), 2), DIRECT)


@pytest.mark.parametrize(
    "op",
    [
        CONV.replace(dtype="int8"),
        CONV.replace(dtype="uint8"),
        CONV.replace(dtype="int8", activation="relu6", quant=Quant(output_scale=0.05, weight_scale=1e-5)),
        CONV.replace(dtype="int8", quant=Quant(input_zero_point=-128, weight_scale=np.geomspace(1e-4, 1e-2, 12))),
        CONV.replace(dtype="uint8", quant=Quant(weight_scale=9, weight_zero_point=3, qmin=100, qmax=180)),
        CONV.replace(dtype="int16", quant=FixedPoint(2)),
        CONV.replace(activation=(100, 101)),
        Conv2d((1, 4, 4, 2048), out_channels=8, kernel=3, activation="relu6"),
        DepthwiseConv2d((1, 9, 9, 8), kernel=3, dtype="int8", quant=FixedPoint(1)),
        GlobalAvgPool((1, 40, 40, 64), dtype="int8", quant=Quant(input_scale=8)),
    ],
    ids=str,
)
def test_data_fits_the_operators_own_range(op):
    case = ImageCase(op)
    assert case.op == op
    assert unsaturated_share(case) > 0.25


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("weight_scale", [1, [1] * 12])
def test_trials_use_the_full_range_without_saturating(dtype, weight_scale):
    (case,) = trial_cases(CONV.replace(dtype=dtype, quant=Quant(weight_scale=weight_scale)))
    assert np.ptp(case.input.astype(int)) == 255
    assert unsaturated_share(case) > 0.9


@pytest.mark.parametrize(
    "fields", [{}, {"dtype": "float16"}, {"dtype": "int8"}, {"dtype": "int8", "quant": FixedPoint(5)}]
)
def test_qmin_clamps_a_part_of_the_outputs(fields):
    case = ConvolutionTester(CONV.replace(**fields), qmin=128).cases()[0]
    assert 0.1 < unsaturated_share(case) < 0.9


def test_sparsity_is_the_share_of_zero_weights():
    weights = ImageCase(Conv2d((1, 2, 2, 100), out_channels=100, kernel=1, sparsity=0.8)).weights
    assert np.mean(weights == 0) == pytest.approx(0.8, abs=0.02)
