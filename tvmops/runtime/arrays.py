"""Matches the arrays that users pass to the flat buffers that kernels read and write."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tvmops.ops import Image
from tvmops.runtime.native import address_as_int
from tvmops.targets.cpu import CACHE_LINE_BYTES

# For less than this, finding an aligned address takes longer than misaligned stores do.
_WORTH_ALIGNING = 16 << 10


def real_channels(image: Image, array: np.ndarray) -> np.ndarray:
    """A view without the gaps, if `array` has any."""
    return array[..., : image.channels] if image.layout == "NHWC" else array[:, : image.channels]


def storage_of(image: Image, view: np.ndarray) -> np.ndarray | None:
    """The flat buffer behind an array of `image.shape`, or None if its elements do not lie as a kernel needs."""
    axes = zip(view.shape, view.strides, image.strides, strict=True)
    if not view.flags.aligned or any(extent > 1 and got != wanted * view.itemsize for extent, got, wanted in axes):
        return None
    return view if image.is_dense else as_strided(view, (image.size,), (view.itemsize,))


def new_storage(image: Image, dtype: np.dtype) -> np.ndarray:
    """A flat buffer for `image`. Its gaps are zero."""
    return (
        new_array((image.size,), dtype, image.size * dtype.itemsize) if image.is_dense else np.zeros(image.size, dtype)
    )


def new_array(shape: tuple[int, ...], dtype: np.dtype, size_in_bytes: int) -> np.ndarray:
    """Like np.empty, which aligns to only 16 bytes and so makes every other wide store straddle two cache lines."""
    if size_in_bytes < _WORTH_ALIGNING:
        return np.empty(shape, dtype)
    memory = np.empty(size_in_bytes + CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, memory, -address_as_int(memory) % CACHE_LINE_BYTES)
