"""What the GPU config spaces share: the device's limits, and one model of how long a launch takes."""

import itertools
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from tvmops.ops import Operator
from tvmops.ops.geometry import ceil_div
from tvmops.schedules.costs import cost_table
from tvmops.schedules.space import Knobs, Space, Work
from tvmops.targets import Target

LINE_BYTES = 128
# Registers for addresses and counters, beside a work item's data.
_BOOKKEEPING = 32
_MOST_RESIDENT_GROUPS = 32
# Of local memory, for each work-group.
_RESERVED_BYTES = 1024


class Grid(NamedTuple):
    """A grid of `groups` work-groups of `items`, and what one of them needs."""

    groups: int
    items: int
    registers: int
    local_bytes: int = 0


class Effort(NamedTuple):
    instructions: float  # of a work item, beside its products
    lines: float  # cache lines that a warp's loads touch
    traffic: float  # bytes that a work-group brings into its unit
    waits: float  # global loads of a work item that cannot overlap
    products: float = 0  # instructions of a work item
    stores: float = 0  # cache lines that a warp's stores touch
    local_lines: float = 0  # lines of local memory that a warp touches
    barriers: float = 0


class GpuSpace(Space):
    runs_on_gpus = True

    @cached_property
    def prices(self) -> Mapping[str, float]:
        """Where a table lacks an algorithm, OpenCL's analytic prices serve."""
        return cost_table(self.gpu.api).get(self.algorithm) or cost_table("opencl")["unfitted"]

    def __init__(self, op: Operator, target: Target) -> None:
        super().__init__(op, target)
        self.gpu = target.gpu

    @abstractmethod
    def candidates(self) -> Iterable[Knobs]: ...

    @abstractmethod
    def grid(self, knobs: Knobs) -> Grid: ...

    @abstractmethod
    def effort(self, knobs: Knobs) -> Effort: ...

    def option_groups(self) -> list[list[Knobs]]:
        return [[knobs for knobs in self.candidates() if self._is_within_limits(self.grid(knobs))]]

    def __contains__(self, knobs: Knobs) -> bool:
        """A knob that is left out has its plain meaning, so one config may be a part of another."""
        return frozenset(knobs.items()) in self._members

    @cached_property
    def _members(self) -> set[frozenset[tuple[str, int]]]:
        return {frozenset(knobs.items()) for knobs in self.groups[0]}

    def _is_within_limits(self, launch: Grid) -> bool:
        gpu = self.gpu
        fits = launch.items <= gpu.max_items and launch.local_bytes <= gpu.local_bytes
        group_registers = launch.items * (launch.registers + _BOOKKEEPING)
        # An OpenCL driver says only at run time how large a work-group the registers allow.
        return fits and launch.registers <= gpu.registers and (not gpu.sm or group_registers <= gpu.unit_registers)

    def best_guess(self, threads: int) -> Knobs:
        # OpenCL drivers lower the limit on a work-group for kernels with many registers, and the default must launch.
        safe = [knobs for knobs in self.groups[0] if self.gpu.sm or self.grid(knobs).items <= self.gpu.usual_items]
        return min(safe or self.groups[0], key=lambda knobs: self.estimate(knobs, threads))

    def _resident_groups(self, launch: Grid) -> int:
        """Those that one unit can run at once."""
        gpu, warps = self.gpu, ceil_div(launch.items, self.gpu.warp)
        by_registers = gpu.unit_registers // (warps * gpu.warp * (launch.registers + _BOOKKEEPING))
        by_memory = gpu.unit_local_bytes // (launch.local_bytes + _RESERVED_BYTES)
        return max(min(by_registers, by_memory, _MOST_RESIDENT_GROUPS), 1)

    def work(self, knobs: Knobs) -> Work:
        gpu, launch, effort = self.gpu, self.grid(knobs), self.effort(knobs)
        turns, warps = ceil_div(launch.groups, gpu.units), ceil_div(launch.items, gpu.warp)
        resident = self._resident_groups(launch)
        # However many run at once, a wave lasts at least as long as one work item.
        waves = ceil_div(turns, resident) if gpu.latency else 0
        slots, accesses = ceil_div(turns * warps, gpu.issue_rate), turns * warps / (2 if gpu.warp == 1 else 1)
        amounts = {
            "products": slots * effort.products,
            "issue": slots * effort.instructions,
            "lines": accesses * effort.lines,
            "stores": accesses * effort.stores,
            "local": accesses * effort.local_lines * gpu.local_cost,
            "traffic": turns * effort.traffic,
            "total_traffic": launch.groups / gpu.units * effort.traffic,
            "memory": self.traffic / gpu.units,
            "waits": waves * effort.waits * gpu.latency,
            "serial_products": waves * effort.products,
            "serial_issue": waves * effort.instructions,
            "barriers": waves * effort.barriers,
            "waves": waves,
            "groups": turns,
            "launch": 1,
            "unhidden": gpu.overlaps_launches and 2 * turns > resident,
        }
        return Work(amounts, launch.groups)

    def operations(self, lanes: int) -> int:
        """Instructions for one operation on a vector."""
        return ceil_div(lanes, self.gpu.alu_lanes)

    def lines(self, neighbours: int, size: float, is_aligned: bool = True) -> float:
        """Lines under one access by a warp, in which runs of `neighbours` take `size` bytes each, side by side."""
        run = min(neighbours, self.gpu.warp)
        pieces = 1 if is_aligned or self.gpu.api == "opencl" else max(size / self.itemsize, 1)
        return self.gpu.warp / run * max(run * size / LINE_BYTES, 1) * pieces

    def work_groups(self, across: int, along: int, least: int = 16) -> Iterator[tuple[int, int]]:
        """Shapes of `least` to 256 work items for a grid of `across` × `along`, or smaller where that is all it has."""
        sides = ([n for n in (1, 2, 4, 8, 16, 32, 64, 128, 256) if n < 2 * extent] for extent in (across, along))
        shapes = [(a, b) for a, b in itertools.product(*sides) if a * b <= min(256, self.gpu.max_items)]
        least = min(max(least, self.gpu.warp), max(a * b for a, b in shapes))
        return (shape for shape in shapes if shape[0] * shape[1] >= least)


def up_to(limit: int, values: Iterable[int]) -> list[int]:
    return [value for value in values if value <= limit]
