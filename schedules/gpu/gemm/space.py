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


class GemmSpace(DenseSpace):
    """Implicit GEMM: a work-group stages `chunk` words of its windows and weights in local memory."""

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

    def grid(self, knobs: Knobs) -> Grid:
        (rows, columns), chunk = self.sides(knobs), knobs["chunk"]
        pixels, width = knobs["pixels"], knobs["vectors"] * knobs["lanes"]
        registers = pixels * width + 2 * (pixels + width) + self.fetched(knobs) * (3 if self.run == 1 else 2)
        local = 4 * (rows * (chunk + OPERAND_SKEW) + chunk * (columns + WEIGHT_SKEW))
        return Grid(self.groups_for(knobs), knobs["channel_items"] * knobs["pixel_items"], registers, local)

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
        barriers = 6 * self.grid(knobs).registers / self.gpu.alu_lanes if self.gpu.warp == 1 else 10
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
        assert target.api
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
