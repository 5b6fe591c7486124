"""Resizing in NumPy, one axis after another."""

import numpy as np

from tvmops.ops.geometry import with_extent
from tvmops.ops.resize.spec import Resize
from tvmops.reference import implementation
from tvmops.reference.quantization import round_ties_away


@implementation.register(Resize)
def resize(op: Resize, x: np.ndarray) -> np.ndarray:
    for axis in op.resized_axes:
        fractions, wholes = np.modf(op.positions(axis).clip(0, x.shape[axis] - 1))
        below, above = (x.take(wholes.astype("int64") + step, axis, mode="clip") for step in (0, 1))
        fractions = fractions.reshape(with_extent([1] * x.ndim, axis, -1))
        if op.mode == "linear":
            x = below * (1 - fractions) + above * fractions
        else:
            limit = {"round_prefer_floor": 0.5, "round_prefer_ceil": np.nextafter(0.5, 0), "floor": 1, "ceil": 0}
            x = np.where(fractions > limit[op.mode], above, below)
    return (round_ties_away(x) if op.mode == "linear" and not op.is_float else x).astype(op.dtype)
