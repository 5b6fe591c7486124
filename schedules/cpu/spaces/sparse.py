"""Pointwise float32 convolution that skips zero weights. Any weights give the right result; zeros make it fast.

Knobs:
    vectors         the register tile, along the pixels of one filter
    batch           tiles in a task
    filter_blocks   how many tasks share the filters
"""

import math
from typing import ClassVar

from tvmops.compute import formats
from tvmops.compute.tiling import Tiles
from tvmops.ops import Conv2d, Operator
from tvmops.ops.geometry import ceil_div
from tvmops.schedules.cpu.spaces.base import Knobs, Space, Work, doublings, options
from tvmops.schedules.cpu.spaces.facts import product_amounts
from tvmops.targets import Target


class SparseSpace(Space):
    op: Conv2d
    algorithm = "sparse"
    version = 1
    CYCLES: ClassVar[dict[str, float]] = {
        "products": 0.34,
        "additions": 0.13,
        "loads": 0.046,
        "stalls": 0.37,
        "tight": 0.029,
        "tiles": 7,
        "results": 0.81,
        "staged": 0.037,
        "scattered": 0.016,
        "l2": 0.029,
        "l3": 0.016,
        "memory": 0.15,
        "transposed": 0.02,
        "tasks": 34,
    }

    @classmethod
    def applies(cls, op: Operator, target: Target) -> bool:
        return isinstance(op, Conv2d) and op.coarse_sparsity > 0

    def cover(self, knobs: Knobs) -> Tiles:
        pixels = self.op.input.pixels
        return Tiles(pixels, min(knobs["vectors"] * self.target.lanes, pixels))

    def option_groups(self) -> list[list[Knobs]]:
        most = min(ceil_div(self.op.input.pixels, self.target.lanes), self.target.registers - 2, 16)
        return [
            options("vectors", range(most, min(most, 3) - 1, -1)),
            options("batch", (1, 2, 4)),
            options("filter_blocks", doublings(1, ceil_div(self.op.filters, 32), 3)),
        ]

    def work(self, knobs: Knobs) -> Work:
        op, vectors, cover = self.op, knobs["vectors"], self.cover(knobs)
        tiles, entries = op.input.batch * cover.number, math.prod(op.weight_shape) * (1 - op.sparsity)
        tasks = op.input.batch * cover.blocks(knobs["batch"]).number * knobs["filter_blocks"]
        panel = op.group_inputs * vectors * self.target.vector_bytes
        amounts = product_amounts(formats.FLOAT, self.target, tiles * entries, vectors, vectors + 2)
        amounts["tiles"], amounts["results"], amounts["tasks"] = tiles * op.filters, tiles * op.filters * vectors, tasks
        amounts["staged"] = tiles * panel * knobs["filter_blocks"]
        amounts["transposed"] = self.transposed_bytes("NCHW")
        amounts["scattered"] = (
            op.traffic * min(op.traffic / self.target.l2_bytes, 2) * 4 / (4 + vectors * knobs["batch"])
        )
        self.read(amounts, op.traffic, op.traffic)
        self.read(amounts, tiles * entries * vectors * self.target.vector_bytes, panel * knobs["batch"])
        self.read(amounts, tiles * entries * 8, entries * 8 + panel)
        return Work(amounts, tasks)
