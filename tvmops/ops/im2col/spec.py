"""Im2col."""

import math

from tvmops.ops.base import operator
from tvmops.ops.fields import boolean, integer, parsed, refuse
from tvmops.ops.geometry import Image
from tvmops.ops.image import Windowed


@operator
class Im2Col(Windowed):
    """Copies each window into a row. The output is (N, groups, OH × OW, row length) for both layouts.

    A row runs over (ky, kx, channel) for NHWC and (channel, ky, kx) for NCHW. `has_bias` appends a 1.
    """

    groups: int = parsed(integer(1), 1)
    has_bias: bool = parsed(boolean, False)

    def _check(self) -> None:
        if self.input.channels % self.groups:
            raise refuse("groups", self.groups, f"a divisor of the input's {self.input.channels} channels")
        super()._check()

    @property
    def group_inputs(self) -> int:
        return self.input.channels // self.groups

    @property
    def row_length(self) -> int:
        return self.group_inputs * math.prod(self.kernel) + self.has_bias

    def output_for(self, image: Image) -> Image:
        rows, columns = self.sweeps_for(image)
        return Image(image.batch, self.groups, rows.outputs * columns.outputs, self.row_length, "NHWC", self.row_length)
