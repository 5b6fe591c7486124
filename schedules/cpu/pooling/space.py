"""Global average pooling.

Knobs:
    rows             rows per pass. A map with no more rows is a single pass, and never leaves the registers
    vectors          sums in flight: vectors of channels in NHWC, planes in NCHW
    pixel_blocks, channel_blocks   how many tasks share an image's pixels and its channels
"""

import math
from functools import cached_property

from tvmops.ops import GlobalAvgPool, Operator
from tvmops.ops.geometry import ceil_div
from tvmops.schedules.cpu.facts import needs_transpose
from tvmops.schedules.cpu.space import CpuSpace
from tvmops.schedules.space import Knobs, Work, doublings, options
from tvmops.schedules.tile.tiling import power_of_two_below
from tvmops.targets import Target


class PoolingSpace(CpuSpace):
    op: GlobalAvgPool
    algorithm = "pooling"
    version = 1

    @classmethod
    def applies(cls, op: Operator, target: Target) -> bool:
        return isinstance(op, GlobalAvgPool)

    @cached_property
    def lanes(self) -> int:
        """Of the narrow sums, which are float32 or int16."""
        return self.target.isa.lanes * (1 if self.op.is_float else 2)

    @cached_property
    def is_planar(self) -> bool:
        return needs_transpose(self.op.input, "NHWC")

    def fold(self, vectors: int) -> int:
        """Neighbouring pixels that are summed as one row, to fill the vectors when channels are few."""
        image = self.op.input
        if self.is_planar or not image.is_dense or image.pixels < 256:
            return 1
        return max(vectors * self.lanes // image.channels, 1)

    def option_groups(self) -> list[list[Knobs]]:
        image = self.op.input
        # 64 float32 additions stay within 1e-6, and 128 bytes within int16.
        most = 64 if self.op.is_float else 128
        if self.is_planar:
            vectors = [power_of_two_below(min(size, image.channels)) for size in (8, 4, 2)]
        else:
            width = image.channels * self.fold(12)
            vectors = [min(size, max(width // self.lanes, 1)) for size in (8, 12, 6, 4, 3, 2)]
        return [
            options("vectors", vectors),
            options("rows", (rows for rows in (most, 32, 16, 7) if rows == most or rows < image.pixels)),
            options("pixel_blocks", doublings(1, ceil_div(image.pixels, 512), 5)),
            options("channel_blocks", doublings(1, ceil_div(image.channels, 8 if self.is_planar else 64), 4)),
        ]

    def work(self, knobs: Knobs) -> Work:
        image, vectors = self.op.input, knobs["vectors"]
        fold = self.lanes if self.is_planar else self.fold(vectors)
        rows, width = ceil_div(image.pixels, fold), image.channels * fold
        tiles = image.batch * ceil_div(width, vectors * self.lanes)
        passes = ceil_div(rows, knobs["rows"])
        tasks = image.batch * knobs["pixel_blocks"] * knobs["channel_blocks"]
        amounts: dict[str, float] = {
            "additions": tiles * rows * vectors,
            "stalls": tiles * rows * max((8 if self.op.is_float else 3) - vectors, 0),
            "passes": tiles * vectors * (passes + knobs["pixel_blocks"] if passes > 1 else 1),
            "tasks": tasks,
        }
        size = math.prod(image.shape) * self.itemsize
        # The prefetcher follows only a few streams at once.
        streams = vectors if self.is_planar else min(knobs["rows"], rows) * (width > vectors * self.lanes)
        amounts["strided"] = amounts["additions"] * (size > self.target.core.l2_bytes) * math.log2(1 + streams / 8)
        self.read(amounts, size, size)
        return Work(amounts, tasks)
