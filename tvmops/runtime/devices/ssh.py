"""A board behind the system's ssh. It needs a POSIX shell and a C library, and is left as it was found."""

import re
import shlex
import shutil
from collections.abc import Sequence

from tvmops.errors import ToolError
from tvmops.ops.fields import refuse
from tvmops.runtime.devices.process import ProcessLink
from tvmops.runtime.devices.protocol import GRACE_SECONDS, Link, LinkLost
from tvmops.runtime.devices.runner import REBOOT_SECONDS, RunnerDevice
from tvmops.targets.cpu import Architecture
from tvmops.targets.gpu import Api
from tvmops.targets.host import ELF_HEADER_BYTES
from tvmops.toolchain.compilers import Compiler

# Neither the user nor the host may start with a dash, which ssh would take for an option.
_ADDRESS = re.compile(r"ssh://(?:(?P<user>\w[\w.@-]*)@)?(?P<host>\w[\w.-]*|\[[\w:.%]+\])(?::(?P<port>[0-9]{1,5}))?/?")
_MARK = b"tvmops-board:"
_LOGIN_SECONDS = 120  # enough to type a password
_MOST_CHATTER = 1 << 16

# Shows the architecture, then takes the runner from standard input. That goes to the first folder from which programs
# may run, and is deleted before it starts. One line, since the login shell that passes it on may be csh.
_BOOTSTRAP = " ".join(
    f"""
    printf {_MARK.decode()}; head -c {ELF_HEADER_BYTES} /bin/sh; read size || exit;
    for folder in "${{TMPDIR:-/tmp}}" "$HOME" /dev/shm; do
        file=$(mktemp "$folder/tvmops.XXXXXX") || continue;
        exec 3<"$file"; chmod 700 "$file"; rm "$file";
        if [ -x /proc/self/fd/3 ]; then head -c "$size" >/proc/self/fd/3 && exec /proc/self/fd/3 "$@"; fi;
    done;
    echo "found no folder from which a program may run" >&2
    """.split()
)


class SshDevice(RunnerDevice):
    patience = REBOOT_SECONDS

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

    def _start_runner(self, arguments: list[str]) -> Architecture:
        command = "exec " + shlex.join(["sh", "-c", _BOOTSTRAP, "sh", *arguments])
        self._link = link = ProcessLink([*self._ssh, command], needs_terminal=True)
        _skip_login_messages(link)
        arch = self._architecture_of(link.receive(ELF_HEADER_BYTES, GRACE_SECONDS))
        runner = self._runner_for(arch).read_bytes()
        link.send(memoryview(b"%d\n%b" % (len(runner), runner)))
        return arch


def _skip_login_messages(link: Link) -> None:
    seen = bytearray()
    while not seen.endswith(_MARK):
        if len(seen) > _MOST_CHATTER:
            raise LinkLost("its login prints without end")
        seen += link.receive(1, _LOGIN_SECONDS)
