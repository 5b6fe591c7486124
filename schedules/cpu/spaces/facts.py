"""Choices that follow from the operator and the target alone. Config lists and schedules must agree on them."""

from typing import NamedTuple

import numpy as np

from tvmops.compute import formats
from tvmops.compute.formats import Format
from tvmops.ops import Convolution, FixedPoint, Image, Sweep
from tvmops.ops.geometry import Extent
from tvmops.targets import Target


def word_format(target: Target) -> Format:
    """The fastest exact product of int16 operands."""
    return formats.PAIRS if target.arch == "x86_64" else formats.WIDENING


def format_for(op: Convolution, target: Target, lanewise: bool, any_weights: bool = True) -> Format:
    """`lanewise` rules out dot products. Without `any_weights`, the schedule cannot correct for a weight zero point."""
    if op.is_float:
        return formats.FLOAT
    if isinstance(op.quant, FixedPoint):
        return formats.FIXED[op.dtype]
    if lanewise:
        is_exact = (op.reduction + 1) * 255 * largest_weight(op) <= 2**24
        return formats.FLOAT if is_exact and target.arch == "x86_64" else formats.WIDENING
    if any_weights or op.has_centred_weights:
        if "dotprod" in target.features:
            return formats.SIGNED_BYTES
        if "avx512vnni" in target.features or ("avxvnni" in target.features and target.vector_bytes == 32):
            return formats.MIXED_BYTES
    return word_format(target)


def largest_weight(op: Convolution) -> int:
    """The greatest magnitude of a quantized weight less its zero point."""
    return 128 if op.has_centred_weights else 255


def lanes_of(format: Format, target: Target) -> int:
    """Words in a vector of operands."""
    return target.vector_bytes // (format.operand_bytes * format.depth)


def registers_per_sum(format: Format) -> int:
    """Registers that hold the sums of one vector of operands."""
    return np.dtype(format.accumulator).itemsize // (format.operand_bytes * format.depth)


def in_layout(image: Image, layout: str) -> Image:
    """The image as an algorithm that works in `layout` sees it: itself, or a dense copy."""
    return image if image.layout == layout else image._replace(layout=layout, channel_stride=image.channels)


def needs_transpose(image: Image, layout: str) -> bool:
    is_vector = image.channels == 1 or (isinstance(image.pixels, int) and image.pixels == 1)
    return image.layout != layout and not (is_vector and image.is_dense)


class WindowAxis(NamedTuple):
    """One axis of a staged copy, which serves up to `outputs` neighbouring outputs.

    The copy holds consecutive inputs or, where stride or dilation would leave most of those unread, each output's taps.
    """

    sweep: Sweep
    outputs: Extent

    @property
    def is_expanded(self) -> bool:
        if isinstance(self.outputs, int):
            return self.sweep.taps * self.outputs < self.sweep.span(self.outputs)
        return self.sweep.taps < self.sweep.stride

    def positions(self, outputs: Extent) -> Extent:
        return outputs * self.sweep.taps if self.is_expanded else self.sweep.span(outputs)

    @property
    def capacity(self) -> Extent:
        return self.positions(self.outputs)

    def position(self, output: Extent, tap: Extent) -> Extent:
        if self.is_expanded:
            return output * self.sweep.taps + tap
        return output * self.sweep.stride + tap * self.sweep.dilation
