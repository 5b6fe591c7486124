"""Inputs, or outputs, side by side in the one buffer of bytes that a device takes."""

from collections.abc import Sequence

import numpy as np

from tvmops.library.arena import flat_layout
from tvmops.ops import View
from tvmops.ops.views import check_size


class Flat:
    def __init__(self, views: Sequence[View]) -> None:
        self._views = views
        self._offsets, self.size = flat_layout([(view.span * view.itemsize, view.itemsize) for view in views])
        check_size("the inputs or the outputs together, counted in bytes,", self.size * (len(views) > 1))

    def arrays(self, flat: np.ndarray) -> list[np.ndarray]:
        return [
            v.array(np.ndarray(v.span, v.dtype, flat, at)) for v, at in zip(self._views, self._offsets, strict=True)
        ]

    def holding(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        flat = np.zeros(self.size, "uint8")
        for place, array in zip(self.arrays(flat), arrays, strict=True):
            place[...] = array
        return flat
