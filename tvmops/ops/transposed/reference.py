"""Transposed convolution in NumPy: each tap adds its products to the output, which is then cut to size."""

from collections.abc import Iterator

import numpy as np

from tvmops.ops.convolution.reference import add_products
from tvmops.ops.transposed.spec import ConvTranspose2d, Spread
from tvmops.reference import banded_sums, from_sums, implementation
from tvmops.reference.windows import Tap, filters_last

implementation.register(ConvTranspose2d)(from_sums)


@banded_sums.register(ConvTranspose2d)
def spread(
    op: ConvTranspose2d, x: np.ndarray, weights: np.ndarray, bias: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    x = x.reshape(*x.shape[:3], op.groups, op.group_inputs)
    filters = filters_last(op, weights).reshape(*op.kernel, op.group_inputs, op.groups, op.group_outputs)
    filters = filters.astype("float64") - getattr(op.quant, "weight_zero_point", 0)
    rows, columns = (list(_along_axis(axis, size)) for axis, size in zip(op.spreads, x.shape[1:3], strict=True))
    taps = [
        Tap(ky, kx, (slice(None), input_rows, input_columns), (slice(None), output_rows, output_columns))
        for ky, input_rows, output_rows in rows
        for kx, input_columns, output_columns in columns
    ]
    sums = np.zeros((*op.output[:3], op.groups, op.group_outputs))
    with np.errstate(invalid="ignore"):
        add_products(op, sums, x, filters, taps)
        sums = sums.reshape(*sums.shape[:3], op.filters) + bias
    yield slice(0, op.output.height), sums if op.is_float else sums.astype("int64")


def _along_axis(axis: Spread, size: int) -> Iterator[tuple[int, slice, slice]]:
    """Each tap, with the inputs whose products are not cut off, and their outputs."""
    for tap in range(axis.taps):
        outputs = np.arange(size) * axis.stride + tap * axis.dilation - axis.before
        kept = np.flatnonzero((outputs >= 0) & (outputs < axis.outputs(size)))
        if kept.size:
            yield tap, slice(kept[0], kept[-1] + 1), slice(outputs[kept[0]], outputs[kept[-1]] + 1, axis.stride)
