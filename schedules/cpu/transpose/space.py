"""A transposition that moves the last axis, in squares that are transposed in registers. It has no knobs."""

from collections.abc import Mapping
from functools import cached_property

from tvmops.ops import Operator
from tvmops.ops.movement.spec import Transpose
from tvmops.schedules.cpu.space import CpuSpace
from tvmops.schedules.space import Knobs, Work
from tvmops.targets import Target


class TransposeSpace(CpuSpace):
    algorithm, version = "transpose", 1

    @classmethod
    def applies(cls, op: Operator, target: Target) -> bool:
        return isinstance(op, Transpose) and op.moves_last_axis and op.dtype != "int64"

    @cached_property
    def prices(self) -> Mapping[str, float]:
        return {"bytes": 0.1}

    def option_groups(self) -> list[list[Knobs]]:
        return [[{}]]

    def work(self, knobs: Knobs) -> Work:
        return Work({"bytes": self.traffic}, 1)
