import subprocess

import pytest

from tvmops import ToolError
from tvmops.runtime.devices.local import emulator_command
from tvmops.targets import get_target
from tvmops.toolchain.compilers import find_toolchain


@pytest.fixture(scope="session")
def sh():
    """Runs a command that must succeed, and returns what it printed."""

    def run(*command, **options):
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session")
def cross():
    """The commands that compile for a target and that emulate it."""

    def tools(name):
        target = get_target(name)
        try:
            return find_toolchain(target.arch).command, emulator_command(target)
        except ToolError as error:
            pytest.skip(str(error))

    return tools
