"""Global average pooling."""

import dataclasses
import math
from collections.abc import Callable

from tvmops.ops.base import Activated
from tvmops.ops.fields import refuse
from tvmops.ops.geometry import Extent, Image
from tvmops.ops.quantization import FixedPoint


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class GlobalAvgPool(Activated):
    """The mean of each channel of each image. The output is (N, 1, 1, C), or (N, C, 1, 1) for NCHW."""

    def _check(self) -> None:
        if self.dtype == "int16":
            raise refuse("dtype", self.dtype, "'float32', 'float16', 'int8' or 'uint8' for GlobalAvgPool")
        if isinstance(self.quant, FixedPoint):
            raise refuse("quant", self.quant, "a Quant for GlobalAvgPool")
        super()._check()

    def output_for(self, image: Image, maximum: Callable[[Extent, Extent], Extent] = max) -> Image:
        return Image(image.batch, 1, 1, image.channels, self.layout, self.output_channel_stride or image.channels)

    @property
    def kind(self) -> str:
        return "pooling"

    @property
    def flop(self) -> int:
        return math.prod(self.input_shape)
