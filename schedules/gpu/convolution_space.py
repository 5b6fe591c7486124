"""Convolution on a GPU. A work item sums `pixels` × `vectors` × `lanes` outputs in registers.

A work-group has `channel_items` × `pixel_items` of them.
"""

import itertools
import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from tvmops.ops import Convolution, FixedPoint
from tvmops.ops.geometry import Extent, ceil_div, minimum, round_up
from tvmops.schedules.gpu.space import GpuSpace, up_to
from tvmops.schedules.space import Knobs
from tvmops.schedules.tile import formats
from tvmops.schedules.tile.formats import Format
from tvmops.schedules.tile.tiling import Tiles


class Channels(NamedTuple):
    """Output channels in tiles of `vectors` × `lanes`, one for each work item, and `items` tiles in a block.

    The last tile of a group overlaps its neighbour. With `whole_blocks`, no block spans two groups.
    """

    groups: int
    outputs: int
    vectors: int
    lanes: int
    items: int
    whole_blocks: bool = False

    @property
    def cover(self) -> Tiles:
        return Tiles(self.outputs, self.vectors * self.lanes)

    @property
    def pitch(self) -> int:
        return round_up(self.cover.number, self.items if self.whole_blocks else 1)

    @property
    def blocks(self) -> int:
        return ceil_div(self.groups * self.pitch, self.items)

    def group(self, tile: Extent) -> Extent:
        return minimum(tile // self.pitch, self.groups - 1) if self.groups > 1 else 0

    def first(self, tile: Extent) -> Extent:
        """Its first channel. Spare tiles repeat real ones."""
        within = minimum(tile % self.pitch * self.cover.size, self.outputs - self.cover.size)
        return self.group(tile) * self.outputs + within


class ConvolutionSpace(GpuSpace):
    op: Convolution

    @cached_property
    def format(self) -> Format:
        op = self.op
        if op.is_float:
            return formats.FLOAT
        if isinstance(op.quant, FixedPoint):
            return formats.FIXED[op.dtype]
        has_dot_product = self.gpu.api == "cuda" and op.has_centred_weights and op.group_inputs > 1
        return formats.SIGNED_BYTES if has_dot_product else formats.WIDENING

    @cached_property
    def tap_words(self) -> int:
        return ceil_div(self.op.group_inputs, self.format.depth)

    @cached_property
    def words(self) -> int:
        return math.prod(self.op.kernel) * self.tap_words

    @cached_property
    def pixels(self) -> int:
        return self.op.output.batch * self.op.output.pixels

    def channels(self, knobs: Knobs) -> Channels:
        op = self.op
        return Channels(op.group_count, op.group_outputs, knobs["vectors"], knobs["lanes"], knobs["channel_items"])

    def groups_for(self, knobs: Knobs) -> int:
        return self.channels(knobs).blocks * ceil_div(self.pixels, knobs["pixels"] * knobs["pixel_items"])

    def input_lines(self, knobs: Knobs, size: float, is_aligned: bool) -> float:
        """Of a load in which the work items of one pixel read the same `size` bytes."""
        if self.op.layout == "NCHW":
            return self.lines(knobs["pixel_items"], self.itemsize * self.op.stride[1]) * size / self.itemsize
        sharers = min(knobs["channel_items"], self.channels(knobs).pitch, self.gpu.warp)
        return self.lines(1, size, is_aligned) / sharers

    def epilogue(self, knobs: Knobs) -> tuple[float, float]:
        """Instructions and lines to finish and store a work item's sums."""
        channels, output = self.channels(knobs), self.op.output
        stores = knobs["pixels"] * channels.vectors
        instructions = (
            40 + knobs["pixels"] * 15 + stores * self.operations(channels.lanes) * (4 if self.op.is_float else 12)
        )
        if output.layout == "NCHW":
            neighbours = knobs["pixel_items"] if self.op.layout == "NCHW" else 1
            return instructions, stores * channels.lanes * self.lines(neighbours, self.itemsize)
        is_aligned = not (output.channel_stride % channels.lanes or channels.outputs % channels.lanes)
        neighbours = channels.items if self.op.layout == "NHWC" else 1
        return instructions, stores * channels.vectors * self.lines(
            neighbours, channels.lanes * self.itemsize, is_aligned
        )


HALF_PAIRS = Format("float16", "float16", "float32", depth=2)
# Words in the widest load from local memory.
VECTOR_WORDS = 4


class DenseSpace(ConvolutionSpace):
    def register_tiles(self) -> Iterator[Knobs]:
        outputs, widest = self.op.group_outputs, self.gpu.max_lanes
        shapes = [(1, lanes) for lanes in up_to(widest, (1, 2, 4, 8))] + [(2, widest)]
        shapes = [shape for shape in shapes if math.prod(shape) <= outputs][-3:]
        for (vectors, lanes), pixels in itertools.product(shapes, up_to(self.pixels, (1, 2, 4, 6, 8))):
            yield {"pixels": pixels, "vectors": vectors, "lanes": lanes}

    def with_work_groups(self, tile: Knobs, groups: int, least: int = 16) -> Iterator[Knobs]:
        across = groups * ceil_div(self.op.group_outputs, tile["vectors"] * tile["lanes"])
        for items, along in self.work_groups(min(across, 32), min(ceil_div(self.pixels, tile["pixels"]), 64), least):
            yield tile | {"channel_items": items, "pixel_items": along}
