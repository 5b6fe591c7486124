"""Faults that other libraries have shipped. Each runs on every kind of target, in every algorithm that applies."""

import contextlib

import numpy as np
import pytest
from support.cpus import EMULATED, WIDE, emulator, pretend_to_be
from support.marks import mostly_slow

import tvmops
from tvmops import Conv2d, DepthwiseConv2d, FixedPoint, GlobalAvgPool, Im2Col, InputError, Quant, reference
from tvmops.library.compiler import plan_for
from tvmops.library.loadable import build_library
from tvmops.ops.functions import UNARY
from tvmops.ops.quantization import ROUNDINGS
from tvmops.runtime.devices import open_device
from tvmops.targets import get_target
from tvmops.testing import tester_for

MACHINES = ["native", *EMULATED, *WIDE, "opencl", "cuda"]


class Machine:
    def __init__(self, name, device, folder):
        self.name, self.device, self.folder = name, device, folder

    def one_config_per_algorithm(self, op):
        return {config.algorithm: config for config in reversed(tvmops.configs(op, self.name))}.values()

    def outputs(self, op, x, weights=None, bias=None):
        """Each algorithm's output. Arrays are broadcast to their shapes."""
        x = np.full(op.input_shape, x, op.dtype)
        weights = None if weights is None else np.full(op.weight_shape, weights, op.weights_dtype)
        bias = None if bias is None else np.full(op.filters, bias, op.bias_dtype)
        for config in self.one_config_per_algorithm(op):
            library = build_library(op, self.device.target, config, directory=self.folder)
            with self.device.load(library, weights, bias, threads=2) as kernel:
                yield kernel.run(x.ravel(), np.full(op.output.size, 77, op.dtype)).reshape(op.output_shape)

    def assert_outputs(self, expected, op, *arrays):
        for output in self.outputs(op, *arrays):
            np.testing.assert_array_equal(output, np.full(op.output_shape, expected, op.dtype), strict=True)

    def check_every_algorithm(self, op, **options):
        for config in self.one_config_per_algorithm(op):
            tester_for(op, **options).test(self.device.target, self.device, config=config)


@pytest.fixture(params=mostly_slow(MACHINES, fast=["native"]))
def machine(request, monkeypatch, tmp_path):
    name = request.param
    if name in WIDE:
        pretend_to_be(name, monkeypatch)
    if name == "cuda":
        request.getfixturevalue("mock_cuda")
    if name == "opencl":
        opened = contextlib.nullcontext(request.getfixturevalue("opencl"))
    else:
        opened = emulator(name) if name in EMULATED else open_device(None, "native" if name in WIDE else name)
    with opened as device:
        yield Machine(name, device, tmp_path)


@pytest.mark.parametrize(
    ("fields", "x", "weight", "total"),
    [
        ({"dtype": "uint8", "weight_dtype": "int8"}, 255, 127, 129540),
        ({"dtype": "uint8", "weight_dtype": "int8"}, 255, -128, -130560),
        ({"dtype": "uint8"}, 255, 255, 260100),
        ({"dtype": "int8"}, -128, -128, 65536),
    ],
)
def test_pairs_of_8_bit_products_do_not_saturate(machine, fields, x, weight, total):
    """`total` is for four products. Long sums, few filters and depthwise taps each have their own instructions."""
    for op in (
        Conv2d((1, 3, 5, 4), out_channels=17, kernel=1, **fields),
        Conv2d((1, 3, 5, 96), out_channels=33, kernel=1, **fields),
        Conv2d((1, 3, 5, 96), out_channels=3, kernel=1, **fields),
        DepthwiseConv2d((1, 3, 5, 17), kernel=2, **fields),
    ):
        machine.assert_outputs(42, op, x, weight, 42 - total * op.reduction // 4)


@pytest.mark.parametrize("layout", mostly_slow(["NHWC", "NCHW"], fast=["NHWC"]))
@pytest.mark.parametrize(("dtype", "zero_point"), [("int8", -100), ("uint8", 201)])
def test_padding_is_the_zero_point(machine, dtype, zero_point, layout):
    fields = {"kernel": 3, "padding": 1, "dtype": dtype, "layout": layout, "quant": Quant(input_zero_point=zero_point)}
    machine.assert_outputs(7, Conv2d((1, 16, 16, 16), out_channels=16, **fields), zero_point, 3, 7)
    machine.assert_outputs(7, DepthwiseConv2d((1, 16, 16, 16), **fields), zero_point, 3, 7)
    machine.assert_outputs(zero_point, Im2Col((1, 5, 5, 5), **fields), zero_point)


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_roundings_are_not_mixed_up(machine, rounding, rounding_table):
    sums, table = rounding_table
    expected = np.add(table[rounding], 3)
    quant = Quant(input_scale=0.25, output_zero_point=3, rounding=rounding)
    machine.assert_outputs(
        expected, Conv2d((1, 2, 3, 2), out_channels=5, kernel=1, dtype="int8", quant=quant), 0, 1, sums
    )
    machine.assert_outputs(expected, DepthwiseConv2d((1, 2, 3, 5), kernel=1, dtype="int8", quant=quant), sums, 1)
    machine.assert_outputs(expected, GlobalAvgPool((1, 1, 1, 5), dtype="int8", quant=quant), sums)


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_extreme_scale_ratios_and_biases(machine, rounding):
    ratios = np.repeat([2.0**-149, 2.0**-40, 1.5 * 2.0**-33, 2.0**-32, 2.0**-31, 1e-7, 0.999999, 1, 300, 1e30], 4)
    op = Conv2d(
        (1, 3, 5, 4), out_channels=40, kernel=1, dtype="int8", quant=Quant(weight_scale=ratios, rounding=rounding)
    )
    machine.check_every_algorithm(op, bias=np.tile(np.int32([2**30, -(2**30), 2**30 - 5000, 0]), 10))


@pytest.mark.parametrize(("x", "weight"), [(-128, -128), (127, -128)])
def test_2048_channels_of_extreme_values(machine, x, weight):
    op = Conv2d((1, 6, 6, 2048), out_channels=32, kernel=3, padding=1, dtype="int8", quant=Quant(output_scale=3e6))
    arrays = np.full(op.input_shape, x, "int8"), np.full(op.weight_shape, weight, "int8")
    machine.assert_outputs(reference.compute(op, *arrays), op, *arrays)


def test_a_sum_that_could_pass_int32_is_refused(machine):
    op = Conv2d((1, 1, 1, 4), out_channels=1, kernel=1, dtype="int8")
    with pytest.raises(InputError, match=r"overflow|int32"):
        next(machine.outputs(op, 127, 127, 2**31 - 1000))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_strided_quantized_1x1(machine, dtype):
    quant = Quant(input_zero_point=5, weight_zero_point=3, weight_scale=0.002)
    machine.check_every_algorithm(Conv2d((1, 5, 5, 4), out_channels=4, kernel=1, stride=2, dtype=dtype, quant=quant))


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_dilated_depthwise_writes_every_output(machine, dtype):
    for channels in 4, 20:
        op = DepthwiseConv2d((1, 5, 5, channels), kernel=3, dilation=2, padding=2, dtype=dtype)
        machine.check_every_algorithm(op)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_depth_multiplier_order(machine, dtype):
    op = DepthwiseConv2d((1, 2, 2, 3), kernel=1, multiplier=2, dtype=dtype)
    machine.assert_outputs([1, 1, 2, 2, 3, 3], op, [1, 2, 3], 1)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(
    ("dtype", "side", "value"), [("float16", 64, 1), ("int8", 7, 100), ("uint8", 3000, 255), ("float32", 4200, 1)]
)
def test_pooling_accumulators_are_wide(machine, dtype, side, value, layout):
    shape = (1, side, side, 1) if layout == "NHWC" else (1, 1, side, side)
    for output in machine.outputs(GlobalAvgPool(shape, dtype=dtype, layout=layout), value):
        assert output.item() == pytest.approx(value, rel=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_clamp_keeps_nan_where_it_is_read(machine, dtype):
    x = np.ones((1, 6, 6, 9), dtype)
    x[0, 2, 3] = np.nan
    fields = {"dtype": dtype, "activation": "relu6"}
    for op in (
        Conv2d(x.shape, out_channels=9, kernel=3, padding=1, winograd=False, **fields),
        DepthwiseConv2d(x.shape, kernel=3, padding=1, **fields),
    ):
        machine.assert_outputs(reference.compute(op, x, np.ones(op.weight_shape, dtype)), op, x, 1)
    head = Conv2d((1, 6, 6, 45), out_channels=3, kernel=1, **fields)
    wide = np.tile(np.nan_to_num(x, nan=np.inf), 5)
    machine.assert_outputs(6, head, wide, 1)  # an overlap that is cancelled by zero weights would give NaN
    machine.assert_outputs(np.nan, GlobalAvgPool(x.shape, **fields), x)


@pytest.mark.parametrize("name", UNARY)
def test_activations_keep_nan_and_hold_far_from_zero(machine, name):
    x = np.float32([np.nan, 0, *np.geomspace(1e-6, 1e6, 50), *-np.geomspace(1e-6, 1e6, 50)])
    op = GlobalAvgPool((1, 1, 1, len(x)), activation=name)
    for output in machine.outputs(op, x):
        np.testing.assert_allclose(output.ravel(), reference.activate(op.activation, x), rtol=4e-6, atol=4e-6)


def test_an_index_past_int32_is_refused():
    with pytest.raises(InputError, match="the limit is"):
        Im2Col((1, 2048, 2048, 64), kernel=3, padding="same")


@pytest.mark.parametrize("target", ["x86-64-v2", "x86-64-v3", "x86-64-v4", "cortex-a7", "cortex-a53"])
def test_workspace_is_of_the_order_of_the_input(target):

    op = Conv2d((1, 176, 176, 512), out_channels=64, kernel=11, padding="same")
    for path in plan_for(op, get_target(target), tvmops.configs(op, target)[0]).variants:
        assert path.shared_bytes + path.scratch_bytes <= 2 * 4 * op.input.size


@pytest.mark.slow
@pytest.mark.parametrize("channels", [1, 9, 17])
def test_vector_tails_stay_inside_their_buffers(machine, channels):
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
    for op in ops:
        machine.check_every_algorithm(op)
