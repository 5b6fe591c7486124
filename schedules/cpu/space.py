"""What the config spaces of the CPU algorithms share: one model of threads and caches."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

from tvmops.ops import ImageOperator
from tvmops.ops.geometry import ceil_div
from tvmops.schedules.costs import cost_table
from tvmops.schedules.cpu.facts import needs_transpose
from tvmops.schedules.space import Knobs, Space, Work
from tvmops.schedules.tile.tiling import Blocks, Tiles

# Cycles to hand a stage to other threads and to wait for them.
_DISPATCH_CYCLES = 1500
_SEAM_CYCLES = 150
# A task with fewer elements would end before another thread had started on it.
TASK_ELEMENTS = 16 << 10
L3_BYTES = 24 << 20
# A layer that moves more waits for its data, unless it streams them or prefetches. L3 is shared with other cores.
FAR_BYTES = 6 << 20


class CpuSpace(Space):
    @cached_property
    def prices(self) -> Mapping[str, float]:
        return cost_table(self.target.core.family)[self.algorithm]

    @property
    def has_far_output(self) -> bool:
        """Whether stores wait for their lines, unless those are prefetched."""
        assert isinstance(self.op, ImageOperator)
        return self.op.output.size * self.itemsize > FAR_BYTES

    def cycles(self, work: Work, threads: int) -> float:
        total = super().cycles(work, 1)
        if min(threads, work.tasks) == 1:
            return total
        # Cores rarely run at one pace, so a few more tasks than threads finish sooner.
        return (
            total * (ceil_div(work.tasks, threads) + 0.05) / work.tasks + _DISPATCH_CYCLES + _SEAM_CYCLES * work.seams
        )

    def read(self, amounts: dict[str, float], size: float, footprint: float) -> None:
        """Adds `size` bytes to the traffic of the nearest cache that holds `footprint`. L1 is free."""
        for level, capacity in self._caches:
            # Misses set in gradually, from half of a cache to one and a half times it.
            missed = footprint / capacity - 0.5
            if missed <= 0:
                return
            size *= missed if missed < 1 else 1
            amounts[level] = amounts.get(level, 0) + size

    @cached_property
    def _caches(self) -> tuple[tuple[str, int], ...]:
        """Each level, and the capacity of the one before it."""
        return ("l2", self.target.core.l1_bytes), ("l3", self.target.core.l2_bytes), ("memory", L3_BYTES)

    def transposing(self, layout: str) -> dict[str, float]:
        """The work of reaching `layout` and leaving it. Narrower elements take more rounds of shuffles."""
        assert isinstance(self.op, ImageOperator)
        images = [image for image in (self.op.input, self.op.output) if needs_transpose(image, layout)]
        sizes = [math.prod(image.shape) for image in images]
        # Planes that fall on the same sets of the cache take about three times as long.
        colliding = sum(math.prod(x.shape) for x in images if collisions(x.channels, x.pixels * self.itemsize))
        far = sum(size * self.itemsize for size in sizes if 2 * size * self.itemsize > FAR_BYTES)
        return {"transposed": (sum(sizes) + 2 * colliding) * math.sqrt(4 * self.itemsize), "far_transposed": far}


def collisions(pixels: int, pitch_bytes: int) -> float:
    """Loads that miss L1, of a tile that reads one line of so many pixels. The low 12 bits choose a set of 8 lines."""
    in_one_set = pixels * math.gcd(pitch_bytes, 4096) / 4096
    return pixels * min(max(in_one_set / 8 - 0.5, 0), 2) * (pitch_bytes % 1024 == 0)


def pixel_blocks(knobs: Knobs, own: Sequence[Tiles], covers: Sequence[Tiles] = ()) -> tuple[Blocks, Blocks]:
    """Blocks of an operator's `own` tiles of rows and of columns, or blocks of the same size over other `covers`."""
    counts = knobs["pixel_blocks"], knobs["column_blocks"]
    down, across = (c.blocks(ceil_div(o.number, n)) for c, o, n in zip(covers or own, own, counts, strict=True))
    return down, across


def is_distinct(blocks: int, units: int) -> bool:
    """Whether so many blocks cut `units` differently from the next lower choice."""
    return blocks == 1 or 1 << ((blocks - 1).bit_length() - 1) < units
