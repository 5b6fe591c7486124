"""`tvmops devices`."""

import shutil
from argparse import Namespace

from tvmops import targets
from tvmops.bench import rivals
from tvmops.bench.tables import Cell, TextTable
from tvmops.cli import DONE
from tvmops.cli.output import print_table, say
from tvmops.errors import DeviceError, ToolError
from tvmops.records import shipped_logs, user_log
from tvmops.runtime.devices.local import emulator_command
from tvmops.targets import Target
from tvmops.targets.gpu_host import host_gpu
from tvmops.targets.gpu_presets import GPU_NAMES
from tvmops.targets.host import host_architecture, host_machine
from tvmops.toolchain.compilers import find_toolchain


def run(options: Namespace) -> int:
    if host_architecture():
        machine = host_machine()
        say(f"This machine: {machine.model}, target {machine.target}, usable cores: {targets.usable_cores()}\n")
    advice: dict[str, None] = {}
    groups: dict[tuple[str, str, str], list[str]] = {}
    for name, target in targets.PRESETS.items():
        groups.setdefault((target.arch, _builds(target, advice), _runs(target, advice)), []).append(name)
    rows = [[*map(Cell, (*abilities, ", ".join(names)))] for abilities, names in sorted(groups.items())]
    print_table(TextTable(["Architecture", "Builds", "Runs", "Targets"], rows, 4))

    say(f"GPU targets: {', '.join(GPU_NAMES)}")
    for api in ("opencl", "cuda"):
        try:
            say(f"{api}: {host_gpu(api).model}, target {targets.get_target(api)}")
        except (DeviceError, ToolError) as error:
            advice[str(error)] = None

    if not shutil.which("ssh"):
        advice["--device ssh://user@host needs an ssh client: run `apt install openssh-client`"] = None
    if missing := [name for name, library in rivals.LIBRARIES.items() if not library.is_installed]:
        advice[f"to benchmark against {', '.join(missing)}, install them. {rivals.INSTALL_ADVICE}"] = None
    say("Boards: --device ssh://user@host, adb://SERIAL, or rpc://host:port/key for a farm")
    say(f"Your tuning log: {user_log().path}")
    say(f"Shipped logs: {', '.join(log.path.stem for log in shipped_logs()) or 'none'}")
    for line in advice:
        say(f"Note: {line}")
    return DONE


def _builds(target: Target, advice: dict[str, None]) -> str:
    try:
        find_toolchain(target.arch)
    except ToolError as error:
        advice[str(error)] = None
        return "no"
    return "yes"


def _runs(target: Target, advice: dict[str, None]) -> str:
    if host_architecture() and host_machine().can_run(target):
        return "here"
    try:
        emulator_command(target)
        return "--device qemu"
    except ToolError as error:
        advice[str(error)] = None
    except DeviceError:
        pass  # qemu lacks the instructions, and nothing that could be installed would help.
    return "on a board"
