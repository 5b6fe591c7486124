"""Convolution on a GPU. A work item sums `pixels` × `vectors` × `lanes` outputs in registers.

A work-group has `channel_items` × `pixel_items` of them.
"""

import itertools
import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from tvmops.compute import formats
from tvmops.compute.formats import Format
from tvmops.compute.tiling import Tiles, minimum
from tvmops.ops import Convolution, FixedPoint, Operator
from tvmops.ops.geometry import Extent, ceil_div, round_up
from tvmops.schedules.cpu.spaces.base import Knobs
from tvmops.schedules.cpu.spaces.facts import WindowAxis
from tvmops.schedules.gpu.spaces.base import Effort, GpuSpace, Launch, up_to
from tvmops.targets import Target
from tvmops.targets.gpu import GpuTarget

HALF_PAIRS = Format("float16", "float16", "float32", depth=2)
# Spare words after each row of a local tile, which put the rows that a warp reads together in different banks.
OPERAND_SKEW, WEIGHT_SKEW = 4, 8
# Longer rows of taps stay loops.
_UNROLLED_TAPS = 7
# Every OpenCL 1.2 device with images takes this width and height.
_IMAGE_SIDE = 2048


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


class TiledSpace(ConvolutionSpace):
    """Work items read `chunk` words at a time from global memory, and leave the sharing to the caches."""

    algorithm, version = "tiled", 1

    @classmethod
    def applies(cls, op: Operator, target: Target) -> bool:
        return isinstance(op, Convolution) and op.group_inputs > 1

    def candidates(self) -> Iterator[Knobs]:
        chunks = [chunk for chunk in (1, 2, 3, 4) if self.tap_words % chunk == 0]
        # Saturating sums go channel by channel.
        chunks = [1] if isinstance(self.op.quant, FixedPoint) else list(dict.fromkeys([1, chunks[-1]]))
        for tile, chunk in itertools.product(self.register_tiles(), chunks):
            yield from self.with_work_groups(tile | {"chunk": chunk}, self.op.group_count)

    def launch(self, knobs: Knobs) -> Launch:
        pixels, width = knobs["pixels"], knobs["vectors"] * knobs["lanes"]
        registers = pixels * width + knobs["chunk"] * (pixels + width) + 2 * pixels
        return Launch(self.groups_for(knobs), knobs["channel_items"] * knobs["pixel_items"], registers)

    def effort(self, knobs: Knobs) -> Effort:
        pixels, vectors, lanes, chunk = (knobs[name] for name in ("pixels", "vectors", "lanes", "chunk"))
        steps, size = self.words / chunk, chunk * self.format.depth * self.itemsize
        sums = pixels * vectors * self.operations(lanes)
        # A CPU has two pipes of four cycles' latency, and no other work item to fill them.
        products = chunk * (max(sums, 8) if self.gpu.warp == 1 else sums)
        is_aligned = self.op.input.channel_stride % (chunk * self.format.depth) == 0
        items = knobs["channel_items"] if self.op.layout == "NHWC" else ceil_div(self.gpu.warp, knobs["pixel_items"])
        weights = chunk * vectors * max(min(items, self.gpu.warp) * lanes * 4 / 128, 1)
        instructions, stores = self.epilogue(knobs)
        return Effort(
            instructions + steps * (products + 2 * pixels + chunk * vectors + 4),
            stores + steps * (pixels * self.input_lines(knobs, size, is_aligned) + weights),
            self.words * 4 * (pixels * knobs["pixel_items"] + vectors * lanes * knobs["channel_items"]),
            steps,
        )


class GemmSpace(ConvolutionSpace):
    """Implicit GEMM: a work-group stages `chunk` words of its windows and weights in local memory."""

    algorithm, version = "gemm", 1

    @classmethod
    def applies(cls, op: Operator, target: Target) -> bool:
        return TiledSpace.applies(op, target) and not isinstance(op.quant, FixedPoint)

    def channels(self, knobs: Knobs) -> Channels:
        return super().channels(knobs)._replace(whole_blocks=True)

    @cached_property
    def run(self) -> int:
        """Words that a work item fetches at once. They lie in one tap, side by side."""
        return math.gcd(self.tap_words, 4) if self.op.layout == "NHWC" else 1

    def chunks(self) -> list[int]:
        return [chunk for chunk in (8, 16, 32) if chunk == 8 or chunk < 2 * self.words]

    def candidates(self) -> Iterator[Knobs]:
        tiles = (tile for tile in self.register_tiles() if tile["pixels"] != 6)
        for tile, chunk in itertools.product(tiles, self.chunks()):
            shapes = self.with_work_groups(tile | {"chunk": chunk}, 1, least=64)
            yield from (knobs for knobs in shapes if self.fetched(knobs) <= 32)

    def sides(self, knobs: Knobs) -> tuple[int, int]:
        """A work-group's pixels and channels."""
        return knobs["pixels"] * knobs["pixel_items"], knobs["vectors"] * knobs["lanes"] * knobs["channel_items"]

    def fetched(self, knobs: Knobs) -> int:
        """Words that a work item holds for the next step."""
        return ceil_div(sum(self.sides(knobs)) * knobs["chunk"], knobs["channel_items"] * knobs["pixel_items"])

    def launch(self, knobs: Knobs) -> Launch:
        (rows, columns), chunk = self.sides(knobs), knobs["chunk"]
        pixels, width = knobs["pixels"], knobs["vectors"] * knobs["lanes"]
        registers = pixels * width + 2 * (pixels + width) + self.fetched(knobs) * (3 if self.run == 1 else 2)
        local = 4 * (rows * (chunk + OPERAND_SKEW) + chunk * (columns + WEIGHT_SKEW))
        return Launch(self.groups_for(knobs), knobs["channel_items"] * knobs["pixel_items"], registers, local)

    def products(self, knobs: Knobs) -> tuple[float, float]:
        """Instructions and lines of local memory for one word of the reduction."""
        pixels, vectors, lanes = knobs["pixels"], knobs["vectors"], knobs["lanes"]
        across = min(knobs["channel_items"], self.gpu.warp)
        lines = pixels / 4 * max(self.gpu.warp / across / 8, 1) + vectors * max(across * lanes / 32, 1)
        return pixels * vectors * self.operations(lanes) + pixels / 4 + vectors, lines

    def effort(self, knobs: Knobs) -> Effort:
        chunk, (rows, columns) = knobs["chunk"], self.sides(knobs)
        steps, items = ceil_div(self.words, chunk), knobs["channel_items"] * knobs["pixel_items"]
        windows, weights = ceil_div(rows * chunk // self.run, items), ceil_div(columns * chunk // 4, items)
        products, reads = self.products(knobs)
        fetches = windows * self.lines(chunk // self.run, self.run * 4) + weights * self.lines(items, 16)
        instructions, stores = self.epilogue(knobs)
        # A CPU saves and restores each work item's registers at a barrier.
        barriers = 6 * self.launch(knobs).registers / self.gpu.alu_lanes if self.gpu.warp == 1 else 10
        return Effort(
            instructions + steps * (chunk * products + 20 * windows + 4 * weights + barriers),
            stores + steps * (fetches + self.gpu.local_cost * (chunk * reads + fetches)),
            steps * chunk * 4 * (rows + columns),
            1 + steps / 2,
        )


class TensorSpace(GemmSpace):
    """The implicit GEMM on tensor cores. A warp of 4 × 8 work items multiplies 16 pixels by 8 channels at once."""

    algorithm, version = "tensor", 1

    @classmethod
    def applies(cls, op: Operator, target: Target) -> bool:
        assert isinstance(target, GpuTarget)
        if target.gpu.sm < 75 or not super().applies(op, target):
            return False
        assert isinstance(op, Convolution)
        return op.dtype == "float16" or (not op.is_float and op.has_centred_weights)

    @cached_property
    def format(self) -> Format:
        return HALF_PAIRS if self.op.is_float else formats.SIGNED_BYTES

    def candidates(self) -> Iterator[Knobs]:
        vectors = up_to(self.op.group_outputs // 2, (1, 2, 4, 8))
        names = ("pixels", "vectors", "pixel_items", "channel_items", "chunk")
        for values in itertools.product((2, 4, 8), vectors, (8, 16, 32, 64), (4, 8, 16), self.chunks()):
            knobs = dict(zip(names, values, strict=True)) | {"lanes": 2}
            rows, columns = self.sides(knobs)
            is_used = rows < max(2 * self.pixels, 17) and columns < max(2 * self.op.group_outputs, 9)
            if is_used and knobs["pixel_items"] * knobs["channel_items"] <= 256 and self.fetched(knobs) <= 32:
                yield knobs

    def products(self, knobs: Knobs) -> tuple[float, float]:
        loads = (knobs["pixels"] + knobs["vectors"]) / 4
        return knobs["pixels"] * knobs["vectors"] / 2 + loads, loads


class DepthwiseSpace(ConvolutionSpace):
    """A work item slides along `pixels` neighbouring columns (ACL's M0) of `lanes` channels (its N0).

    With `image`, it reads the weights through the texture cache.
    """

    algorithm, version = "depthwise", 1

    @classmethod
    def applies(cls, op: Operator, target: Target) -> bool:
        return isinstance(op, Convolution) and op.group_inputs == 1

    def channels(self, knobs: Knobs) -> Channels:
        return Channels(1, self.op.filters, 1, knobs["lanes"], knobs["channel_items"])

    def window(self, pixels: int) -> WindowAxis:
        """The part of a row of taps that is unrolled."""
        sweep = self.op.sweeps[1]
        return WindowAxis(sweep if sweep.taps <= _UNROLLED_TAPS else sweep._replace(taps=1), pixels)

    def strips(self, pixels: int) -> int:
        output = self.op.output
        return output.batch * output.height * ceil_div(output.width, pixels)

    def candidates(self) -> Iterator[Knobs]:
        op = self.op
        has_images = self.gpu.has_images and op.is_float and max(self.words, op.filters // 2 + 64) <= _IMAGE_SIDE
        widths = up_to(op.filters, (1, 2, 3, 4, 8))
        for lanes, pixels in itertools.product(widths, up_to(op.output.width, (1, 2, 3, 4, 7, 8))):
            shapes = self.work_groups(min(ceil_div(op.filters, lanes), 32), self.strips(pixels))
            for (across, along), image in itertools.product(shapes, range(1 + (has_images and lanes % 4 == 0))):
                yield {"pixels": pixels, "lanes": lanes, "image": image, "channel_items": across, "pixel_items": along}

    def launch(self, knobs: Knobs) -> Launch:
        window, along = self.window(knobs["pixels"]), knobs["pixel_items"]
        # Inputs are used as they arrive, so about half are live at once.
        registers = knobs["lanes"] * (knobs["pixels"] + ceil_div(window.capacity, 2) + window.sweep.taps)
        groups = self.channels(knobs).blocks * ceil_div(self.strips(knobs["pixels"]), along)
        return Launch(groups, knobs["channel_items"] * along, registers)

    def effort(self, knobs: Knobs) -> Effort:
        op, pixels, lanes, window = self.op, knobs["pixels"], knobs["lanes"], self.window(knobs["pixels"])
        taps, across = window.sweep.taps, knobs["channel_items"]
        steps, is_aligned = (
            self.words / taps,
            lanes != 3 and not (op.input.channel_stride % lanes or op.filters % lanes),
        )
        if op.layout == "NHWC":
            load = self.lines(across, lanes * self.itemsize, is_aligned) * (lanes if op.group_outputs > 1 else 1)
            weights = max(min(across, self.gpu.warp) * lanes * 4 / 128, 1)
        else:
            load, weights = lanes * self.lines(knobs["pixel_items"], pixels * op.stride[1] * self.itemsize), 1
        instructions, stores = self.epilogue(knobs | {"vectors": 1})
        # Textures help on some phones and are slow on a CPU, so finding them is left to the tuner.
        weights *= 1 + knobs["image"]
        # Three lanes take the registers and the load of four.
        load *= 2 if lanes == 3 else 1
        converted = window.capacity * (2 + (op.dtype != "float32") * self.operations(lanes))
        return Effort(
            instructions + steps * (pixels * taps * self.operations(lanes) + converted + taps + 6),
            stores + steps * (window.capacity * load + taps * weights),
            max(across * lanes * self.itemsize, 64 if op.layout == "NHWC" else 0)
            * (pixels * knobs["pixel_items"] * (1 + math.prod(op.stride)) + 2 * self.words),
            steps,
        )
