"""The operators that networks have around their convolutions: pooling, softmax, and those that only move data.

All are dense NHWC. A tensor of another rank is passed as the four-axis shape that has the same elements in memory.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from tvmops.ops.base import Activated, Operator, Windowed
from tvmops.ops.fields import INT32_MAX, choice, integer, integers, is_sequence, parsed, real, refuse
from tvmops.ops.geometry import Extent, Image

# Sums of 8-bit values stay exact in float32, and so do their quotients' integer parts.
MAX_QUANTIZED_WINDOW = 2**15
_amounts = integers(-INT32_MAX, (4,), "four integers")


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Pool(Windowed, Activated):
    """The "max" or "average" of each window's taps inside the input. A NaN wins a maximum.

    An average also divides by the taps in `counted_padding`. Under Quant with rounding "fp32" it is requantized like
    `GlobalAvgPool`. With "tflite" it is the quotient of the raw sum, ties away from zero, and scales play no part.
    "mean" is TFLite's MEAN of integers, which divides the multiplier of the scale ratio by the window's size.
    """

    function: str = parsed(choice("max", "average", "mean"))
    counted_padding: tuple[int, int, int, int] = parsed(integers(0, (4,), "(top, left, bottom, right)"), (0, 0, 0, 0))

    def _check(self) -> None:
        super()._check()
        if any(max(axis.before, axis.after) >= axis.reach or axis.dilation > axis.size for axis in self.sweeps):
            raise refuse("padding", self.padding, "so small that every window has a tap inside the input")
        most = INT32_MAX // 512 if self.function == "mean" else MAX_QUANTIZED_WINDOW
        if not self.is_float and self.function != "max" and math.prod(self.kernel) > most:
            raise refuse("kernel", self.kernel, f"at most {most:,} taps for a quantized {self.function}")

    def output_for(self, image: Image, maximum: Callable[[Extent, Extent], Extent] = max) -> Image:
        rows, columns = self.sweeps_for(image, maximum)
        return Image.dense(image.batch, rows.outputs, columns.outputs, image.channels)

    @property
    def kind(self) -> str:
        return f"{self.function} pool"

    @property
    def flop(self) -> int:
        return self.output.size * math.prod(self.kernel)


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class _Named(Operator):
    @property
    def kind(self) -> str:
        return type(self).__name__.lower()


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Softmax(_Named):
    """Of each pixel's channels, in float32."""

    def output_for(self, image: Image, maximum: Callable[[Extent, Extent], Extent] = max) -> Image:
        return image


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Transpose(_Named):
    """Exchanges height and width. Any permutation, a channel shuffle too, is a few of these on other shapes."""

    def output_for(self, image: Image, maximum: Callable[[Extent, Extent], Extent] = max) -> Image:
        return image._replace(height=image.width, width=image.height)


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Pad(_Named):
    """Adds elements of `value` `before` and `after` each axis. A negative amount crops."""

    before: tuple[int, int, int, int] = parsed(_amounts)
    after: tuple[int, int, int, int] = parsed(_amounts)
    value: float = parsed(real, 0.0)

    def _check(self) -> None:
        if any(size + min(a, 0) + min(b, 0) < 1 for size, a, b in self._axes):
            raise refuse("(before, after)", (self.before, self.after), f"amounts that keep some of {self.input_shape}")
        super()._check()

    @property
    def _axes(self) -> list[tuple[int, int, int]]:
        return list(zip(self.input_shape, self.before, self.after, strict=True))

    def output_for(self, image: Image, maximum: Callable[[Extent, Extent], Extent] = max) -> Image:
        return Image.dense(*map(sum, self._axes))


def _channel_counts(name: str, value: Any) -> tuple[int, ...]:
    if not is_sequence(value):
        raise refuse(name, value, "a list of channel counts")
    return tuple(integer(1)(name, count) for count in value)


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Concatenate(_Named):
    """Appends to each pixel the channels of further inputs, which have `others` channels each."""

    others: tuple[int, ...] = parsed(_channel_counts)

    def output_for(self, image: Image, maximum: Callable[[Extent, Extent], Extent] = max) -> Image:
        return Image.dense(*image[:3], image.channels + sum(self.others))
