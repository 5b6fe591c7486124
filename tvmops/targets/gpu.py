"""GPU targets. As for CPUs, a name fixes every fact; "opencl" and "cuda" alone stand for the device's own target."""

import re
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, get_args

from tvmops.errors import DeviceError, unknown
from tvmops.targets.cpu import Architecture, CpuTarget
from tvmops.targets.host import host_architecture
from tvmops.targets.presets import LEVELS

Api = Literal["opencl", "cuda"]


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
    issue_rate: float = 2  # warp instructions a cycle, in one unit
    unit_registers: int = 32 << 10
    latency: int = 200  # cycles of a global load
    local_cost: float = 1.5  # of reading local memory, as a share of a cached global load


@dataclass(frozen=True)
class GpuTarget(CpuTarget):
    """A GPU, and the plainest CPU of the architecture that drives it. That CPU packs the weights."""

    gpu: Gpu = field(kw_only=True)

    def driven_by(self, arch: Architecture) -> "GpuTarget":
        return _target(self.name, self.gpu, arch)


class Description(NamedTuple):
    """What a driver says of its device."""

    model: str
    is_cpu: bool = False
    max_items: int = 0
    local_bytes: int = 0
    has_images: bool = False
    sm: int = 0


_DESKTOP: dict[str, Any] = {"registers": 112, "usual_items": 256, "warp": 32, "issue_rate": 4, "latency": 400}
_DESKTOP |= {"unit_registers": 64 << 10, "local_cost": 0.7}
_CPU: dict[str, Any] = {"max_lanes": 8, "alu_lanes": 8, "registers": 160, "warp": 1, "latency": 0, "local_cost": 1.5}
_OPENCL = {
    "opencl:cpu": Gpu("opencl", 256, 32 << 10, True, **_CPU),
    "opencl:mali": Gpu("opencl", 256, 32 << 10, True),
    "opencl:adreno": Gpu("opencl", 256, 16 << 10, True, units=2, warp=64, usual_items=128),
    "opencl:gpu": Gpu("opencl", 256, 32 << 10, True, units=32, **_DESKTOP),
    "opencl:minimal": Gpu("opencl", 32, 1 << 10, usual_items=32),
}
# Multiprocessors of a common chip of each compute capability. dp4a came with 6.1.
_UNITS = {61: 20, 62: 2, 70: 80, 72: 8, 75: 40, 80: 108, 86: 68, 87: 8, 89: 58, 90: 132, 100: 148, 120: 84}
GPU_NAMES = (*_OPENCL, *(f"cuda:sm_{sm}" for sm in _UNITS))


def api_of(name: object) -> Api | None:
    """The API of a GPU target or of its name, and None for anything else."""
    return next((api for api in get_args(Api) if re.match(f"{api}($|[:@])", str(name).lower())), None)


def gpu_preset(name: str) -> GpuTarget:
    """A name such as "opencl:mali" or "cuda:sm_87@aarch64". The host is AArch64 for Mali and Adreno, else like this."""
    base, _, arch = name.lower().partition("@")
    if arch and arch not in get_args(Architecture):
        raise unknown("host architecture", arch, get_args(Architecture))
    if (match := re.fullmatch("cuda:sm_([1-9][0-9]{1,2})", base)) and (sm := int(match[1])) >= min(_UNITS):
        gpu = Gpu("cuda", 1024, 48 << 10, sm=sm, units=_UNITS.get(sm, 64), **_DESKTOP)
    elif not (gpu := _OPENCL.get(base)):  # type: ignore[assignment]
        raise unknown("target", name, ["opencl", "cuda", *GPU_NAMES])
    usual = "aarch64" if base in ("opencl:mali", "opencl:adreno") else host_architecture() or "x86_64"
    return _target(base, gpu, arch or usual)


def _target(name: str, gpu: Gpu, arch: str) -> GpuTarget:
    host = next(level for level in LEVELS if level.arch == arch)
    return GpuTarget(**vars(replace(host, name=name)), gpu=gpu)


def can_launch(device: Description, gpu: Gpu) -> bool:
    if gpu.api == "cuda":
        # A cubin runs on the later revisions of its own generation.
        return device.sm // 10 == gpu.sm // 10 and device.sm >= gpu.sm
    fits = gpu.max_items <= device.max_items and gpu.local_bytes <= device.local_bytes
    return not device.sm and fits and gpu.has_images <= device.has_images


def target_for(device: Description, arch: Architecture) -> GpuTarget:
    """The target of the device's family, if the device has its limits, or else the least demanding one."""
    if device.sm:
        names = [f"cuda:sm_{device.sm}"] if device.sm >= min(_UNITS) else []
    else:
        families = {"mali": "mali", "immortalis": "mali", "adreno": "adreno"}
        family = next((family for word, family in families.items() if word in device.model.lower()), "gpu")
        names = [f"opencl:{'cpu' if device.is_cpu else family}", "opencl:minimal"]
    for target in map(gpu_preset, names):
        if can_launch(device, target.gpu):
            return target.driven_by(arch)
    raise DeviceError(f"{device.model!r} is too old or too small; tvmops needs OpenCL 1.2 or compute capability 6.1")
