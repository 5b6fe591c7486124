"""The configs of convolution as a matrix product through local memory, with or without tensor cores."""

import itertools
import math
from collections.abc import Iterator
from functools import cached_property

from tvmops.ops import Convolution, FixedPoint, Operator
from tvmops.ops.geometry import ceil_div
from tvmops.schedules.gpu.convolution_space import HALF_PAIRS, Channels, DenseSpace
from tvmops.schedules.gpu.space import Effort, Grid, up_to
from tvmops.schedules.gpu.tiled.space import TiledSpace
from tvmops.schedules.space import Knobs
from tvmops.schedules.tile import formats
from tvmops.schedules.tile.formats import Format
from tvmops.targets import Target

# Spare words after each row of a local tile, which put the rows that a warp reads together in different banks.
OPERAND_SKEW, WEIGHT_SKEW = 4, 8
# With more outputs than this for each unit, a layer fills the GPU without splitting its sums.
_SPLIT_OUTPUTS = 4096


class GemmSpace(DenseSpace):
    """Implicit GEMM: a work-group stages `chunk` words of its windows and weights in local memory.

    With `splits`, it has so many sets of work items, each with a `chunk` of its own, whose sums it adds in the end.
    That keeps the GPU busy on a deep layer with few outputs.
    """

    algorithm, version = "gemm", 1

    @classmethod
    def applies(cls, op: Operator, target: Target) -> bool:
        return TiledSpace.applies(op, target) and isinstance(op, Convolution) and not isinstance(op.quant, FixedPoint)

    def channels(self, knobs: Knobs) -> Channels:
        return super().channels(knobs)._replace(whole_blocks=True)

    @cached_property
    def run(self) -> int:
        """Words that a work item fetches at once. They lie in one tap, side by side."""
        return math.gcd(self.tap_words, 4) if self.op.layout == "NHWC" else 1

    def chunks(self) -> list[int]:
        return [chunk for chunk in (8, 16, 32) if chunk == 8 or chunk < 2 * self.words]

    def candidates(self) -> Iterator[Knobs]:
        # A split config has all the knobs of a plain one, so it must be found first.
        return (knobs for knobs in (*self._split(), *self.plain()) if self.fetched(knobs) <= 32)

    def _tiles(self) -> list[Knobs]:
        tiles = (tile for tile in self.register_tiles() if tile["pixels"] != 6)
        return [tile | {"chunk": chunk} for tile, chunk in itertools.product(tiles, self.chunks())]

    def plain(self) -> Iterator[Knobs]:
        return (knobs for tile in self._tiles() for knobs in self.with_work_groups(tile, 1, least=64))

    def splittable(self) -> Iterator[Knobs]:
        """Small work-groups, of which a split one holds several."""
        for tile, across, along in itertools.product(self._tiles(), (4, 8, 16), (1, 4, 8, 16)):
            knobs = tile | {"channel_items": across, "pixel_items": along}
            rows, columns = self.sides(knobs)
            if rows < 2 * self.pixels and columns < 2 * self.op.group_outputs and (along > 1 or self.pixels < 16):
                yield knobs

    def _split(self) -> Iterator[Knobs]:
        if self.pixels * self.op.filters > self.gpu.units * _SPLIT_OUTPUTS:
            return
        for knobs, items in itertools.product(self.splittable(), dict.fromkeys((self.gpu.usual_items, 128, 256))):
            splits = items // (knobs["channel_items"] * knobs["pixel_items"])
            if splits > 1 and splits * knobs["chunk"] <= min(self.words, 256):
                yield knobs | {"splits": splits}

    def sides(self, knobs: Knobs) -> tuple[int, int]:
        """A work-group's pixels and channels."""
        return knobs["pixels"] * knobs["pixel_items"], knobs["vectors"] * knobs["lanes"] * knobs["channel_items"]

    def fetched(self, knobs: Knobs) -> int:
        """Words that a work item holds for the next step."""
        return ceil_div(sum(self.sides(knobs)) * knobs["chunk"], knobs["channel_items"] * knobs["pixel_items"])

    def grid(self, knobs: Knobs) -> Grid:
        (rows, columns), splits = self.sides(knobs), knobs.get("splits", 1)
        pixels, width, staged = knobs["pixels"], knobs["vectors"] * knobs["lanes"], knobs["chunk"] * splits
        registers = pixels * width + 2 * (pixels + width) + self.fetched(knobs) * (3 if self.run == 1 else 2)
        words = rows * (staged + OPERAND_SKEW) + staged * (columns + WEIGHT_SKEW) + (splits - 1) * rows * columns
        items = knobs["channel_items"] * knobs["pixel_items"] * splits
        return Grid(self.groups_for(knobs), items, registers, 4 * words)

    def products(self, knobs: Knobs) -> tuple[float, float]:
        """Instructions and lines of local memory for one word of the reduction."""
        pixels, vectors, lanes = knobs["pixels"], knobs["vectors"], knobs["lanes"]
        across = min(knobs["channel_items"], self.gpu.warp)
        lines = pixels / 4 * max(self.gpu.warp / across / 8, 1) + vectors * max(across * lanes / 32, 1)
        return pixels * vectors * self.operations(lanes) + pixels / 4 + vectors, lines

    def effort(self, knobs: Knobs) -> Effort:
        chunk, (rows, columns), splits = knobs["chunk"], self.sides(knobs), knobs.get("splits", 1)
        steps, items = ceil_div(self.words, chunk * splits), knobs["channel_items"] * knobs["pixel_items"]
        windows, weights = ceil_div(rows * chunk // self.run, items), ceil_div(columns * chunk // 4, items)
        products, reads = self.products(knobs)
        fetches = windows * self.lines(chunk // self.run, self.run * 4) + weights * self.lines(items, 16)
        instructions, stores = self.epilogue(knobs)
        instructions += 2 * (splits - 1) * rows * columns / items
        # A CPU saves and restores each work item's registers at a barrier.
        barriers = 6 * self.grid(knobs).registers / self.gpu.alu_lanes if self.gpu.warp == 1 else 10
        return Effort(
            instructions + steps * (chunk * products + 20 * windows + 4 * weights + barriers),
            stores + steps * (fetches + self.gpu.local_cost * (chunk * reads + fetches)),
            steps * chunk * splits * 4 * (rows + columns),
            1 + steps / 2,
        )


class TensorSpace(GemmSpace):
    """The implicit GEMM on tensor cores. A warp of 4 × 8 work items multiplies 16 pixels by 8 channels at once."""

    algorithm, version = "tensor", 1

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

    def plain(self) -> Iterator[Knobs]:
        vectors = up_to(self.op.group_outputs // 2, (1, 2, 4, 8))
        names = ("pixels", "vectors", "pixel_items", "channel_items", "chunk")
        for values in itertools.product((2, 4, 8), vectors, (8, 16, 32, 64), (4, 8, 16), self.chunks()):
            knobs = dict(zip(names, values, strict=True)) | {"lanes": 2}
            rows, columns = self.sides(knobs)
            is_used = rows < max(2 * self.pixels, 17) and columns < max(2 * self.op.group_outputs, 9)
            if is_used and knobs["pixel_items"] * knobs["channel_items"] <= 256:
                yield knobs

    def splittable(self) -> Iterator[Knobs]:
        return self.plain()

    def products(self, knobs: Knobs) -> tuple[float, float]:
        loads = (knobs["pixels"] + knobs["vectors"]) / 4
        return knobs["pixels"] * knobs["vectors"] / 2 + loads, loads
