"""Kernels that leave out products with padding or with missing taps, or that prefetch."""

import pytest

import tvmops
from tvmops import Conv2d, DepthwiseConv2d, schedules, testing
from tvmops.backends import source_text
from tvmops.targets import get_target
from tvmops.workloads.forms import in_dtype


def best_of(op, algorithm, **knobs):
    configs = (config for config in tvmops.configs(op) if config.algorithm == algorithm)
    return next(config for config in configs if knobs.items() <= dict(config.knobs).items())


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize(
    "op",
    [
        Conv2d((2, 4, 4, 9), out_channels=20, kernel=7, dilation=2, padding="same"),
        Conv2d((1, 6, 3, 5), out_channels=8, groups=2, kernel=(5, 3), dilation=4, padding="same", layout="NCHW"),
        DepthwiseConv2d((1, 2, 9, 16), kernel=7, stride=2, padding="same"),
    ],
)
def test_idle_taps_are_dropped_at_one_size_only(op, dtype):
    op = in_dtype(op, dtype)
    config = tvmops.configs(op)[0]
    assert schedules.space_of(op, get_target(), config).lead.op.flop < op.flop
    testing.tester_for(op, next_shapes=[(1, 11, 13)]).test(config=config)
    testing.tester_for(op).test(config=config)


@pytest.mark.parametrize("span", [0, 1])
def test_rows_of_taps_on_padding_are_skipped(span):
    op = Conv2d((2, 8, 7, 12), out_channels=16, kernel=(7, 3), padding=(9, 1, 3, 1))
    config = best_of(op, "direct", span=span)
    assert schedules.space_of(op, get_target(), config).rows_share(dict(config.knobs)) < 0.9
    testing.tester_for(op).test(config=config)


@pytest.mark.parametrize(("kernel", "stride"), [(3, 2), ((5, 4), 2), ((4, 5), 3), ((3, 3), (1, 2)), ((7, 1), 2)])
@pytest.mark.parametrize("groups", [1, 2])
def test_winograd_skips_the_phases_that_lack_a_tap(kernel, stride, groups):
    op = Conv2d((1, 23, 26, 18), out_channels=16, groups=groups, kernel=kernel, stride=stride, padding="same")
    config = best_of(op, "winograd")
    assert schedules.space_of(op, get_target(), config).skips_phases
    testing.tester_for(op).test(config=config)


@pytest.mark.parametrize(
    ("op", "algorithm"),
    [
        (DepthwiseConv2d((1, 90, 91, 100), kernel=3, dilation=2, padding="same"), "channelwise"),
        (Conv2d((1, 301, 300, 3), out_channels=20, kernel=3, padding="same"), "winograd"),
        (Conv2d((1, 2, 301, 300), out_channels=18, kernel=3, padding="same", layout="NCHW"), "planar"),
        (DepthwiseConv2d((1, 18, 301, 300), kernel=3, stride=2, padding="same", layout="NCHW"), "planar"),
    ],
)
def test_large_layers_prefetch(op, algorithm):
    config = best_of(op, algorithm)
    source = source_text(op, get_target(), config, "llvm")
    assert source.count("call void @llvm.prefetch") > 3
    testing.tester_for(op).test(config=config)


@pytest.mark.parametrize(
    "fields",
    [
        {"kernel": 3, "dtype": "int8", "has_bias": True},
        {"kernel": 7, "stride": 2, "dtype": "uint8"},
        {"kernel": 2, "dilation": 2, "groups": 3},
        {"kernel": 3, "dtype": "float16"},
    ],
    ids=str,
)
def test_im2col_blends_short_runs_into_vectors(fields):
    op = tvmops.Im2Col((2, 9, 11, 3), padding="same", **fields)
    config = next(config for config in tvmops.configs(op) if config.algorithm == "im2col" and config["staged"])
    testing.tester_for(op).test(config=config, threads=2)


def test_a_colliding_depthwise_layer_is_staged_in_blocks_of_channels():
    config = tvmops.configs(DepthwiseConv2d((1, 7, 7, 1024), kernel=3, padding="same"), "znver3")[0]
    assert config["staged"] and config["filter_blocks"] > 2
