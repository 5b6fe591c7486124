"""One int8 model for every system. What can run here must give LiteRT's bytes, and the rest is inspected."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tvmops
from tvmops import InputError, ToolError
from tvmops.library.source import C_SOURCES, runtime_workshop
from tvmops.runtime.devices.local import emulator_command
from tvmops.targets import get_target
from tvmops.targets.systems import get_system
from tvmops.toolchain.compilers import find_toolchain

CLIENT = Path(__file__).with_name("client.c")
SUFFIXES = ("create", "create_on", "run", "destroy", "pack", "execute", "describe", "run_tasks")
FUNCTIONS = {f"net_{suffix}" for suffix in SUFFIXES}
TARGETS = {"x86_64": "x86-64-v3", "aarch64": "cortex-a76", "armv7": "cortex-a7"}
OP = tvmops.Conv2d((1, 5, 6, 4), out_channels=3, kernel=1)
slow = pytest.mark.slow


def tool(name):
    return shutil.which(name) or shutil.which(f"{name}-19") or pytest.skip(f"needs {name}")


def zig(arch, system):
    """With an export's `-s`, or ziglang would take minutes to build its C library again."""
    return *find_toolchain(arch, "zig", get_system(system)).command, "-s"


@pytest.fixture
def export(example, tmp_path):
    def files(system, target="native", **options):
        paths = tvmops.export(example.model, tmp_path, name="net", target=target, threads=2, system=system, **options)
        return sorted(path.name for path in paths)

    return files


@pytest.fixture
def agrees(example, tmp_path, run):
    def check(*command, **options):
        example.x.tofile(tmp_path / "x")
        (tmp_path / "y").unlink(missing_ok=True)
        run(*command, **options)
        assert (tmp_path / "y").read_bytes() == example.y.tobytes()

    return check


@pytest.fixture
def names(run):
    """The symbols that llvm-nm lists."""
    return lambda *arguments: set(run(tool("llvm-nm"), "-j", *arguments).decode().split())


@pytest.mark.parametrize(("system", "cc"), [("linux", "cc"), ("musl", "musl-gcc")])
def test_glibc_and_musl(export, agrees, run, system, cc):
    assert export(system) == ["libnet.a", "libnet.so", "net.h"]
    for linking in ["-static", "libnet.a", "-pthread"], ["-L.", "-lnet", "-Wl,-rpath,$ORIGIN"]:
        run(tool(cc), CLIENT, "-I.", *linking, "-o", "client")
        agrees("./client")


@slow
def test_musl_through_ziglang(export, agrees, run, names):
    arch = get_target().arch
    export("musl", TARGETS[arch], cc="zig")
    assert names("-D", "--defined-only", "libnet.so") == FUNCTIONS
    run(*zig(arch, "musl"), CLIENT, "-I.", "-static", "libnet.a", "-o", "client")
    agrees(*emulator_command(get_target(TARGETS[arch])), "client")


@pytest.mark.parametrize("target", ["native", *(pytest.param(name, marks=slow) for name in TARGETS.values())])
def test_no_system(export, agrees, run, names, target):
    assert export("none", target) == ["libnet.a", "net.h"]
    defined = names("--defined-only", "--extern-only", "libnet.a")
    assert {name for name in defined if re.match("net_(?!tvmops)", name)} == {"net_pack", "net_execute"}
    needed = {name for name in names("-u", "libnet.a") - defined if not name.endswith(":")}
    # The compiler's own library divides for Armv7.
    assert {name for name in needed if not name.startswith("__aeabi")} <= {"memcpy", "memset", "_GLOBAL_OFFSET_TABLE_"}
    arch = get_target(target).arch
    run(*find_toolchain(arch).command, CLIENT, "-DWITHOUT_HANDLES", "-I.", "libnet.a", "-o", "client")
    agrees(*([] if target == "native" else emulator_command(get_target(target))), "./client")


@slow
@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
def test_windows(export, agrees, run, tmp_path, arch):
    assert export("windows", TARGETS[arch], cc="zig") == ["libnet.a", "net.dll", "net.h", "net.lib"]
    tables = run(tool("llvm-readobj"), "--coff-exports", "--coff-imports", "net.dll").decode()
    assert set(re.findall(r"Export {\s+Ordinal: \d+\s+Name: (\w+)", tables)) == FUNCTIONS
    assert all(re.match("KERNEL32|api-ms-win-crt", name) for name in re.findall(r"Import {\s+Name: (\S+)", tables))
    wine = os.environ | {
        "WINEPREFIX": str(tmp_path / "wine"),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "mscoree,mshtml=",
    }
    for library in "net.lib", "libnet.a":
        run(*zig(arch, "windows"), CLIENT, "-I.", library, "-o", "client.exe")
        if arch == get_target().arch:
            agrees(tool("wine"), "client.exe", env=wine)
    if arch == get_target().arch:
        subprocess.run([tool("wineserver"), "--wait"], env=wine, check=True)
        shutil.rmtree(tmp_path / "wine")


@slow
@pytest.mark.parametrize(("arch", "target"), [("x86_64", "x86-64-v3"), ("aarch64", "apple-m1")])
def test_macos_links(export, run, names, arch, target):
    assert export("macos", target, cc="zig") == ["libnet.a", "libnet.dylib", "net.h"]
    shown = names("--defined-only", "--extern-only", "libnet.dylib") - {"__mh_dylib_header", "___dso_handle"}
    assert shown == {f"_{name}" for name in FUNCTIONS}
    libraries = run(tool("llvm-objdump"), "--macho", "--dylibs-used", "libnet.dylib").decode()
    assert re.findall(r"\t(\S+)", libraries) == ["@rpath/libnet.dylib", "/usr/lib/libSystem.B.dylib"]
    for library in "libnet.dylib", "libnet.a":
        run(*zig(arch, "macos"), CLIENT, "-I.", library, "-o", "client")


def test_the_threads_of_macos_work_on_linux(tmp_path, run):
    """They are POSIX's. Only `sysctlbyname` is made up."""
    stress = (Path(__file__).parents[1] / "library/pool_stress.c").read_text().replace("linux.c", "macos.c")
    (tmp_path / "sys").mkdir()
    (tmp_path / "sys/sysctl.h").write_text("#define sysctlbyname(name, value, ...) (*(value) = 4, 0)\n")
    with runtime_workshop(find_toolchain(get_target().arch), {"stress.c": stress}) as shop:
        folders = (C_SOURCES, tmp_path, Path(__file__).parents[1] / "library")
        stressor = shop.compile("stress.c", "-D_GNU_SOURCE", *(f"-I{folder}" for folder in folders))
        shop.cc(stressor, "-pthread", "-o", str(tmp_path / "stress"))
    run("./stress")


@slow
@pytest.mark.parametrize("arch", TARGETS)
def test_android(export, agrees, run, names, tmp_path, arch):
    assert export("android", TARGETS[arch], cc="zig") == ["libnet.a", "libnet.so", "net.h"]
    facts = run(tool("llvm-readelf"), "--program-headers", "--dynamic", "--version-info", "libnet.so").decode()
    assert re.findall(r"Shared library: \[(.*)\]", facts) == ["libc.so"] and "GLIBC" not in facts
    assert min(int(alignment, 16) for alignment in re.findall(r"LOAD .* (0x\w+)", facts)) >= 16 << 10
    assert names("-D", "--defined-only", "libnet.so") == FUNCTIONS
    assert names("-D", "-u", "libnet.so") <= set(re.findall(r"(\w+)\(", (C_SOURCES / "systems/bionic.h").read_text()))
    if arch != "armv7":
        # glibc has the same functions, so it can stand in for bionic.
        compiler = find_toolchain(arch).command
        run(*compiler, "-shared", "-xc", os.devnull, "-o", "libc.so")
        run(*compiler, CLIENT, "-I.", "libnet.so", "-Wl,-rpath,$ORIGIN", "-pthread", "-o", "client")
        agrees(*emulator_command(get_target(TARGETS[arch])), "-E", f"LD_LIBRARY_PATH={tmp_path}", "./client")


@slow
def test_two_exports_with_halves_link_together_everywhere(tmp_path, run):
    """Each has its own copy of TVM's conversions."""
    for system in "windows", "macos":
        for name in "first", "second":
            options = {"target": "x86-64-v2", "system": system, "cc": "zig", "check": False}
            tvmops.export(OP.replace(dtype="float16"), tmp_path, name=name, **options)
        (tmp_path / "both.c").write_text("int first_pack(), second_pack(); int main() { first_pack(); second_pack(); }")
        run(
            *zig("x86_64", system),
            "both.c",
            "libfirst.a",
            "libsecond.a",
            "-oboth",
        )


def test_a_compiler_for_armv6_is_told_better(tmp_path, run):
    cc = f"{tool('arm-linux-gnueabihf-gcc')} -marm -march=armv6 -mfpu=vfp"
    tvmops.export(OP, tmp_path, target="cortex-a7", cc=cc, check=False)
    segments = run(tool("llvm-readelf"), "--program-headers", "libkernels.so").decode()
    assert set(re.findall(r"LOAD .* (0x\w+)", segments)) == {"0x10000"}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"system": "beos"}, InputError, "system"),
        ({"system": "macos", "target": "cortex-a7"}, InputError, "not for armv7"),
        ({"system": "none", "target": "cortex-a53,cortex-a76"}, InputError, "name one target"),
        ({"system": "none", "python": True}, InputError, "need a CPU target and a system"),
        ({"system": "windows", "format": "tvm"}, InputError, "linux or musl"),
        ({"system": "windows", "target": "opencl:cpu"}, InputError, "not windows"),
        ({"system": "android", "target": "opencl:mali", "cc": "zig"}, InputError, "NDK"),
        ({"system": "windows", "cc": "cc"}, ToolError, "makes ELF code .* needs windows"),
    ],
)
def test_choices_that_cannot_work(tmp_path, options, error, message):
    with pytest.raises(error, match=message):
        tvmops.export(OP, tmp_path, **options)
    assert not list(tmp_path.iterdir())


AS_ON_A_MAC = """
import os, sys, numpy, onnx, tvm, xgboost, ai_edge_litert.interpreter
def refuse(event, arguments):
    assert not (event == "open" and str(arguments[0]).startswith(("/proc", "/sys"))), arguments
sys.addaudithook(refuse)
sys.platform, sys.modules["fcntl"] = "darwin", None
del os.memfd_create, os.sched_getaffinity, os.sched_setaffinity
from tvmops.cli import main
from tvmops.toolchain import forkserver
forkserver.is_worker = True
sys.exit(main(sys.argv[1:]))
"""


@slow
def test_a_mac_as_the_workstation(example, board, run, tmp_path):
    """Python is told that it runs on one, and loses what Linux alone has."""
    board()
    environment = os.environ | {"TVMOPS_CACHE_DIR": str(tmp_path / "cache")}
    model, remote = example.model.path, ["--device", "ssh://board", "--cc", "zig", "--log", "log"]
    for arguments, said in (
        (["devices"], b"on a board"),
        (["show", model, "--target", "cortex-a76"], b"direct"),
        (["export", model, "--target", "cortex-a76", "--system", "android", "-o", "dist"], b"Wrote"),
        (["tune", model, "--budget", "15s", *remote], b"One pass takes"),
        (["validate", model, *remote], b"The model agrees"),
        (["bench", model, "--time", "0.05", *remote], b"tvmops"),
    ):
        assert said in run(sys.executable, "-c", AS_ON_A_MAC, *arguments, env=environment)
