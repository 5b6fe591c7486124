"""An Android phone behind adb."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from tvmops.errors import ToolError
from tvmops.library.loadable import build_support
from tvmops.ops.fields import refuse
from tvmops.runtime.devices.shell import ShellDevice
from tvmops.targets.cpu import Architecture
from tvmops.targets.gpu import Api
from tvmops.targets.systems import MUSL
from tvmops.toolchain.compilers import Compiler, find_toolchain

# A serial such as R58M12ABC, emulator-5554 or 10.0.0.5:5555. With none, adb takes the only phone.
_ADDRESS = re.compile(r"adb://(?P<serial>\w[\w.:-]*)?/?")


class AdbDevice(ShellDevice):
    def __init__(self, address: str, cpus: Sequence[int] = (), cc: Compiler = None, api: Api | None = None) -> None:
        if not (match := _ADDRESS.fullmatch(address)):
            raise refuse("device", address, "adb://SERIAL, as `adb devices` lists it")
        if not (adb := shutil.which("adb")):
            raise ToolError("found no adb: run `apt install adb`, or install Android's platform tools")
        self._adb = [adb, *(["-s", match["serial"]] if match["serial"] else [])]
        super().__init__(address, cpus, cc, api)

    def _remote(self, command: str) -> list[str]:
        return [*self._adb, "shell", "-T", "-e", "none", command]

    def _runner_for(self, arch: Architecture) -> Path:
        """For a CPU it is static, so it needs only the phone's kernel, and any compiler for Linux can build it."""
        toolchain = find_toolchain(arch, self._cc)
        with toolchain.workshop({}) as shop:
            if "__ANDROID__" in shop.macros():
                return super()._runner_for(arch)
        if self._api:
            raise ToolError("a phone's GPU driver needs bionic, so name the NDK's clang with --cc")
        # ziglang links only musl statically.
        toolchain = find_toolchain(arch, "zig", MUSL) if toolchain.is_zig else toolchain
        return build_support(toolchain, ["systems/linux.c", "runner/runner.c"], is_program=True, is_static=True)
