"""What the config spaces of all algorithms share."""

import importlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from tvmops.ops import Operator
from tvmops.targets import Target

if TYPE_CHECKING:
    from tvmops.schedules.tile.program import Program

Knobs = dict[str, int]


class Work(NamedTuple):
    """What a config does, in the units that its space's `prices` are for, and in how many tasks."""

    amounts: dict[str, float]
    tasks: int
    # Stretches of the output that end where another task's begin, so that two cores may fight over a cache line.
    seams: int = 0


class Space(ABC):
    """The configs of one algorithm for one operator and target: one option from each group, if they `fit` together."""

    algorithm: ClassVar[str]
    # Raised whenever a config's speed may have changed, which retires its records.
    version: ClassVar[int]
    runs_on_gpus: ClassVar[bool] = False
    # A fallback is the default only for operators that have no other algorithm.
    is_fallback: ClassVar[bool] = False
    # Those that decide the order of the packed weights, if a network's shapes should agree on them.
    packing_knobs: tuple[str, ...] = ()

    def __init__(self, op: Operator, target: Target) -> None:
        self.op, self.target = op, target
        self.itemsize, self.traffic = op.inputs[0].itemsize, op.traffic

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

    def build(self, program: "Program", knobs: Knobs) -> None:
        """Adds the config's stages. For a space in `ALGORITHM/space.py`, `build` in `ALGORITHM/schedule.py` does."""
        folder = type(self).__module__.rpartition(".")[0]
        importlib.import_module(f"{folder}.schedule").build(program, self, knobs)

    @cached_property
    def groups(self) -> list[list[Knobs]]:
        return self.option_groups()

    def __iter__(self) -> Iterator[Knobs]:
        return filter(self.fits, map(_merged, itertools.product(*self.groups)))

    def __contains__(self, knobs: Knobs) -> bool:
        parts = [next((option for option in group if option.items() <= knobs.items()), None) for group in self.groups]
        return None not in parts and _merged(part or {} for part in parts) == knobs and self.fits(knobs)

    @property
    @abstractmethod
    def prices(self) -> Mapping[str, float]:
        """Cycles for each unit of each kind of work."""

    def cycles(self, work: Work, threads: int) -> float:
        return sum(self.prices[name] * amount for name, amount in work.amounts.items())

    def estimate(self, knobs: Knobs, threads: int) -> float:
        return self.cycles(self.work(knobs), threads)

    def weight_bytes(self, knobs: Knobs) -> int:
        """About what the weights take once packed."""
        weights = self.op.parameters.get("weights")
        return weights.elements * weights.itemsize if weights else 0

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


def _merged(options: Iterable[Knobs]) -> Knobs:
    return {name: value for option in options for name, value in option.items()}


def options(name: str, values: Iterable[int]) -> list[Knobs]:
    return [{name: value} for value in dict.fromkeys(values)]


def doublings(low: int, high: int, most: int = 7) -> list[int]:
    """Up to `most` block counts: powers of two from about `low`, then `high` itself."""
    counts = [count for power in range(31) if low <= (count := 1 << power) < high] + [high]
    return counts[:most]
