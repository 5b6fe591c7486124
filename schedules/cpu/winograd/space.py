"""Winograd convolution, for any kernel, groups and dilation, and on the phases of a strided one. Integers stay exact.

Knobs:
    height, width     the outputs of one Winograd tile
    pixels, vectors   the register tile of the products; its "pixels" are Winograd tiles
    batch             register tiles that a task transforms and multiplies together
    filter_blocks     how many tasks share the filters
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tvmops.ops import Conv2d, FixedPoint, Operator, Sweep
from tvmops.ops.geometry import Extent, ceil_div
from tvmops.ops.views import MAX_ELEMENTS
from tvmops.schedules.cpu.channel_space import ChannelSpace
from tvmops.schedules.cpu.facts import crossed_if_faster, lanes_of, largest_weight, word_format
from tvmops.schedules.cpu.space import FAR_BYTES, is_distinct
from tvmops.schedules.cpu.winograd.matrices import Transform, amplification, gain, largest_size, transform
from tvmops.schedules.space import Knobs, Work, doublings
from tvmops.schedules.tile import formats
from tvmops.schedules.tile.formats import Format
from tvmops.schedules.tile.tiling import Blocks, Tiles
from tvmops.targets import Target

# The promised errors: on signed data as a share of the largest output, on positive data as a share of each output.
_SIGNED_LIMIT, _POSITIVE_LIMIT = 2e-5, 1e-4
# Each unit of amplification × √terms gives 1e-8 on noise. The worst seen on periodic images was 6e-8.
_ERROR_UNIT = 7e-8
# In a plain stack of layers whose channels are normalized, errors grow by about 8% a layer. After this many layers,
# a tile of this amplification, F(4×5, 3×3), has used half of a model's 1e-4.
_GROWTH, _SAFE_DEPTH, _SAFE_AMPLIFICATION = 1.083, 20, 26.5
# That of F(2×2, 3×3), which rounds less than the direct sum does.
_LEAST_AMPLIFICATION = 2.4


def allowed_amplification(depth: int) -> float:
    """In a network that has so many float Winograd layers in a row."""
    if depth < _SAFE_DEPTH:
        return math.inf
    return max(_SAFE_AMPLIFICATION * _GROWTH ** (_SAFE_DEPTH - depth), _LEAST_AMPLIFICATION)


class TileAxis(NamedTuple):
    """Tiles of `outputs` along one axis.

    A stride of s is s interleaved convolutions of stride 1, the phases, which are summed like channels. A dilation
    of d is d interleaved convolutions with no dilation, so a tile's outputs are then d apart.
    """

    sweep: Sweep
    outputs: int

    @property
    def phases(self) -> int:
        return min(self.sweep.stride, self.sweep.taps)

    @property
    def taps(self) -> int:
        return ceil_div(self.sweep.taps, self.sweep.stride)

    @property
    def full_phases(self) -> int:
        """The first ones. The others lack the last tap, so their weights are zero at the last point, infinity."""
        return (self.sweep.taps - 1) % self.sweep.stride + 1

    @property
    def step(self) -> int:
        return self.sweep.dilation if self.sweep.taps > 1 else 1

    @property
    def size(self) -> int:
        return self.outputs + self.taps - 1

    @property
    def number(self) -> Extent:
        return ceil_div(self.sweep.outputs, self.outputs * self.step) * self.step

    @property
    def tile_inputs(self) -> int:
        """In all phases of one tile."""
        return (self.size - 1) * self.sweep.stride + self.phases

    @property
    def inputs_read(self) -> Extent:
        """By all tiles, padding included."""
        return (self.number * self.outputs - 1 + (self.taps - 1) * self.step) * self.sweep.stride + self.phases

    def origin(self, tile: Extent) -> Extent:
        return tile // self.step * (self.outputs * self.step) + tile % self.step

    def transform(self, is_integer: bool) -> Transform:
        return transform(self.outputs, self.taps, is_integer)


class WinogradSpace(ChannelSpace):
    algorithm = "winograd"
    packing_knobs = ("height", "width", "vectors")
    version = 1

    @classmethod
    def applies(cls, op: Operator, target: Target) -> bool:
        if not isinstance(op, Conv2d) or isinstance(op.quant, FixedPoint) or (op.is_float and not op.winograd):
            return False
        is_plain = all(axis.stride == 1 or axis.dilation == 1 or axis.taps == 1 for axis in op.sweeps)
        # Narrow integer groups have no dot product to gain from.
        is_narrow = op.groups > 1 and 2 * op.group_outputs <= lanes_of(word_format(target), target)
        has_channels = op.group_inputs > 1 and (op.is_float or not is_narrow)
        # A handful of outputs may all be small by chance, and there is no time to save on them.
        has_outputs = math.prod(op.output_shape) >= 64
        return is_plain and has_outputs and has_channels and any(axis.taps > axis.stride for axis in op.sweeps)

    @cached_property
    def format(self) -> Format:
        op, plain = self.op, formats.FLOAT if self.op.is_float else word_format(self.target)
        # Wider weights leave the largest tile no room for the sum of an input and a weight.
        runs = self.phases * op.group_inputs // self.run_length
        return crossed_if_faster(plain, op, self.target, self.run_length, runs) if op.has_centred_weights else plain

    def axes(self, height: int, width: int) -> tuple[TileAxis, TileAxis]:
        return TileAxis(self.op.sweeps[0], height), TileAxis(self.op.sweeps[1], width)

    @cached_property
    def phases(self) -> int:
        return math.prod(axis.phases for axis in self.axes(1, 1))

    @cached_property
    def skips_phases(self) -> bool:
        """Whether each phase is a sum of its own, so that those with zero weights can be left out."""
        has_zeros = any(axis.full_phases < axis.phases for axis in self.axes(1, 1))
        return has_zeros and self.op.is_float and self.op.group_inputs >= 8

    @cached_property
    def run_length(self) -> int:
        return self.op.group_inputs * (self.phases if self.op.group_count == 1 and not self.skips_phases else 1)

    @cached_property
    def unroll(self) -> int:
        return self.unrolls(ceil_div(self.run_length, self.format.step))[0]

    @cached_property
    def _share_of_taps_inside(self) -> tuple[float, float]:
        """The least and the greatest over all outputs."""
        fewest = most = 1.0
        for axis in self.op.sweeps:
            first = axis.position(np.arange(axis.outputs), 0)
            skipped, reached = (np.clip(ceil_div(edge - first, axis.dilation), 0, axis.taps) for edge in (0, axis.size))
            shares = (reached - skipped) / axis.taps
            fewest, most = fewest * shares.min(), most * shares.max()
        return fewest, most

    def amplification(self, height: int, width: int) -> float:
        """Of the rounding noise, by a float tile of so many outputs."""
        return math.prod(amplification(axis.outputs, axis.taps) for axis in self.axes(height, width))

    def _is_accurate(self, rows: TileAxis, columns: TileAxis) -> bool:
        op = self.op
        if op.is_float:
            # The transforms round about as much as a sum of 24 terms does.
            noise = self.amplification(rows.outputs, columns.outputs) * math.sqrt(op.group_inputs * self.phases + 24)
            # Padding shrinks an output, but not the noise that it gets from the rest of its tile.
            fewest, most = self._share_of_taps_inside
            return noise * _ERROR_UNIT <= min(_SIGNED_LIMIT * math.sqrt(most), 2 * _POSITIVE_LIMIT * fewest)
        down, across = rows.transform(is_integer=True), columns.transform(is_integer=True)
        scale = down.scale * across.scale
        operands = (
            255 * gain(down.input) * gain(across.input),
            largest_weight(op) * gain(down.weight) * gain(across.weight),
        )
        largest = sum(operands) if self.format.is_crossed else max(operands)
        return largest < 2**15 and 255 * largest_weight(op) * op.reduction * (scale & -scale) < 2**31

    def _tile_sizes(self) -> list[tuple[TileAxis, TileAxis]]:
        """The accurate sizes that multiply least for their area, since a larger tile costs more in all else."""

        def choices(axis: TileAxis) -> range:
            most = min(largest_size(not self.op.is_float) - axis.taps + 1, ceil_div(axis.sweep.outputs, axis.step) + 1)
            return range(1, 2) if axis.taps == 1 else range(2, min(most, 8) + 1)

        def area(axes: tuple[TileAxis, TileAxis]) -> int:
            return axes[0].size * axes[1].size

        def products(axes: tuple[TileAxis, TileAxis]) -> int:
            return area(axes) * axes[0].number * axes[1].number

        rows, columns = self.axes(1, 1)
        sizes = [self.axes(height, width) for height in choices(rows) for width in choices(columns)]
        largest = (self.op.filters + 64) * self.op.group_inputs * self.phases
        kept: list[tuple[TileAxis, TileAxis]] = []
        for axes in sorted(sizes, key=lambda axes: (area(axes), products(axes), axes[0].outputs)):
            is_better = not kept or products(axes) < 0.97 * products(kept[-1])
            if is_better and largest * area(axes) <= MAX_ELEMENTS // 8 and self._is_accurate(*axes):
                kept.append(axes)
        return kept

    def option_groups(self) -> list[list[Knobs]]:
        tiles = [
            {"height": rows.outputs, "width": columns.outputs} | tile
            for rows, columns in self._tile_sizes()
            for tile in self.register_tiles(self.op.input.batch * rows.number * columns.number)
        ]
        blocks = [
            {"batch": batch, "filter_blocks": filters}
            for batch in (2, 1, 3, 4, 6, 8, 16)
            for filters in doublings(1, self.filter_tiles(1).number, 4)
        ]
        return [tiles, blocks]

    def tile_count(self, knobs: Knobs) -> int:
        return self.op.input.batch * math.prod(axis.number for axis in self.axes(knobs["height"], knobs["width"]))

    def weight_bytes(self, knobs: Knobs) -> int:
        points = math.prod(axis.size for axis in self.axes(knobs["height"], knobs["width"]))
        return points * self.phases * self.op.group_inputs * self.op.filters * self.format.weight_bytes

    def fits(self, knobs: Knobs) -> bool:
        is_needed = 2 * (knobs["batch"] - 1) < 3 * ceil_div(self.tile_count(knobs), knobs["pixels"])
        return is_needed and is_distinct(knobs["filter_blocks"], self.filter_tiles(knobs["vectors"]).number)

    def work(self, knobs: Knobs) -> Work:
        op, pixels, vectors = self.op, knobs["pixels"], knobs["vectors"]
        rows, columns = self.axes(knobs["height"], knobs["width"])
        filters, filter_blocks = self.filter_tiles(vectors), self.filter_blocks(knobs)
        cover = Tiles(self.tile_count(knobs), pixels)
        blocks: Blocks = cover.blocks(knobs["batch"])
        points, tiles, tasks = rows.size * columns.size, cover.number * pixels, blocks.number * filter_blocks.number
        terms = op.group_inputs * self.phases
        register_tiles = cover.number * filters.number * points
        steps: float = register_tiles * ceil_div(terms, self.format.depth)
        for axis in (rows, columns) if self.skips_phases else ():
            steps *= 1 - (1 - axis.full_phases / axis.phases) / axis.size
        loads = pixels * vectors if self.spans_groups else pixels / (self.unroll if self.by_lane else 1)
        amounts = self.product_amounts(steps, pixels, vectors, loads, self.unroll)

        channels = filters.groups_under(filter_blocks.capacity) * op.group_inputs
        input_vectors = self.phases * ceil_div(channels * self.format.operand_bytes, self.target.isa.vector_bytes)
        effort = points * (rows.size + columns.size + 8) / 20
        amounts["tiles"], amounts["tasks"] = register_tiles, tasks
        amounts["stored"] = register_tiles * pixels * vectors
        amounts["exposed"] = self.exposed_results(register_tiles, pixels, vectors)
        amounts["input_points"] = tiles * filter_blocks.number * input_vectors * effort
        amounts["output_points"] = tiles * filters.number * vectors * effort
        amounts["results"] = math.prod(op.output_shape) / filters.lanes * (1 if op.is_float else 3)
        amounts |= self.transposing("NHWC")

        size, width = self.format.operand_bytes, vectors * filters.lanes
        weights = points * terms * width * filters.number * size
        inputs = points * blocks.capacity * pixels * channels * self.phases * size
        sums = points * blocks.capacity * pixels * width * 4
        images = self.traffic - math.prod(op.weight_shape) * self.itemsize
        task = inputs + sums + weights / filter_blocks.number
        self.read(amounts, images + weights, images + weights)
        self.read(amounts, weights * (blocks.number - 1), task)
        passes = 1 if op.group_count > 1 else filter_blocks.capacity
        self.read(amounts, inputs * tasks * (passes + 1), inputs + sums + weights / filters.number)
        self.read(amounts, 2 * sums * blocks.number * filters.number, inputs + sums)
        self.read(amounts, weights * (cover.number - blocks.number), terms * (width + pixels) * size)
        amounts["unpredicted"] = images * (images > FAR_BYTES)
        # A block of groups reads and writes short stretches of each pixel, which defeats the prefetcher.
        if op.group_count > 1:
            amounts["scattered"] = images * (filter_blocks.number > 1) * 64 / (64 + channels * self.itemsize)
        return Work(amounts, tasks, self.seams(knobs))
