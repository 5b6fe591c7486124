"""Convolution in NumPy."""

from collections.abc import Iterator

import numpy as np

from tvmops.ops import AnyConvolution, Convolution, FixedPoint, Quant
from tvmops.ops.convolution.spec import Conv2d, DepthwiseConv2d
from tvmops.reference import banded_sums, from_sums, implementation
from tvmops.reference.windows import Tap, bands, filters_last, taps

implementation.register(Conv2d, DepthwiseConv2d)(from_sums)


@banded_sums.register(Conv2d, DepthwiseConv2d)
def convolve(
    op: Convolution, x: np.ndarray, weights: np.ndarray, bias: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Bands of output rows with their NHWC sums, in float64 or int64. `x` is NHWC."""
    x = x.reshape(*x.shape[:3], op.group_count, op.group_inputs)
    filters = filters_last(op, weights).reshape(*op.kernel, op.group_inputs, op.group_count, op.group_outputs)
    if isinstance(op.quant, FixedPoint):
        add_taps, filters = _add_saturating, filters.astype("int64")
    else:
        # float64 holds every sum of 8-bit products exactly, so integers can use BLAS too.
        add_taps, filters = add_products, filters.astype("float64", order="C")
        filters -= op.quant.weight_zero_point if op.quant else 0
    batch, height, width = op.output[:3]
    for rows in bands(height, batch * height * width * max(op.filters, op.input.channels)):
        sums = np.zeros((batch, rows.stop - rows.start, width, op.group_count, op.group_outputs), filters.dtype)
        with np.errstate(invalid="ignore"):
            add_taps(op, sums, x, filters, taps(op, rows))
            sums = sums.reshape(*sums.shape[:3], op.filters) + bias
        yield rows, sums if op.is_float else sums.astype("int64")


def add_products(op: AnyConvolution, sums: np.ndarray, x: np.ndarray, filters: np.ndarray, window: list[Tap]) -> None:
    for tap in window:
        pixels = x[tap.inputs].astype("float64", order="C")
        if isinstance(op.quant, Quant):
            pixels -= op.quant.input_zero_point
        destination, matrices = sums[tap.outputs], filters[tap.ky, tap.kx]
        if op.group_inputs == 1:
            destination += pixels * matrices[0]
        else:
            by_group = pixels.reshape(-1, op.group_count, op.group_inputs).swapaxes(0, 1) @ matrices.swapaxes(0, 1)
            destination += by_group.swapaxes(0, 1).reshape(destination.shape)


def _add_saturating(op: Convolution, sums: np.ndarray, x: np.ndarray, filters: np.ndarray, window: list[Tap]) -> None:
    """Fixed point rounds each product and saturates after each, so the order (channel, ky, kx) matters."""
    assert isinstance(op.quant, FixedPoint)
    bits = op.quant.fractional_bits
    limits = np.iinfo("int16" if op.dtype == "int8" else "int32")
    for channel in range(op.group_inputs):
        for tap in window:
            products = x[tap.inputs][..., channel, None] * filters[tap.ky, tap.kx, channel]
            products += 1 << (bits - 1)
            products >>= bits
            products += sums[tap.outputs]
            np.clip(products, limits.min, limits.max, out=sums[tap.outputs])
