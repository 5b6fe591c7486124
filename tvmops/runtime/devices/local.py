"""This machine, directly or through qemu-user."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from tvmops.errors import DeviceError, ToolError
from tvmops.runtime.devices.process import ProcessLink
from tvmops.runtime.devices.runner import RunnerDevice
from tvmops.targets import Target, get_target
from tvmops.targets.cpu import Architecture
from tvmops.targets.detect import Machine
from tvmops.targets.gpu import Api
from tvmops.targets.host import host_architecture
from tvmops.toolchain.compilers import GNU_TRIPLES, Compiler

_EMULATORS = {"x86_64": "qemu-x86_64", "aarch64": "qemu-aarch64", "armv7": "qemu-arm"}
_LIBC_PACKAGES = {"x86_64": "libc6-amd64-cross", "aarch64": "libc6-arm64-cross", "armv7": "libc6-armhf-cross"}
# qemu's CPUs, each with a target that has its instruction sets. The least that will do is used, so a stray
# instruction traps.
_EMULATED_CPUS = {
    "Penryn": "penryn",
    "Nehalem": "nehalem",
    "Haswell": "haswell",
    "cortex-a9": "armv7-a",
    "cortex-a7": "cortex-a7",
    "cortex-a53": "cortex-a53",
    "cortex-a76": "cortex-a76",
    "max": "neoverse-v2",
}


class LocalDevice(RunnerDevice):
    is_local = True

    def __init__(self, cpus: Sequence[int] = (), cc: Compiler = None, api: Api | None = None) -> None:
        super().__init__("this machine", cpus, cc, api)

    def _start_runner(self, arguments: list[str]) -> Architecture:
        arch = get_target().arch
        self._link = ProcessLink([str(self._runner_for(arch)), *arguments])
        return arch


class QemuDevice(RunnerDevice):
    is_local = emulated = True

    def __init__(self, target: Target, cpus: Sequence[int] = (), cc: Compiler = None) -> None:
        self.target, self._emulator = target, emulator_command(target)
        super().__init__("qemu", cpus, cc)

    def _start_runner(self, arguments: list[str]) -> Architecture:
        self._link = ProcessLink([*self._emulator, str(self._runner_for(self.target.arch)), *arguments])
        return self.target.arch

    def _identify(self, arch: Architecture) -> Machine:
        # Its /proc/cpuinfo is the host's.
        return Machine(f"qemu ({self.target})", self.target, self.target.isa.features)


def emulator_command(target: Target) -> list[str]:
    """What to put before a program's name to run it on an emulated `target`."""
    likes = {cpu: get_target(name) for cpu, name in _EMULATED_CPUS.items()}
    cpu = next(
        (cpu for cpu, like in likes.items() if like.arch == target.arch and target.isa.features <= like.isa.features),
        "",
    )
    if not cpu:
        raise DeviceError(f"qemu emulates neither AVX-512 nor AVX-VNNI, so {target} needs a real machine")
    if sys.platform != "linux":
        raise DeviceError("qemu runs programs only under Linux; name a board with --device")
    program = _EMULATORS[target.arch]
    if not (emulator := shutil.which(program) or shutil.which(f"{program}-static")):
        raise ToolError(f"found no {program}: run `apt install qemu-user`")
    if target.arch == host_architecture() or "QEMU_LD_PREFIX" in os.environ:
        return [emulator, "-cpu", cpu]
    root = Path("/usr", GNU_TRIPLES[target.arch])
    if not (root / "lib/libc.so.6").exists():
        remedy = f"run `apt install {_LIBC_PACKAGES[target.arch]}`, or set QEMU_LD_PREFIX to a system's root"
        raise ToolError(f"qemu needs a C library for {target.arch}: {remedy}")
    return [emulator, "-cpu", cpu, "-L", str(root)]
