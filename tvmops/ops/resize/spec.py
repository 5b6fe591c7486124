"""Resizing by nearest neighbours or by linear interpolation."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from tvmops.errors import InputError
from tvmops.ops.base import operator
from tvmops.ops.fields import any_shape, choice, each, integer, parsed, real, refuse
from tvmops.ops.typed import AnyTypedOperator
from tvmops.ops.views import View

_HALF = np.float32(0.5)
# Of each weight, where 8-bit integers are interpolated.
WEIGHT_BITS = 10


def _fixed_point(name: str, x: np.ndarray, n: int, m: int, scale: float) -> np.ndarray:
    """As TFLite has them for int8."""
    one, corner = 1 << WEIGHT_BITS, int(name == "align_corners" and m > 1)
    step = (one * (int(n) - corner) + (int(m) - corner) // 2) // (int(m) - corner)
    return (x.astype("int64") * step + (step // 2 - one // 2) * (name == "half_pixel")) / one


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
    **{f"tf_fixed_{name}": partial(_fixed_point, name) for name in ("asymmetric", "align_corners", "half_pixel")},
    "tf_pixel_centres": lambda x, n, m, scale: (x + _HALF) * (n / m),
}
ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
# Each linear axis doubles the inputs of an output.
_MOST_LINEAR_AXES = 4


@operator
class Resize(AnyTypedOperator):
    """To `shape`. `mode` is "linear", or for nearest neighbours one of `ROUNDINGS`. Edges are repeated.

    Integers are interpolated with weights of `WEIGHT_BITS`, and rounded once, with ties away from zero.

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
        most = _MOST_LINEAR_AXES if self.is_float else 2 if self.dtype in ("int8", "uint8") else -1
        if self.mode == "linear" and len(self.resized_axes) > most:
            raise InputError(
                f"a linear resize changes up to {_MOST_LINEAR_AXES} axes of floats, or 2 of 8-bit integers"
            )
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
        exact = COORDINATES[self.coordinates](np.arange(self.shape[axis], dtype="float32"), n, m, scale).astype(
            "float64"
        )
        has_integer_weights = self.mode == "linear" and not self.is_float
        return np.rint(exact * 2**WEIGHT_BITS) / 2**WEIGHT_BITS if has_integer_weights else exact

    @property
    def flop(self) -> int:
        return 3 * (2 ** len(self.resized_axes) - 1) * math.prod(self.shape) * (self.mode == "linear")
