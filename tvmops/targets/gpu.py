"""The facts about a GPU that schedules depend on."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

Api = Literal["opencl", "cuda"]
# The compute capabilities of Jetson and Drive chips, which share their cubins with no other.
_TEGRAS = frozenset({62, 72, 87, 101, 110})


@dataclass(frozen=True)
class Gpu:
    """The limits that make a config legal, then the typical figures that only guide the guess."""

    api: Api
    max_items: int  # in a work-group
    local_bytes: int  # of a work-group
    has_images: bool = False
    sm: int = 0  # CUDA's compute capability, times ten
    max_lanes: int = 4
    registers: int = 64  # words of data that a work item may hold
    usual_items: int = 64  # a work-group that even a kernel with many registers can launch
    units: int = 4
    warp: int = 16  # work items that run in step
    alu_lanes: int = 1  # elements of a work item's vector that one instruction covers
    issue_rate: int = 2  # warp instructions a cycle, in one unit
    unit_registers: int = 32 << 10
    unit_local_bytes: int = 64 << 10
    latency: int = 200  # cycles of a global load
    local_cost: float = 1.5  # of reading local memory, as a share of a cached global load

    @property
    def copies_asynchronously(self) -> bool:
        """Whether it has `cp.async`."""
        return self.sm >= 80

    @property
    def overlaps_launches(self) -> bool:
        """Whether it has programmatic dependent launch."""
        return self.sm >= 90

    @property
    def has_warpgroups(self) -> bool:
        """Whether it has `wgmma`, which only Hopper does."""
        return self.sm == 90


class Description(NamedTuple):
    """What a driver says of its device."""

    model: str
    is_cpu: bool = False
    max_items: int = 0
    local_bytes: int = 0
    has_images: bool = False
    sm: int = 0


def api_of(name: object) -> Api | None:
    """The API of a GPU target or of its name, and None for anything else."""
    return next((api for api in get_args(Api) if re.match(f"{api}($|[:@])", str(name).lower())), None)


def can_launch(device: Description, gpu: Gpu) -> bool:
    if gpu.api == "cuda":
        if _TEGRAS & {device.sm, gpu.sm}:
            return device.sm == gpu.sm
        # Elsewhere a cubin runs on the later revisions of its own generation.
        return device.sm // 10 == gpu.sm // 10 and device.sm >= gpu.sm
    fits = gpu.max_items <= device.max_items and gpu.local_bytes <= device.local_bytes
    return not device.sm and fits and gpu.has_images <= device.has_images
