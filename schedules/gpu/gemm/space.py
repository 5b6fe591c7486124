"""The configs of convolution as a matrix product through local memory, with or without tensor cores."""

import itertools
import math
from collections.abc import Iterable, Iterator
from functools import cached_property

from tvmops.ops import Convolution, FixedPoint, Operator
from tvmops.ops.geometry import Extent, ceil_div
from tvmops.schedules.gpu.convolution_space import HALF_PAIRS, VECTOR_WORDS, Channels, DenseSpace
from tvmops.schedules.gpu.space import Effort, Grid, up_to
from tvmops.schedules.gpu.tiled.space import TiledSpace
from tvmops.schedules.space import Knobs
from tvmops.schedules.tile import formats
from tvmops.schedules.tile.formats import Format
from tvmops.targets import Target

# A grid with this many work items for each unit is busy enough without splitting the reduction.
_BUSY_ITEMS = 512
_BANKS = 32


def swizzled(row: Extent, word: Extent, pitch: int = _BANKS, piece: int = VECTOR_WORDS) -> Extent:
    """A word's place in rows of `pitch`. The pieces of a row change places, so that those which a warp reads together
    lie in different banks. Padding would do that too, but `cp.async` is fastest into whole, aligned lines."""
    line = min(pitch, _BANKS)
    return row * pitch + (word // piece ^ row // (_BANKS // line) % (line // piece)) * piece + word % piece


class GemmSpace(DenseSpace):
    """Implicit GEMM: a work-group stages `chunk` words of its windows and weights in local memory.

    With `splits`, it has so many sets of work items, which share each chunk and add up their sums in the end. That
    keeps the GPU busy on a deep layer with few outputs. With `stages`, it copies asynchronously into so many buffers.
    """

    algorithm, version = "gemm", 2
    part = VECTOR_WORDS  # words that a split multiplies at once
    multiplies_asynchronously = False

    @classmethod
    def applies(cls, op: Operator, target: Target) -> bool:
        return TiledSpace.applies(op, target) and isinstance(op, Convolution) and not isinstance(op.quant, FixedPoint)

    def channels(self, knobs: Knobs) -> Channels:
        return super().channels(knobs)._replace(whole_blocks=True)

    @cached_property
    def copies_asynchronously(self) -> bool:
        """Whether the GPU can, and the input already consists of aligned words of operands."""
        op, depth = self.op, self.format.depth
        is_aligned = op.layout == "NHWC" and op.group_inputs % depth == op.input.channel_stride % depth == 0
        return self.gpu.copies_asynchronously and is_aligned and op.dtype == self.format.operand

    def run(self, knobs: Knobs) -> int:
        """Words that a work item fetches at once. They lie in one tap, side by side."""
        if "stages" in knobs:
            return math.gcd(self.tap_words, self.op.input.channel_stride // self.format.depth, VECTOR_WORDS)
        return math.gcd(self.tap_words, VECTOR_WORDS) if self.op.layout == "NHWC" else 1

    def tiles(self) -> Iterator[Knobs]:
        """Register tiles, in the shapes of one split."""
        for tile in (tile for tile in self.register_tiles() if tile["pixels"] != 6):
            yield from self.with_work_groups(tile, 1, least=32 if self.gpu.warp > 1 else 64)

    def candidates(self) -> Iterator[Knobs]:
        for tile in self.tiles():
            items = self.items(tile)
            is_idle = self.groups_for(tile) * items < _BUSY_ITEMS * self.gpu.units
            yield from self._with_steps(tile)
            for splits in up_to(min(self.words // self.part, 512 // items) * is_idle, (2, 4, 8, 16)):
                yield from self._with_steps(tile | {"splits": splits})

    def _with_steps(self, tile: Knobs) -> Iterator[Knobs]:
        least = max(self.part * tile.get("splits", 1), 8)
        for chunk in (chunk for chunk in (least, 2 * least, 4 * least) if chunk == least or chunk < 2 * self.words):
            knobs = tile | {"chunk": chunk}
            if self.fetched(knobs) <= 32 and not (self.copies_asynchronously and "splits" in knobs):
                yield knobs
            if self.copies_asynchronously:
                # A stage beyond the last step would stay empty.
                depths = sorted({min(stages, self.steps(knobs) + 1) for stages in (3, 5)})
                options = (knobs | {"stages": stages} for stages in depths)
                yield from (option for option in options if self.fetched(option) <= 24 * self.run(option))

    def items(self, knobs: Knobs) -> int:
        return knobs.get("splits", 1) * knobs["channel_items"] * knobs["pixel_items"]

    def sides(self, knobs: Knobs) -> tuple[int, int]:
        """A work-group's pixels and channels."""
        return knobs["pixels"] * knobs["pixel_items"], knobs["vectors"] * knobs["lanes"] * knobs["channel_items"]

    def steps(self, knobs: Knobs) -> int:
        return ceil_div(self.words, knobs["chunk"])

    def buffers(self, knobs: Knobs) -> int:
        return min(knobs.get("stages", 1), self.steps(knobs))

    def operand_place(self, knobs: Knobs, row: Extent, word: Extent) -> Extent:
        """In a buffer."""
        return swizzled(row, word, knobs["chunk"], self.part)

    def fetched(self, knobs: Knobs) -> int:
        """Words that a work item fetches for one step."""
        return ceil_div(sum(self.sides(knobs)) * knobs["chunk"], self.items(knobs))

    def fragments(self, knobs: Knobs) -> int:
        """Registers for the factors of a work item's products."""
        return 2 * (knobs["pixels"] + knobs["vectors"] * knobs["lanes"])

    def grid(self, knobs: Knobs) -> Grid:
        pixels, width, items = knobs["pixels"], knobs["vectors"] * knobs["lanes"], self.items(knobs)
        (rows, columns), run = self.sides(knobs), self.run(knobs)
        if "stages" in knobs:
            held = 3 * ceil_div(rows * knobs["chunk"], items * run)  # addresses
        else:
            held = self.fetched(knobs) * (3 if run == 1 else 2)
        staged = 4 * self.buffers(knobs) * knobs["chunk"] * (rows + columns)
        partial = 4 * items * pixels * width * ("splits" in knobs)
        # Only CUDA can put one array in the place of another.
        local = max(staged, partial) if self.gpu.api == "cuda" else staged + partial
        return Grid(self.groups_for(knobs), items, pixels * width + self.fragments(knobs) + held, local)

    def products(self, knobs: Knobs) -> tuple[float, float]:
        """Instructions and lines of local memory for one word of the reduction."""
        pixels, vectors, lanes = knobs["pixels"], knobs["vectors"], knobs["lanes"]
        across = min(knobs["channel_items"], self.gpu.warp)
        lines = pixels / 4 * max(self.gpu.warp / across / 8, 1) + vectors * max(across * lanes / 32, 1)
        return pixels * vectors * self.operations(lanes) + pixels / 4 + vectors, lines

    def effort(self, knobs: Knobs) -> Effort:
        chunk, splits, (rows, columns) = knobs["chunk"], knobs.get("splits", 1), self.sides(knobs)
        steps, items, run = self.steps(knobs), self.items(knobs), self.run(knobs)
        windows, weights = ceil_div(rows * chunk // run, items), ceil_div(columns * chunk // 4, items)
        products, reads = (amount * chunk / splits for amount in self.products(knobs))
        fetches = windows * self.lines(chunk // run, run * 4) + weights * self.lines(items, 16)
        instructions, stores = (amount / min(splits, knobs["pixels"]) for amount in self.epilogue(knobs))
        # A CPU saves and restores each work item's registers at a barrier.
        barriers = 6 * self.grid(knobs).registers / self.gpu.alu_lanes if self.gpu.warp == 1 else 10
        joined = (splits > 1) * (knobs["pixels"] + max(knobs["pixels"], splits)) * knobs["vectors"] * knobs["lanes"]
        return Effort(
            instructions + joined + barriers * (splits > 1) + steps * (20 * windows + 4 * weights + barriers),
            steps * fetches,
            steps * chunk * 4 * (rows + columns),
            1 + (steps - 1) / max(2 * knobs.get("stages", 1) - 2, 2),
            steps * products,
            stores,
            joined + steps * (reads + fetches),
            steps * (1 if "stages" in knobs else 2) + 2 * (splits > 1),
        )


class TensorSpace(GemmSpace):
    """The implicit GEMM on tensor cores. A warp of 8 × 4 work items multiplies 16 channels by 8 pixels at once."""

    algorithm, version = "tensor", 2
    part = 16
    _most_items = 256
    _always_tried = (8, 16)  # pixels and channels of a tile that may be mostly empty

    @classmethod
    def applies(cls, op: Operator, target: Target) -> bool:
        assert target.api
        if target.gpu.sm < 75 or not super().applies(op, target):
            return False
        assert isinstance(op, Convolution)
        return op.dtype == "float16" or (not op.is_float and op.has_centred_weights)

    @cached_property
    def format(self) -> Format:
        return HALF_PAIRS if self.op.is_float else formats.SIGNED_BYTES

    def tiles(self) -> Iterator[Knobs]:
        return self._tiles_of(
            (2, 4, 8, 14, 16), up_to(self.op.group_outputs // 2, (1, 2, 4, 8)), (4, 8, 16, 32), (8, 16, 32)
        )

    def _tiles_of(self, *choices: Iterable[int]) -> Iterator[Knobs]:
        """The `choices` are for pixels, vectors, pixel items and channel items. Over half of a tile must be used."""
        for values in itertools.product(*choices):
            knobs = dict(zip(("pixels", "vectors", "pixel_items", "channel_items"), values, strict=True)) | {"lanes": 2}
            (rows, columns), (least_rows, least_columns) = self.sides(knobs), self._always_tried
            is_used = (rows < 2 * self.pixels or rows <= least_rows) and (
                columns < 2 * self.op.group_outputs or columns <= least_columns
            )
            if is_used and self.items(knobs) <= self._most_items:
                yield knobs

    def products(self, knobs: Knobs) -> tuple[float, float]:
        loads = (knobs["pixels"] / 2 + 2 * knobs["vectors"]) / self.part
        return knobs["pixels"] * knobs["vectors"] * 3 / 8 + loads, 4 * loads


class WarpgroupSpace(TensorSpace):
    """The implicit GEMM with Hopper's `wgmma`. A warpgroup of 32 × 4 work items multiplies 64 channels by all its
    pixels at once, straight from shared memory and in the background."""

    algorithm, version = "warpgroup", 1
    part = 32
    _most_items, _always_tried = 512, (0, 0)
    multiplies_asynchronously = True

    @classmethod
    def applies(cls, op: Operator, target: Target) -> bool:
        return target.gpu.has_warpgroups and super().applies(op, target)

    def tiles(self) -> Iterator[Knobs]:
        return self._tiles_of((4, 8, 16, 28, 32, 56, 64), (1, 2, 4), (4, 8), (32, 64, 128))

    def candidates(self) -> Iterator[Knobs]:
        return (knobs for knobs in super().candidates() if "stages" in knobs)

    def operand_place(self, knobs: Knobs, row: Extent, word: Extent) -> Extent:
        """Part by part, each under PTX's 128-byte swizzle."""
        return word // self.part * self.sides(knobs)[0] * self.part + swizzled(row, word % self.part)

    def fragments(self, knobs: Knobs) -> int:
        return 0

    def products(self, knobs: Knobs) -> tuple[float, float]:
        return knobs["pixels"] * knobs["vectors"] / 4, knobs["vectors"] * (knobs["pixels"] + 16) / 32
