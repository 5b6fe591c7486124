"""The generic CPU schedule, which takes any TE definition.

Knobs, each an upper limit that the schedule lowers where the definition has no use for more:
    vectors   side by side in a register tile
    rows      of a register tile, where rows of a reduction share their loads
    tasks     that share each stage
    columns   tasks side by side along the vectors, which keeps a product's second operand in the cache
"""

from collections.abc import Mapping
from functools import cached_property

from tvmops.ops import Operator
from tvmops.ops.geometry import ceil_div
from tvmops.schedules.cpu.space import TASK_ELEMENTS, CpuSpace
from tvmops.schedules.space import Knobs, Work, doublings, options
from tvmops.targets import Target


class GenericCpuSpace(CpuSpace):
    algorithm, version, is_fallback = "generic", 1, True

    @classmethod
    def applies(cls, op: Operator, target: Target) -> bool:
        return True

    @cached_property
    def prices(self) -> Mapping[str, float]:
        """No more than enough to rank it below any fast algorithm, since it cannot see the definition."""
        return {"elements": 1, "tasks": 30}

    @cached_property
    def _elements(self) -> int:
        """A product in a register tile counts as a small part of an element that is moved."""
        return ceil_div(self.traffic, 2 * self.itemsize) + self.op.flop // 16

    def option_groups(self) -> list[list[Knobs]]:
        has_products = self.op.flop > self.traffic
        vectors = (4, 2, 3, 1, 8) if self.target.isa.registers > 16 or not has_products else (2, 3, 4, 1)
        tasks = doublings(1, min(ceil_div(self._elements, TASK_ELEMENTS), 256), 9)
        return [
            options("vectors", vectors),
            options("rows", (12, 4, 2, 1) if has_products else (4, 1, 16)),
            options("tasks", tasks[::-1]),
            options("columns", (1, 2, 4, 8) if has_products else (1,)),
        ]

    def best_guess(self, threads: int) -> Knobs:
        return {name: value for group in self.groups for name, value in group[0].items()}

    def work(self, knobs: Knobs) -> Work:
        tile = 1 + 1 / knobs["vectors"] + 1 / knobs["rows"]
        return Work({"elements": (self.op.flop + self.traffic) * tile, "tasks": knobs["tasks"]}, knobs["tasks"])
