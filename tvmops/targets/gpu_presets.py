"""The named GPU targets. "opencl" and "cuda" alone stand for the device's own."""

import dataclasses
import re
from typing import Any, get_args

from tvmops.errors import DeviceError, unknown
from tvmops.targets.cpu import Architecture, InstructionSet
from tvmops.targets.gpu import Description, Gpu, can_launch
from tvmops.targets.host import host_architecture
from tvmops.targets.presets import LEVELS
from tvmops.targets.target import Target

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
_UNITS = {61: 20, 62: 2, 70: 80, 72: 8, 75: 40, 80: 108, 86: 68, 87: 8, 89: 58, 90: 132, 100: 148, 110: 20, 120: 84}
# Where a block can have more shared memory than the 99 KiB that every chip since Ampere gives on request.
_SHARED_KIB = {90: 227, 100: 227}
GPU_NAMES = (*_OPENCL, *(f"cuda:sm_{sm}" for sm in _UNITS))


def gpu_preset(name: str) -> Target:
    """A name such as "opencl:mali" or "cuda:sm_87@aarch64". The host is AArch64 for Mali and Adreno, else like this."""
    base, _, arch = name.lower().partition("@")
    if arch and arch not in get_args(Architecture):
        raise unknown("host architecture", arch, get_args(Architecture))
    if (match := re.fullmatch("cuda:sm_([1-9][0-9]{1,2})", base)) and (sm := int(match[1])) >= min(_UNITS):
        kib = _SHARED_KIB.get(sm, 99 if sm >= 80 else 48)
        facts: dict[str, Any] = _DESKTOP | {"registers": 196, "unit_local_bytes": max(kib + 1, 64) << 10}
        gpu = Gpu("cuda", 1024, kib << 10, sm=sm, units=_UNITS.get(sm, 64), **facts)
    elif not (gpu := _OPENCL.get(base)):  # type: ignore[assignment]
        raise unknown("target", name, ["opencl", "cuda", *GPU_NAMES])
    usual = "aarch64" if base in ("opencl:mali", "opencl:adreno") else host_architecture() or "x86_64"
    return Target(base, _plainest(arch or usual), gpu)


def _plainest(arch: str) -> InstructionSet:
    return next(level.isa for level in LEVELS if level.arch == arch)


def driven_by(target: Target, arch: Architecture) -> Target:
    """A GPU target with a host of that architecture. A CPU target stays as it is."""
    return dataclasses.replace(target, isa=_plainest(arch)) if target.api else target


def target_for(device: Description, arch: Architecture) -> Target:
    """The target of the device's family, if the device has its limits, or else the least demanding one."""
    if device.sm:
        names = [f"cuda:sm_{device.sm}"] if device.sm >= min(_UNITS) else []
    else:
        families = {"mali": "mali", "immortalis": "mali", "adreno": "adreno"}
        family = next((family for word, family in families.items() if word in device.model.lower()), "gpu")
        names = [f"opencl:{'cpu' if device.is_cpu else family}", "opencl:minimal"]
    for target in map(gpu_preset, names):
        if can_launch(device, target.gpu):
            return driven_by(target, arch)
    raise DeviceError(f"{device.model!r} is too old or too small; tvmops needs OpenCL 1.2 or compute capability 6.1")
