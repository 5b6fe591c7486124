"""A device that is reached through its shell, and is left as it was found."""

import shlex
from abc import abstractmethod

from tvmops.runtime.devices.process import ProcessLink
from tvmops.runtime.devices.protocol import GRACE_SECONDS, Link, LinkLost
from tvmops.runtime.devices.runner import REBOOT_SECONDS, RunnerDevice
from tvmops.targets.cpu import Architecture
from tvmops.targets.host import ELF_HEADER_BYTES

_MARK = b"tvmops-board:"
_LOGIN_SECONDS = 120  # enough to type a password
_MOST_CHATTER = 1 << 16

# Shows the architecture, then takes the runner from standard input. That goes to the first folder from which programs
# may run, and is deleted before it starts. One line, since the login shell that passes it on may be csh.
# Some BusyBox builds lack `head -c`. Their `dd` counts a pipe's bytes only in blocks of one.
_BOOTSTRAP = " ".join(
    f"""
    copy() {{ if head -c 1 /dev/null 2>/dev/null; then head -c "$1"; else dd bs=1 count="$1"; fi; }};
    printf {_MARK.decode()}; copy {ELF_HEADER_BYTES} </proc/$$/exe || exit; read size || exit;
    for folder in "${{TMPDIR:-/tmp}}" /data/local/tmp "$HOME" /dev/shm; do
        file=$(mktemp "$folder/tvmops.XXXXXX" 2>/dev/null) || continue;
        exec 3<"$file"; chmod 700 "$file"; rm "$file"; runner=/proc/$$/fd/3;
        if [ -x $runner ]; then copy "$size" >$runner 2>/dev/null && exec $runner "$@"; fi;
    done;
    echo "found no folder from which a program may run" >&2
    """.split()
)


class ShellDevice(RunnerDevice):
    patience = REBOOT_SECONDS

    @abstractmethod
    def _remote(self, command: str) -> list[str]:
        """The program that runs a command on the device, and passes its standard input and output unchanged."""

    def _start_runner(self, arguments: list[str]) -> Architecture:
        command = "exec " + shlex.join(["sh", "-c", _BOOTSTRAP, "sh", *arguments])
        self._link = link = ProcessLink(self._remote(command), needs_terminal=True)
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
