"""What the config spaces of all algorithms share."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from tvmops.compute.tiling import Blocks, Tiles
from tvmops.ops import Convolution, Operator
from tvmops.ops.geometry import ceil_div
from tvmops.schedules.cpu.spaces.facts import needs_transpose
from tvmops.targets import Target

Knobs = dict[str, int]

# Cycles to hand a stage to other threads and to wait for them.
_DISPATCH_CYCLES = 1500
_SEAM_CYCLES = 150
L3_BYTES = 24 << 20


class Work(NamedTuple):
    """What a config does, in the units that its space's `CYCLES` prices, and in how many tasks."""

    amounts: dict[str, float]
    tasks: int
    # Stretches of the output that end where another task's begin, so that two cores may fight over a cache line.
    seams: int = 0


class Space(ABC):
    """The configs of one algorithm for one operator and target: one option from each group, if they `fit` together."""

    algorithm: ClassVar[str]
    # Raised whenever a config's speed may have changed, which retires its records.
    version: ClassVar[int]
    # Cycles for each unit of each kind of work, fitted to timings on Zen 3.
    CYCLES: ClassVar[dict[str, float]]

    def __init__(self, op: Operator, target: Target) -> None:
        self.op, self.target = op, target
        self.itemsize, self.traffic = np.dtype(op.dtype).itemsize, op.traffic

    @classmethod
    @abstractmethod
    def applies(cls, op: Operator, target: Target) -> bool: ...

    @abstractmethod
    def option_groups(self) -> list[list[Knobs]]:
        """The first options of all groups but the first must fit with any option of that one."""

    def fits(self, knobs: Knobs) -> bool:
        return True

    @abstractmethod
    def work(self, knobs: Knobs) -> Work: ...

    @cached_property
    def groups(self) -> list[list[Knobs]]:
        return self.option_groups()

    def __iter__(self) -> Iterator[Knobs]:
        return filter(self.fits, map(_merged, itertools.product(*self.groups)))

    def __contains__(self, knobs: Knobs) -> bool:
        parts = [next((option for option in group if option.items() <= knobs.items()), None) for group in self.groups]
        return None not in parts and _merged(part or {} for part in parts) == knobs and self.fits(knobs)

    def cycles(self, work: Work, threads: int) -> float:
        total = sum(self.CYCLES[name] * amount for name, amount in work.amounts.items())
        if min(threads, work.tasks) == 1:
            return total
        # Cores rarely run at one pace, so a few more tasks than threads finish sooner.
        return (
            total * (ceil_div(work.tasks, threads) + 0.05) / work.tasks + _DISPATCH_CYCLES + _SEAM_CYCLES * work.seams
        )

    def estimate(self, knobs: Knobs, threads: int) -> float:
        return self.cycles(self.work(knobs), threads)

    def weight_bytes(self, knobs: Knobs) -> int:
        """About what the weights take once packed."""
        return math.prod(self.op.weight_shape) * self.itemsize if isinstance(self.op, Convolution) else 0

    def best_guess(self, threads: int) -> Knobs:
        return self.descend(lambda knobs: self.estimate(knobs, threads))

    def descend(self, cost: Callable[[Knobs], float]) -> Knobs:
        """A descent over the groups, one at a time, since pricing every config would slow down each `build`."""
        best = _merged(group[0] for group in self.groups)
        last_tried: dict[int, Knobs] = {}
        for number, group in [*enumerate(self.groups)] * 2:
            # Only a change in another group can change the best of this one.
            if last_tried.get(number) != best:
                candidates = filter(self.fits, (best | option for option in group))
                best = last_tried[number] = min(candidates, key=cost)
        return best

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
        return ("l2", self.target.l1_bytes), ("l3", self.target.l2_bytes), ("memory", L3_BYTES)

    def transposed_bytes(self, layout: str) -> float:
        """Narrower elements count for more, since they take more rounds of shuffles."""
        images = (self.op.input, self.op.output)
        elements = sum(math.prod(image.shape) for image in images if needs_transpose(image, layout))
        return elements * math.sqrt(4 * self.itemsize)


def _merged(options: Iterable[Knobs]) -> Knobs:
    return {name: value for option in options for name, value in option.items()}


def options(name: str, values: Iterable[int]) -> list[Knobs]:
    return [{name: value} for value in dict.fromkeys(values)]


def doublings(low: int, high: int, most: int = 7) -> list[int]:
    """Up to `most` block counts: powers of two from about `low`, then `high` itself."""
    counts = [count for power in range(31) if low <= (count := 1 << power) < high] + [high]
    return counts[:most]


def pixel_blocks(knobs: Knobs, own: Sequence[Tiles], covers: Sequence[Tiles] = ()) -> tuple[Blocks, Blocks]:
    """Blocks of an operator's `own` tiles of rows and of columns, or blocks of the same size over other `covers`."""
    counts = knobs["pixel_blocks"], knobs["column_blocks"]
    down, across = (c.blocks(ceil_div(o.number, n)) for c, o, n in zip(covers or own, own, counts, strict=True))
    return down, across


def is_distinct(blocks: int, units: int) -> bool:
    """Whether so many blocks cut `units` differently from the next lower choice."""
    return blocks == 1 or 1 << ((blocks - 1).bit_length() - 1) < units
