"""A transposed convolution as ordinary ones, with no products of inserted zeros.

The outputs that are equal modulo the stride form a phase. A phase has its own taps, which fall on neighbouring inputs,
so it is a convolution. Phases that read the same inputs are the channels of one wider convolution.
"""

import itertools
import math
from typing import NamedTuple

from tvmops.ops import Conv2d, ConvTranspose2d, Quant
from tvmops.ops.geometry import ceil_div
from tvmops.ops.transposed.spec import Spread


class Phases(NamedTuple):
    """Neighbouring phases of one axis that read the same inputs."""

    axis: Spread
    first: int
    number: int
    taps: int  # of each; 0 if its outputs are the bias alone
    origin: int  # the input under the first of those, for the first output
    surplus: int  # each has so many more outputs than the axis has inputs

    @property
    def dilation(self) -> int:
        return self.axis.dilation * self.axis.period // self.axis.stride if self.taps > 1 else 1

    @property
    def skipped(self) -> int:
        """The convolution's first outputs, which the padding cuts off."""
        return max(self.origin, 0)

    @property
    def pads(self) -> tuple[int, int]:
        return max(-self.origin, 0), max(self.origin + self.surplus + max(self.taps - 1, 0) * self.dilation, 0)

    @property
    def last_taps(self) -> list[int]:
        """For each phase, the kernel's tap that reads the first input. The others lie whole periods before it."""
        axis = self.axis
        shift = axis.before - self.origin * axis.stride
        return [(phase + shift) // axis.dilation for phase in range(self.first, self.first + self.number)]


def _phases(axis: Spread, are_joined: bool) -> list[Phases]:
    joined: list[Phases] = []
    for phase in range(axis.stride):
        distances = (phase + axis.before - tap * axis.dilation for tap in range(axis.taps))
        inputs = [distance // axis.stride for distance in distances if distance % axis.stride == 0]
        own = Phases(
            axis, phase, 1, len(inputs), min(inputs, default=0), ceil_div(axis.outputs(0) - phase, axis.stride)
        )
        if are_joined and joined and joined[-1][3:] == own[3:]:
            joined[-1] = joined[-1]._replace(number=joined[-1].number + 1)
        else:
            joined.append(own)
    return joined


class Part(NamedTuple):
    """One of the convolutions. Its output channels are (row phase, column phase, channel), and its output is NHWC.

    A part with no taps has one input channel, of zeros.
    """

    op: Conv2d
    rows: Phases
    columns: Phases

    @property
    def has_taps(self) -> bool:
        return bool(self.rows.taps and self.columns.taps)


def parts_of(op: ConvTranspose2d) -> list[Part]:
    """They read the input as `op` does."""
    down, across = op.spreads
    # Channels must stay in their groups.
    columns = _phases(across, op.groups == 1)
    # Rows of phases are stored apart, which takes short vectors if a row's length is odd.
    run = op.filters * (columns[0].number if op.output.is_dense else 1)
    rows = _phases(down, op.groups == 1 and (run < 16 or run % 4 == 0))
    return [Part(_convolution(op, *pair), *pair) for pair in itertools.product(rows, columns)]


def _convolution(op: ConvTranspose2d, rows: Phases, columns: Phases) -> Conv2d:
    count, quant = math.prod(side.number for side in (rows, columns)), op.quant
    if isinstance(quant, Quant) and isinstance(quant.weight_scale, tuple):
        quant = quant.replace(weight_scale=quant.weight_scale * count)
    (top, bottom), (left, right) = rows.pads, columns.pads
    convolution = Conv2d(
        op.input_shape,
        **{name: getattr(op, name) for name in ("dtype", "layout", "input_channel_stride", "activation", "groups")},
        quant=quant,
        weight_dtype=op.weight_dtype,
        winograd=op.winograd,
        accumulate=op.accumulate,
        out_channels=count * op.filters,
        kernel=(rows.taps or 1, columns.taps or 1),
        dilation=(rows.dilation, columns.dilation),
        padding=(top, left, bottom, right),
        weight_layout="OHWI",
        output_layout="NHWC",
    )
    if rows.taps and columns.taps:
        return convolution
    return convolution.replace(input_shape=op.input._replace(channels=1).shape, input_channel_stride=None, groups=1)
