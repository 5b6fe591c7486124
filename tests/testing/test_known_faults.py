"""Faults that other libraries have shipped. Each runs under the first config of every algorithm that applies."""

import numpy as np
import pytest

import tvmops
from tvmops import Conv2d, DepthwiseConv2d, FixedPoint, GlobalAvgPool, Im2Col, InputError, Quant, reference
from tvmops.ops.activation import PARAMETERS
from tvmops.ops.quantization import ROUNDINGS
from tvmops.targets import get_target
from tvmops.testing import tester_for, validate

TARGET = "native"  # tests/gpu runs this file on others too


def one_config_per_algorithm(op):
    return list({config.algorithm: config for config in reversed(tvmops.configs(op, TARGET))}.values())


def outputs(op, x, weights=None, bias=None):
    """Each algorithm's output. Arrays are broadcast to their shapes."""
    x = np.full(op.input_shape, x, op.dtype)
    weights = None if weights is None else np.full(op.weight_shape, weights, op.weights_dtype)
    bias = None if bias is None else np.full(op.filters, bias, op.bias_dtype)
    return [tvmops.build(op, weights, bias, target=TARGET, config=config)(x) for config in one_config_per_algorithm(op)]


def assert_outputs(expected, op, *arrays):
    for output in outputs(op, *arrays):
        np.testing.assert_array_equal(output, np.full(op.output_shape, expected, op.dtype), strict=True)


def check_every_algorithm(op, **options):
    for config in one_config_per_algorithm(op):
        tester_for(op, **options).test(TARGET, config=config)


@pytest.mark.parametrize(
    ("fields", "x", "weight", "total"),
    [
        ({"dtype": "uint8", "weight_dtype": "int8"}, 255, 127, 129540),
        ({"dtype": "uint8", "weight_dtype": "int8"}, 255, -128, -130560),
        ({"dtype": "uint8"}, 255, 255, 260100),
        ({"dtype": "int8"}, -128, -128, 65536),
    ],
)
def test_pairs_of_8_bit_products_do_not_saturate(fields, x, weight, total):
    op = Conv2d((1, 3, 5, 4), out_channels=17, kernel=1, **fields)
    assert_outputs(42, op, x, weight, 42 - total)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(("dtype", "zero_point"), [("int8", -100), ("uint8", 201)])
def test_padding_is_the_zero_point(dtype, zero_point, layout):
    fields = {"kernel": 3, "padding": 1, "dtype": dtype, "layout": layout, "quant": Quant(input_zero_point=zero_point)}
    assert_outputs(7, Conv2d((1, 16, 16, 16), out_channels=16, **fields), zero_point, 3, 7)
    assert_outputs(7, DepthwiseConv2d((1, 16, 16, 16), **fields), zero_point, 3, 7)
    assert_outputs(zero_point, Im2Col((1, 5, 5, 5), **fields), zero_point)


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_roundings_are_not_mixed_up(rounding, rounding_table):
    sums, table = rounding_table
    expected = np.add(table[rounding], 3)
    quant = Quant(input_scale=0.25, output_zero_point=3, rounding=rounding)
    assert_outputs(expected, Conv2d((1, 2, 3, 2), out_channels=5, kernel=1, dtype="int8", quant=quant), 0, 1, sums)
    assert_outputs(expected, DepthwiseConv2d((1, 2, 3, 5), kernel=1, dtype="int8", quant=quant), sums, 1)
    assert_outputs(expected, GlobalAvgPool((1, 1, 1, 5), dtype="int8", quant=quant), sums)


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_extreme_scale_ratios_and_biases(rounding):
    ratios = np.repeat([2.0**-149, 2.0**-40, 1.5 * 2.0**-33, 2.0**-32, 2.0**-31, 1e-7, 0.999999, 1, 300, 1e30], 4)
    op = Conv2d(
        (1, 3, 5, 4), out_channels=40, kernel=1, dtype="int8", quant=Quant(weight_scale=ratios, rounding=rounding)
    )
    check_every_algorithm(op, bias=np.tile(np.int32([2**30, -(2**30), 2**30 - 5000, 0]), 10))


@pytest.mark.parametrize(("x", "weight"), [(-128, -128), (127, -128)])
def test_2048_channels_of_extreme_values(x, weight):
    op = Conv2d((1, 8, 8, 2048), out_channels=16, kernel=3, padding=1, dtype="int8", quant=Quant(output_scale=3e6))
    arrays = np.full(op.input_shape, x, "int8"), np.full(op.weight_shape, weight, "int8")
    assert_outputs(reference.compute(op, *arrays), op, *arrays)


def test_a_sum_that_could_pass_int32_is_refused():
    op = Conv2d((1, 1, 1, 4), out_channels=1, kernel=1, dtype="int8")
    with pytest.raises(InputError, match=r"overflow|int32"):
        outputs(op, 127, 127, 2**31 - 1000)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_strided_quantized_1x1(dtype):
    quant = Quant(input_zero_point=5, weight_zero_point=3, weight_scale=0.002)
    check_every_algorithm(Conv2d((1, 5, 5, 4), out_channels=4, kernel=1, stride=2, dtype=dtype, quant=quant))


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_dilated_depthwise_writes_every_output(dtype):
    check_every_algorithm(DepthwiseConv2d((1, 5, 5, 4), kernel=3, dilation=2, padding=2, dtype=dtype))


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_depth_multiplier_order(dtype):
    op = DepthwiseConv2d((1, 2, 2, 3), kernel=1, multiplier=2, dtype=dtype)
    assert_outputs([1, 1, 2, 2, 3, 3], op, [1, 2, 3], 1)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(
    ("dtype", "side", "value"), [("float16", 64, 1), ("int8", 7, 100), ("uint8", 3000, 255), ("float32", 4200, 1)]
)
def test_pooling_accumulators_are_wide(dtype, side, value, layout):
    shape = (1, side, side, 1) if layout == "NHWC" else (1, 1, side, side)
    for output in outputs(GlobalAvgPool(shape, dtype=dtype, layout=layout), value):
        assert output.item() == pytest.approx(value, rel=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_clamp_keeps_nan_where_it_is_read(dtype):
    x = np.ones((1, 6, 6, 9), dtype)
    x[0, 2, 3] = np.nan
    fields = {"dtype": dtype, "activation": "relu6"}
    for op in (
        Conv2d(x.shape, out_channels=9, kernel=3, padding=1, winograd=False, **fields),
        DepthwiseConv2d(x.shape, kernel=3, padding=1, **fields),
    ):
        assert_outputs(reference.compute(op, x, np.ones(op.weight_shape, dtype)), op, x, 1)
    assert_outputs(np.nan, GlobalAvgPool(x.shape, **fields), x)


@pytest.mark.parametrize("name", PARAMETERS)
def test_activations_keep_nan_and_hold_far_from_zero(name):
    x = np.float32([np.nan, 0, *np.geomspace(1e-6, 1e6, 50), *-np.geomspace(1e-6, 1e6, 50)])
    op = GlobalAvgPool((1, 1, 1, len(x)), activation=name)
    for output in outputs(op, x):
        np.testing.assert_allclose(output.ravel(), reference.activate(op.activation, x), rtol=4e-6, atol=4e-6)


def test_an_index_past_int32_is_refused():
    with pytest.raises(InputError, match="the limit is"):
        Im2Col((1, 2048, 2048, 64), kernel=3, padding="same")


@pytest.mark.parametrize("target", ["x86-64-v3", "cortex-a53"])
def test_workspace_is_of_the_order_of_the_input(target):
    from tvmops.codegen.lowering import compile_kernel

    op = Conv2d((1, 176, 176, 512), out_channels=64, kernel=11, padding="same")
    for path in compile_kernel(op, get_target(target), tvmops.configs(op, target)[0], "workspace").paths:
        assert path.shared_bytes + path.scratch_bytes <= 2 * 4 * op.input.size


@pytest.mark.parametrize("channels", [1, 9, 17])
def test_vector_tails_stay_inside_their_buffers(channels):
    """Testers run with a protected page after every buffer, and then before it."""
    shape = (1, 3, 5, channels)
    formats = [{}, {"dtype": "float16"}, {"dtype": "int8"}]
    ops = [Conv2d(shape, out_channels=channels, kernel=1, dtype="int16", quant=FixedPoint(8))]
    for fields in formats:
        ops += [
            Conv2d(shape, out_channels=channels, kernel=1, **fields),
            DepthwiseConv2d(shape, kernel=3, padding=1, **fields),
            Im2Col(shape, kernel=3, padding=1, **fields),
            GlobalAvgPool(shape, **fields),
        ]
    assert [str(failure) for failure in validate(map(tester_for, ops))] == []
