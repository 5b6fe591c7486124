"""Pooling: of whole images, and under a sliding window."""

import math
from collections.abc import Sequence
from typing import Self

from tvmops.ops.base import operator
from tvmops.ops.fields import INT32_MAX, choice, integers, parsed, refuse
from tvmops.ops.geometry import Image
from tvmops.ops.image import ActivatedImage, Windowed
from tvmops.ops.quantization import FixedPoint
from tvmops.ops.typed import Activated
from tvmops.ops.views import View

# Sums of 8-bit values stay exact in float32, and so do their quotients' integer parts.
MAX_QUANTIZED_WINDOW = 2**15


@operator
class GlobalAvgPool(ActivatedImage):
    """The mean of each channel of each image. The output is (N, 1, 1, C), or (N, C, 1, 1) for NCHW."""

    is_tuned_in_models = True

    def _check(self) -> None:
        if self.dtype == "int16":
            raise refuse("dtype", self.dtype, "'float32', 'float16', 'int8' or 'uint8' for GlobalAvgPool")
        if isinstance(self.quant, FixedPoint):
            raise refuse("quant", self.quant, "a Quant for GlobalAvgPool")
        super()._check()

    def output_for(self, image: Image) -> Image:
        return Image(image.batch, 1, 1, image.channels, self.layout, self.output_channel_stride or image.channels)

    @property
    def kind(self) -> str:
        return "pooling"

    @property
    def flop(self) -> int:
        return math.prod(self.input_shape)


@operator
class Pool(Windowed, Activated):
    """The "max" or "average" of each window's taps inside the input. A NaN wins a maximum.

    An average also divides by the taps in `counted_padding`. Under Quant with rounding "fp32" it is requantized like
    `GlobalAvgPool`. With "tflite" it is the quotient of the raw sum, ties away from zero, and scales play no part.
    "mean" is TFLite's MEAN of integers, which divides the multiplier of the scale ratio by the window's size.
    """

    keeps_axes = True

    function: str = parsed(choice("max", "average", "mean"))
    counted_padding: tuple[int, int, int, int] = parsed(integers(0, (4,), "(top, left, bottom, right)"), (0, 0, 0, 0))

    def _check(self) -> None:
        if self.layout != "NHWC":
            raise refuse("layout", self.layout, "'NHWC' for Pool")
        super()._check()
        if any(max(axis.before, axis.after) >= axis.reach or axis.dilation > axis.size for axis in self.sweeps):
            raise refuse("padding", self.padding, "so small that every window has a tap inside the input")
        most = INT32_MAX // 512 if self.function == "mean" else MAX_QUANTIZED_WINDOW
        if not self.is_float and self.function != "max" and math.prod(self.kernel) > most:
            raise refuse("kernel", self.kernel, f"at most {most:,} taps for a quantized {self.function}")

    def output_for(self, image: Image) -> Image:
        rows, columns = self.sweeps_for(image)
        return Image.dense(image.batch, rows.outputs, columns.outputs, image.channels)

    def with_strides(self, inputs: Sequence[View], outputs: Sequence[View]) -> Self:
        return self

    @property
    def kind(self) -> str:
        return f"{self.function} pool"

    @property
    def flop(self) -> int:
        return self.output.size * math.prod(self.kernel)
