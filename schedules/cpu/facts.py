"""Choices that follow from the operator and the target alone. Config lists and schedules must agree on them."""

import math
from typing import NamedTuple

import numpy as np

from tvmops.ops import Convolution, FixedPoint, Image, Sweep
from tvmops.ops.convolution.spec import HALF_TERMS
from tvmops.ops.geometry import Extent
from tvmops.schedules.tile import formats
from tvmops.schedules.tile.formats import Format
from tvmops.targets import Target


def word_format(target: Target) -> Format:
    """The fastest exact product of int16 operands."""
    return {"x86_64": formats.PAIRS, "aarch64": formats.WIDENING, "armv7": formats.WIDENING}[target.arch]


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
        if "dotprod" in target.isa.features:
            return formats.SIGNED_BYTES
        if "avx512vnni" in target.isa.features or ("avxvnni" in target.isa.features and target.isa.vector_bytes == 32):
            return formats.MIXED_BYTES
    return word_format(target)


def sums_in_halves(op: Convolution, target: Target) -> bool:
    """A partial sum takes at least eight channels from each tap of a row, which limits the kernel's width."""
    return op.accumulate == "float16" and "fullfp16" in target.isa.features and 8 * op.kernel[1] <= HALF_TERMS


def crossed_if_faster(format: Format, op: Convolution, target: Target, run_length: int, runs: int) -> Format:
    """Crossing adds work for each input and for each sum, which only many filters and long sums repay."""
    is_long = run_length >= 16 and run_length * runs >= 80
    is_large = is_long and op.group_outputs >= 32 and op.output.batch * op.output.pixels >= 8
    return (
        formats.CROSSED_PAIRS
        if format == formats.PAIRS and target.core.adds_outpace_multiplies and is_large
        else format
    )


def largest_weight(op: Convolution) -> int:
    """The greatest magnitude of a quantized weight less its zero point."""
    return 128 if op.has_centred_weights else 255


def lanes_of(format: Format, target: Target) -> int:
    """Sums that one vector of weights serves. Armv7 widens from half a register."""
    if format == formats.WIDENING and target.arch == "armv7":
        return target.isa.lanes
    if format == formats.BYTE_PAIRS:
        return target.isa.lanes
    return target.isa.vector_bytes // min(format.operand_bytes * format.depth, 4)


def registers_per_sum(format: Format, target: Target) -> int:
    """Registers that hold the sums of one vector of weights."""
    return lanes_of(format, target) * np.dtype(format.accumulator).itemsize // target.isa.vector_bytes


def _is_fused(format: Format, target: Target) -> bool:
    """Whether one instruction multiplies and adds."""
    if format in formats.FIXED.values():
        return False
    if format == formats.FLOAT:
        return target.arch == "aarch64" or not target.isa.features.isdisjoint({"fma", "vfp4"})
    return "neon" in target.isa.features or format.operand_bytes == 1


def multiplies_by_lane(format: Format, target: Target) -> bool:
    """Armv7's float32 form that takes a lane is unfused, and TVM makes LLVM fuse wherever it can."""
    return target.isa.multiplies_by_lane and not (
        target.arch == "armv7" and "vfp4" in target.isa.features and format == formats.FLOAT
    )


def spare_registers(format: Format, target: Target, scalars: int, vectors: int, operands: int | None = None) -> int:
    """What the sums of an outer product and its `operands` leave. By default: its shorter side, and one more."""
    operands = min(scalars, vectors) + 1 if operands is None else operands
    words = format.step // format.depth
    # An unfused product passes through a register. On Armv7, LLVM spills well before all are taken.
    reserved = (not _is_fused(format, target)) + 2 * (target.arch == "armv7")
    return target.isa.registers - (reserved + operands) * words - scalars * vectors * registers_per_sum(format, target)


def product_amounts(format: Format, target: Target, steps: float, sums: int, loads: float) -> dict[str, float]:
    """The work of `steps` words of a tile with so many vectors of sums, and so many loads for each word."""
    products = sums * registers_per_sum(format, target)
    # Two pipes of four cycles' latency need eight multiply-adds in flight. A separate addition takes only one cycle.
    in_flight = 8 if _is_fused(format, target) else 0
    additions = 0 if in_flight else 8 if format in formats.FIXED.values() else 1
    return {
        "products": steps * products,
        "crossed" if format.is_crossed else "additions": steps * products * additions,
        **({"widening": steps * products} if format == formats.WIDENING and "neon" in target.isa.features else {}),
        "loads": steps * loads,
        "stalls": steps * (max(products, loads, in_flight) - products),
        "tight": steps * max(in_flight + 2 - products, 0) * (in_flight > 0),
    }


def as_one_row(pixels: Extent) -> tuple[Sweep, Sweep]:
    """The sweeps of a pointwise operator, which need not know where rows end."""
    return Sweep(1, 1, 1, 1, 0, 1), Sweep(pixels, 1, 1, 1, 0, pixels)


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


class PlaneColumns(NamedTuple):
    """A row of a staged plane, which serves `outputs` neighbouring outputs.

    Under a stride the row is split into phases, each with every stride-th input, so that a tap is again contiguous.
    """

    sweep: Sweep
    outputs: int

    @property
    def _period(self) -> int:
        """Taps this far apart share a phase."""
        return self.sweep.stride // math.gcd(self.sweep.stride, self.sweep.dilation)

    @property
    def phases(self) -> int:
        return min(self._period, self.sweep.taps)

    def _shift(self, tap: Extent) -> Extent:
        return tap // self._period * (self._period * self.sweep.dilation // self.sweep.stride)

    @property
    def length(self) -> int:
        return self.outputs + self._shift(self.sweep.taps - 1)

    def position(self, output: Extent, tap: Extent) -> Extent:
        return tap % self._period * self.length + self._shift(tap) + output
