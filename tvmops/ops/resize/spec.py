"""Resizing by nearest neighbours or by linear interpolation."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from tvmops.errors import InputError
from tvmops.ops.base import operator
from tvmops.ops.fields import any_shape, choice, each, integer, parsed, real, refuse
from tvmops.ops.typed import TypedOperator
from tvmops.ops.views import View

_HALF = np.float32(0.5)
# Where output `x` lies on an axis of `n` inputs and `m` outputs, rounded as the runtimes round it. The first six
# are ONNX's. TensorFlow multiplies where ONNX divides, which rounds some ties otherwise.
COORDINATES: dict[str, Callable[..., Any]] = {
    "half_pixel": lambda x, n, m, scale: (x + _HALF) / scale - _HALF,
    "half_pixel_symmetric": lambda x, n, m, scale: np.float32(
        n / 2 * (1 - m / (scale * n)) + (x.astype("float64") + 0.5) / scale - 0.5
    ),
    "pytorch_half_pixel": lambda x, n, m, scale: ((x + _HALF) / scale - _HALF) * (m > 1),
    "align_corners": lambda x, n, m, scale: x * (n - 1) / max(m - 1, 1),
    "asymmetric": lambda x, n, m, scale: x / scale,
    "tf_half_pixel_for_nn": lambda x, n, m, scale: (x + _HALF) / scale,
    "tf_asymmetric": lambda x, n, m, scale: x * (n / m),
    "tf_align_corners": lambda x, n, m, scale: x * ((n - 1) / max(m - 1, 1)),
    "tf_half_pixel": lambda x, n, m, scale: (x + _HALF) * (n / m) - _HALF,
    "tf_pixel_centres": lambda x, n, m, scale: (x + _HALF) * (n / m),
}
ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
# Each linear axis doubles the inputs of an output.
_MOST_LINEAR_AXES = 4


@operator
class Resize(TypedOperator):
    """To `shape`. `mode` is "linear", or for nearest neighbours one of `ROUNDINGS`. Edges are repeated.

    `scales` are outputs for each input on each axis, if the shapes do not tell them exactly. `last_axis` is
    interpolated last, which changes only the rounding.
    """

    keeps_axes = True

    shape: tuple[int, ...] = parsed(any_shape)
    mode: str = parsed(choice("linear", *ROUNDINGS))
    coordinates: str = parsed(choice(*COORDINATES), "half_pixel")
    scales: tuple[float, ...] | None = parsed(each(real), None)
    last_axis: int | None = parsed(integer(0), None)

    def _check(self) -> None:
        if len(self.shape) != len(self.input_shape):
            raise refuse("shape", self.shape, f"one with the rank of {self.input_shape}")
        if self.scales and (len(self.scales) != len(self.shape) or not all(0 < x < math.inf for x in self.scales)):
            raise refuse("scales", self.scales, "a positive number for each axis")
        if self.mode == "linear" and not (self.is_float and len(self.resized_axes) <= _MOST_LINEAR_AXES):
            raise InputError(f"a linear resize takes floats, and changes up to {_MOST_LINEAR_AXES} axes")
        super()._check()

    @cached_property
    def output_shape(self) -> tuple[int, ...]:
        return self.shape

    @property
    def resized_axes(self) -> list[int]:
        scales = self.scales or [1] * len(self.shape)
        return [axis for axis, n in enumerate(self.input_shape) if n != self.shape[axis] or scales[axis] != 1]

    def with_strides(self, inputs: Sequence[View], outputs: Sequence[View]) -> Self:
        """A register tile's rows run along the second fastest axis, and share what was interpolated before it."""
        return self.replace(last_axis=outputs[0].order[-2:][0])

    def positions(self, axis: int) -> np.ndarray:
        """Where each output lies among the inputs. Near the edges, it may lie outside them."""
        n, m = np.float32(self.input_shape[axis]), np.float32(self.shape[axis])
        scale = np.float32(self.scales[axis]) if self.scales else m / n
        return COORDINATES[self.coordinates](np.arange(self.shape[axis], dtype="float32"), n, m, scale).astype(
            "float64"
        )

    @property
    def flop(self) -> int:
        return 3 * (2 ** len(self.resized_axes) - 1) * math.prod(self.shape) * (self.mode == "linear")
