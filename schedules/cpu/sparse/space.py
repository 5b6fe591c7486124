"""Pointwise float32 convolution that skips zero weights. Any weights give the right result; zeros make it fast.

Knobs:
    vectors         the register tile, along the pixels of one filter
    batch           tiles in a task
    chunks          parts of the input channels, each of which a run of filters reads while it is in L1
    filter_blocks   how many tasks share the filters
"""

import math
from functools import cached_property

from tvmops.ops import Conv2d, Operator
from tvmops.ops.geometry import ceil_div
from tvmops.schedules.cpu.facts import product_amounts
from tvmops.schedules.cpu.space import CpuSpace
from tvmops.schedules.space import Knobs, Work, doublings, options
from tvmops.schedules.tile import formats
from tvmops.schedules.tile.tiling import Blocks, Tiles
from tvmops.targets import Target


class SparseSpace(CpuSpace):
    op: Conv2d
    algorithm = "sparse"
    version = 1

    @classmethod
    def applies(cls, op: Operator, target: Target) -> bool:
        return isinstance(op, Conv2d) and op.coarse_sparsity > 0

    def cover(self, knobs: Knobs) -> Tiles:
        pixels = self.op.input.pixels
        return Tiles(pixels, min(knobs["vectors"] * self.target.isa.lanes, pixels))

    def chunks(self, knobs: Knobs) -> Blocks:
        return Blocks(self.op.group_inputs, ceil_div(self.op.group_inputs, knobs["chunks"]))

    @cached_property
    def filter_runs(self) -> Tiles:
        """Filters that share a chunk and are transposed together: as many as waste least by overlapping."""
        runs = (Tiles(self.op.filters, min(size, self.op.filters)) for size in (64, 48, 40, 32, 24, 16, 8))
        return min(runs, key=lambda run: run.number * (run.size + 1))

    def option_groups(self) -> list[list[Knobs]]:
        most = min(ceil_div(self.op.input.pixels, self.target.isa.lanes), self.target.isa.registers - 2, 16)
        tiles = [
            {"vectors": vectors, "chunks": chunks}
            for vectors in range(most, min(most, 4) - 1, -1)
            for chunks in self._chunk_counts(vectors)
        ]
        return [
            tiles,
            options("batch", (1, 2, 4)),
            options("filter_blocks", doublings(1, self.filter_runs.number, 3)),
        ]

    def _chunk_counts(self, vectors: int) -> list[int]:
        panel = self.op.group_inputs * vectors * self.target.isa.vector_bytes
        return list(
            dict.fromkeys([1, *(ceil_div(panel * 4, self.target.core.l1_bytes * share) for share in (4, 3, 2))])
        )

    def work(self, knobs: Knobs) -> Work:
        op, vectors, cover = self.op, knobs["vectors"], self.cover(knobs)
        tiles, entries = op.input.batch * cover.number, math.prod(op.weight_shape) * (1 - op.sparsity)
        tasks = op.input.batch * cover.blocks(knobs["batch"]).number * knobs["filter_blocks"]
        panel = op.group_inputs * vectors * self.target.isa.vector_bytes
        amounts = product_amounts(formats.FLOAT, self.target, tiles * entries, vectors, vectors + 2)
        rows = tiles * op.filters * knobs["chunks"]
        amounts["tiles"], amounts["results"], amounts["tasks"] = rows, rows * vectors, tasks
        amounts["staged"] = tiles * panel * knobs["filter_blocks"]
        amounts |= self.transposing("NCHW")
        amounts["scattered"] = (
            self.traffic * min(self.traffic / self.target.core.l2_bytes, 2) * 4 / (4 + vectors * knobs["batch"])
        )
        self.read(amounts, self.traffic, self.traffic)
        self.read(amounts, tiles * entries * vectors * self.target.isa.vector_bytes, panel / knobs["chunks"] + 4096)
        self.read(amounts, tiles * panel * self.filter_runs.number, panel * knobs["batch"])
        self.read(amounts, tiles * entries * 8, entries * 8 + panel)
        return Work(amounts, tasks)
