"""A stand-in for adb, whose phone is this machine with Android's shell and tools, or with BusyBox."""

import os
import shutil

import pytest

import tvmops
from tvmops import DeviceError, InputError, ToolError, testing
from tvmops.cli import main
from tvmops.library.loadable import build_support
from tvmops.runtime.devices import open_device
from tvmops.runtime.devices.local import QemuDevice
from tvmops.targets import get_target
from tvmops.testing.networks import NetworkTester
from tvmops.toolchain.compilers import find_toolchain

ADB = """#!/bin/sh
[ "$1 $2" = "-s R58M:5555" ] || {{ echo "adb: device '$2' not found" >&2; exit 1; }}
[ "$3 $4 $5 $6 $#" = "shell -T -e none 7" ] || exit 2
exec env -i PATH={folder}/system TMPDIR={folder}/tmp {folder}/system/sh -c "$7"
"""
PHONE = "adb://R58M:5555"
OP = tvmops.Conv2d((1, 9, 9, 8), out_channels=8, kernel=3)


@pytest.fixture
def phone(tmp_path, monkeypatch, request):
    shell, tools = getattr(request, "param", ("mksh", "toybox"))
    if not (shutil.which(shell) and shutil.which(tools)):
        pytest.skip(f"needs {shell} and {tools}")
    for folder in "system", "tmp", "bin":
        (tmp_path / folder).mkdir()
    (tmp_path / "system/sh").symlink_to(shutil.which(shell))
    # Yocto's BusyBox has no `head -c`.
    for name in "printf", "dd" if tools == "busybox" else "head", "mktemp", "chmod", "rm":
        (tmp_path / "system" / name).symlink_to(shutil.which(tools))
    (tmp_path / "bin/adb").write_text(ADB.format(folder=tmp_path))
    (tmp_path / "bin/adb").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin", prepend=os.pathsep)
    yield
    assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.parametrize("phone", [("mksh", "toybox"), ("busybox", "busybox")], indirect=True)
def test_a_model_validates(phone, example, capsys):
    assert main(["validate", str(example.model.path), "--device", PHONE]) == 0
    assert "The model agrees with LiteRT" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("cc", [None, "zig"])
def test_tuning(phone, tmp_path, cc):
    """With ziglang, the runner is linked against musl."""
    with open_device(PHONE, cc=cc) as device:
        (tuned,) = tvmops.tune(OP, device=device, budget=12, log=tmp_path / "log", progress=False)
    assert tuned.trials > 1 and not tuned.failures


def test_what_goes_wrong(phone, monkeypatch):
    with pytest.raises(DeviceError, match="device 'other' not found"):
        open_device("adb://other")
    with pytest.raises(InputError, match="adb://SERIAL"):
        open_device("adb://-d;x")
    with pytest.raises(ToolError, match="NDK"):
        open_device(PHONE, "opencl")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ToolError, match="found no adb"):
        open_device(PHONE)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cortex-a76", "cortex-a7"])
def test_the_static_runner_loads_arm_libraries(example, name):
    class StaticRunner(QemuDevice):
        def _runner_for(self, arch):
            sources = ["systems/linux.c", "runner/runner.c"]
            return build_support(find_toolchain(arch), sources, is_program=True, is_static=True)

    with StaticRunner(get_target(name)) as device:
        NetworkTester(example.model).test(name, device)
        testing.tester_for(OP.replace(dtype="float16"), next_shapes=[(2, 5, 7)]).test(name, device)
