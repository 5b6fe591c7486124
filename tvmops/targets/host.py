"""This machine."""

import functools
import os
import re
import sys
from pathlib import Path

from tvmops.errors import DeviceError
from tvmops.targets.cpu import Architecture
from tvmops.targets.detect import Machine, detect

ELF_HEADER_BYTES = 20
_ELF_MACHINES: dict[bytes, Architecture] = {b"\x3e\0": "x86_64", b"\xb7\0": "aarch64", b"\x28\0": "armv7"}


def elf_architecture(header: bytes) -> Architecture | None:
    """The architecture of a program or object file. Unlike uname, it tells a 32-bit system on a 64-bit kernel."""
    return _ELF_MACHINES.get(header[18:ELF_HEADER_BYTES]) if header.startswith(b"\x7fELF") else None


@functools.cache
def host_architecture() -> Architecture | None:
    """None where this machine cannot run kernels."""
    if sys.platform != "linux":
        return None
    with Path(sys.executable).open("rb") as python:
        return elf_architecture(python.read(ELF_HEADER_BYTES))


def host_machine() -> Machine:
    arch = host_architecture()
    if arch is None:
        raise DeviceError("kernels run on Linux for x86-64 or Arm, which this is not; name a target and a device")
    return _machine_on(arch, frozenset(os.sched_getaffinity(0)))


@functools.cache
def _machine_on(arch: Architecture, cpus: frozenset[int]) -> Machine:
    return detect(arch, Path("/proc/cpuinfo").read_text(errors="replace"), cpus)


def host_model() -> str:
    """This machine's CPU, as a tuning log names it. Empty where it cannot run kernels."""
    return host_machine().model if host_architecture() else ""


def usable_cores() -> int:
    """The CPUs that this process may run on, or fewer if its cgroup's quota would not keep them busy."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    return min(
        [len(os.sched_getaffinity(0)), *cgroup_quotas(_words(Path("/proc/self/cgroup")), Path("/sys/fs/cgroup"))]
    )


def private_bytes(status: str) -> int:
    """What a process has in memory beside mapped files, from its /proc/PID/status."""
    return int(re.findall(r"RssAnon:\s*(\d+)", status)[0]) << 10


def cgroup_quotas(memberships: list[str], mount: Path) -> list[int]:
    """The quotas, in whole CPUs, of a process's cgroup and those above it."""
    group = Path(next((line.removeprefix("0::/") for line in memberships if line.startswith("0::/")), ""))
    limits = [_words(mount / folder / "cpu.max") for folder in (group, *group.parents)]
    limits.append(_words(mount / "cpu/cpu.cfs_quota_us") + _words(mount / "cpu/cpu.cfs_period_us"))
    return [max(int(limit[0]) // int(limit[1]), 1) for limit in limits if len(limit) == 2 and limit[0].isdigit()]


def _words(path: Path) -> list[str]:
    try:
        return path.read_text(errors="replace").split()
    except OSError:
        return []
