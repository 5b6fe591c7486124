"""Which inputs each tap of a sliding window reads. Padding is never built: taps that fall in it are left out."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tvmops.ops import AnyConvolution, Sweep, Windowed

# Working on this many elements at a time keeps float64 copies in the cache, whatever the image's size.
BAND_ELEMENTS = 1 << 17


class Tap(NamedTuple):
    """`inputs` and `outputs` index NHWC arrays, and select equally many pixels."""

    ky: int
    kx: int
    inputs: tuple[slice, slice, slice]
    outputs: tuple[slice, slice, slice]


def channels_last(array: np.ndarray, layout: str) -> np.ndarray:
    return array if layout == "NHWC" else array.transpose(0, 2, 3, 1)


def bands(rows: int, elements: int) -> Iterator[slice]:
    """Splits rows that hold `elements` in all into runs of about `BAND_ELEMENTS`."""
    step = max(rows * BAND_ELEMENTS // elements, 1)
    return (slice(first, min(first + step, rows)) for first in range(0, rows, step))


def taps(op: Windowed, rows: slice) -> list[Tap]:
    """The taps that touch the input for some output rows, by ky and then kx. Outputs count from the first row."""
    down, along = op.sweeps
    columns = list(_along_axis(along, slice(0, along.outputs)))
    return [
        Tap(ky, kx, (slice(None), input_rows, input_columns), (slice(None), output_rows, output_columns))
        for ky, input_rows, output_rows in _along_axis(down, rows)
        for kx, input_columns, output_columns in columns
    ]


def _along_axis(axis: Sweep, outputs: slice) -> Iterator[tuple[int, slice, slice]]:
    for tap in range(axis.taps):
        shift = tap * axis.dilation - axis.before
        first = max(outputs.start, -(shift // axis.stride))
        last = min(outputs.stop - 1, (axis.size - 1 - shift) // axis.stride)
        if first <= last:
            read = slice(first * axis.stride + shift, last * axis.stride + shift + 1, axis.stride)
            yield tap, read, slice(first - outputs.start, last + 1 - outputs.start)


def filters_last(op: AnyConvolution, weights: np.ndarray) -> np.ndarray:
    """The weights as HWIO."""
    axes = list(op.weight_extents)
    ordered = weights.reshape(*op.weight_extents.values()).transpose([axes.index(x) for x in "HWIGO" if x in axes])
    return ordered.reshape(*ordered.shape[:3], op.filters)
