"""Picking elements by their indices, in NumPy."""

import numpy as np

from tvmops.ops.gather.spec import Gather, Remap
from tvmops.ops.geometry import with_extent
from tvmops.reference import implementation


@implementation.register(Remap)
def remap(op: Remap, x: np.ndarray) -> np.ndarray:
    for axis, sources in enumerate(op.sources):
        x = x.take(sources, axis) if sources else x
    return x


@implementation.register(Gather)
def gather(op: Gather, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
    indices = indices.clip(-x.shape[op.axis], x.shape[op.axis] - 1)
    if not op.by_element:
        return x.take(indices, op.axis)
    return np.take_along_axis(x[tuple(map(slice, with_extent(indices.shape, op.axis, None)))], indices, op.axis)
