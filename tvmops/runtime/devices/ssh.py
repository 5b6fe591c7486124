"""A board behind the system's ssh. It needs a POSIX shell and a C library."""

import re
import shutil
from collections.abc import Sequence

from tvmops.errors import ToolError
from tvmops.ops.fields import refuse
from tvmops.runtime.devices.shell import ShellDevice
from tvmops.targets.gpu import Api
from tvmops.toolchain.compilers import Compiler

# Neither the user nor the host may start with a dash, which ssh would take for an option.
_ADDRESS = re.compile(r"ssh://(?:(?P<user>\w[\w.@-]*)@)?(?P<host>\w[\w.-]*|\[[\w:.%]+\])(?::(?P<port>[0-9]{1,5}))?/?")


class SshDevice(ShellDevice):
    def __init__(self, address: str, cpus: Sequence[int] = (), cc: Compiler = None, api: Api | None = None) -> None:
        if not (match := _ADDRESS.fullmatch(address)):
            raise refuse("device", address, "ssh://[user@]host[:port]")
        if not (ssh := shutil.which("ssh")):
            raise ToolError("found no ssh: run `apt install openssh-client`")
        options = ["ConnectTimeout=15", "ServerAliveInterval=10", "ClearAllForwardings=yes", "RemoteCommand=none"]
        self._ssh = [ssh, "-T", *(f"-o{option}" for option in options)]
        self._ssh += [f"-{flag}{match[name]}" for flag, name in (("l", "user"), ("p", "port")) if match[name]]
        self._ssh += ["--", match["host"].strip("[]")]
        super().__init__(address, cpus, cc, api)

    def _remote(self, command: str) -> list[str]:
        return [*self._ssh, command]
