"""Winograd keeps its promised error on data that is nothing like noise."""

import numpy as np
import pytest

import tvmops
from tvmops import Conv2d, reference
from tvmops.testing.tolerance import WINOGRAD_ERROR

STEM = Conv2d((1, 224, 224, 3), out_channels=64, kernel=3, padding=1, activation="relu6")
LAYERS = {
    "stem": STEM,
    "wide": Conv2d((2, 17, 19, 40), out_channels=24, kernel=3, padding=1),
    "strided": Conv2d((1, 30, 33, 5), out_channels=16, kernel=(7, 3), stride=2, padding="same"),
    "dilated": Conv2d((1, 21, 23, 9), out_channels=20, kernel=3, dilation=(2, 3), padding=2),
    "narrow groups": Conv2d((1, 14, 15, 16), out_channels=8, kernel=3, groups=4, padding=1),
    "one row": Conv2d((1, 18, 12, 20), out_channels=8, kernel=(1, 5), layout="NCHW", dtype="float16"),
}


def largest_tile(op, weights, **options):
    legal = (config for config in tvmops.configs(op) if config.algorithm == "winograd")
    return tvmops.build(
        op, weights, config=max(legal, key=lambda config: config["height"] * config["width"]), **options
    )


def drawn(op):
    rng = np.random.default_rng(0)
    weights = rng.standard_normal(op.weight_shape) / np.sqrt(op.reduction)
    return rng, rng.standard_normal(op.input_shape).astype(op.dtype), weights.astype(op.dtype)


@pytest.mark.parametrize("op", LAYERS.values(), ids=LAYERS)
def test_an_outlier_stays_in_its_own_windows(op):
    rng, clean, weights = drawn(op)
    kernel, usual = largest_tile(op, weights, threads=3), reference.compute(op, clean, weights)
    error = (WINOGRAD_ERROR if op.dtype == "float32" else 2e-3) * np.abs(usual).max()
    for outlier in (100, 1000, 65504, 1e20, -np.inf, np.nan):
        x = clean.copy()
        with np.errstate(over="ignore", invalid="ignore"):
            x.flat[[0, x.size - 1, *rng.integers(x.size, size=3)]] = outlier
            found, expected = kernel(x), reference.compute(op, x, weights)
            marks = reference.accumulate(op, (x != clean).astype(op.dtype), np.ones_like(weights))
        assert np.abs(found - usual, where=marks == 0, out=np.zeros_like(found)).max() <= error, outlier
        for kind in (np.isnan, np.isposinf, np.isneginf):
            assert np.array_equal(kind(found), kind(expected)), outlier


@pytest.mark.parametrize("op", LAYERS.values(), ids=LAYERS)
def test_the_direct_sum_is_right_where_every_tile_needs_it(op):
    """Each image is bright in scattered pixels and nearly black between them."""
    rng, x, weights = drawn(op)
    is_bright = (
        rng.random([extent if axis != "C" else 1 for axis, extent in zip(op.layout, x.shape, strict=True)]) < 0.1
    )
    x = np.where(is_bright, x, x / 1000).astype(op.dtype)
    expected = reference.compute(op, x, weights)
    sizes = reference.accumulate(op, np.abs(x), np.abs(weights))
    error = np.abs(largest_tile(op, weights)(x) - expected.astype("float64"))
    assert (error <= (1e-4 if op.dtype == "float32" else 2e-3) * sizes + 1e-7).all()


@pytest.mark.parametrize(
    "op", [STEM, STEM.replace(input_shape=(1, 28, 28, 32)), STEM.replace(input_shape=(1, 28, 28, 256))]
)
def test_the_bound_holds_on_periodic_images(op):
    op = op.replace(activation=None)
    weights = drawn(op)[2]
    kernel = largest_tile(op, weights)
    for period in (2, 3, 4, 5, 6):
        wave = np.cos(2 * np.pi * np.arange(op.input.width) / period)
        x = np.broadcast_to(np.outer(wave, wave)[..., None], op.input_shape).astype("float32")
        expected = reference.compute(op, x, weights)
        assert np.abs(kernel(x) - expected).max() <= WINOGRAD_ERROR * np.abs(expected).max(), period
