"""Exported libraries, as C programs use them."""

import platform
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import tvmops
from tvmops.library.source import C_SOURCES
from tvmops.library.status import constants_header
from tvmops.runtime.devices.runner import runner_program
from tvmops.targets import get_target
from tvmops.testing.image_case import ImageCase
from tvmops.toolchain import workers

HERE = Path(__file__).parent
STRICT = ("-O1", "-g", "-Wall", "-Wextra", "-Werror", "-pthread")
CASE = ImageCase(tvmops.Conv2d((2, 13, 11, 9), out_channels=20, kernel=3, padding="same", winograd=False))
DIRECT = tvmops.Config("direct")
PARTS = ["embedded", "own_memory", "errors", "one_pool", "default_threads", "small_stacks", "forked", "idle"]
# ThreadSanitizer cannot cope with the address randomization of newer kernels.
FIXED_ADDRESSES = ("setarch", platform.machine(), "-R")


def export_net(folder, **options):
    embedded = {"weights": {"embedded": CASE.weights}, "bias": {"embedded": CASE.bias}}
    tvmops.export({"given": CASE.op, "embedded": CASE.op}, folder, name="net", threads=4, **embedded, **options)
    for name in ("input", "weights", "bias"):
        getattr(CASE, name).tofile(folder / name)
    return folder


def check_output(folder):
    CASE.check(np.fromfile(folder / "output", "float32"), DIRECT)
    (folder / "output").unlink()


def glibc_versions(sh, path):
    return {tuple(map(int, found.split("."))) for found in re.findall(r"GLIBC_([\d.]+)", sh("readelf", "-V", path))}


@pytest.fixture(scope="module")
def net(tmp_path_factory, sh):
    folder = export_net(tmp_path_factory.mktemp("a 'folder' $(with) spaces"))
    sh("cc", *STRICT, HERE / "client.c", "-I.", "libnet.a", "-o", "static", cwd=folder)
    sh("cc", *STRICT, HERE / "client.c", "-I.", "-L.", "-lnet", "-Wl,-rpath,$ORIGIN", "-o", "shared", cwd=folder)
    return folder


@pytest.mark.parametrize("linking", ["static", "shared"])
@pytest.mark.parametrize("part", PARTS)
def test_client(net, sh, linking, part):
    assert sh(net / linking, part, cwd=net).split() == [part]
    check_output(net)


def test_only_the_librarys_names_are_visible(net, sh):
    for options in (["-D", "libnet.so"], ["-g", "libnet.a"]):
        names = re.findall(r"^\w+ \w (\w+)", sh("nm", "--defined-only", *options, cwd=net), re.MULTILINE)
        assert "net_given_run" in names
        assert [name for name in names if not name.startswith("net_")] == []


def test_it_needs_only_an_old_c_library(net, sh):
    needed = re.findall(r"Shared library: \[(.*)\]", sh("readelf", "-d", net / "libnet.so"))
    assert {name.split(".")[0] for name in needed if not name.startswith("ld-")} <= {"libc", "libpthread"}
    assert max(glibc_versions(sh, net / "libnet.so")) <= (2, 28)


def test_two_static_libraries_link_into_one_cpp_program(net, sh, tmp_path):
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    tvmops.export([CASE.op], tmp_path, name="pool", weights=[CASE.weights])
    (tmp_path / "main.cpp").write_text(
        '#include "net.h"\n#include "pool.h"\n#include "pool.h"\n'
        "int main() { net_embedded *a; pool_0 *b; return net_embedded_create(&a, 2) || pool_0_create(&b, 2); }"
    )
    sh("c++", *STRICT, "-pedantic", "main.cpp", f"-I{net}", net / "libnet.a", "libpool.a", "-o", "main", cwd=tmp_path)
    sh(tmp_path / "main")
    sh("cc", *STRICT, "-std=c99", "-pedantic", "-fsyntax-only", "-xc", tmp_path / "pool.h")


def test_dlclose_ends_the_threads(net, sh):
    script = """if True:
        import _ctypes, ctypes, os, time
        library, handle = ctypes.CDLL("./libnet.so"), ctypes.c_void_p()
        assert library.net_embedded_create(ctypes.byref(handle), 3) == 0 and len(os.listdir("/proc/self/task")) == 3
        _ctypes.dlclose(library._handle)
        time.sleep(0.1)
        if os.fork() == 0:
            os._exit(0)
        print(len(os.listdir("/proc/self/task")), "libnet" in open("/proc/self/maps").read(), os.wait()[1])
    """
    assert sh(sys.executable, "-c", script, cwd=net) == "1 False 0\n"


@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
@pytest.mark.slow
def test_sanitizers(sh, tmp_path, sanitizer):
    flags = (f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all")
    export_net(tmp_path, cc=" ".join(["cc", *flags]))
    (tmp_path / "constants.h").write_text(constants_header())
    sh("cc", *STRICT, *flags, HERE / "client.c", "-I.", "libnet.a", "-o", "client", cwd=tmp_path)
    sh("cc", *STRICT, *flags, HERE / "pool_stress.c", "-I.", f"-I{C_SOURCES}", "-o", "stress", cwd=tmp_path)
    prefix = FIXED_ADDRESSES if sanitizer == "thread" else ()
    sh(*prefix, "./client", "embedded", "errors", "small_stacks", cwd=tmp_path)
    check_output(tmp_path)
    assert sh(*prefix, "./stress", cwd=tmp_path) == "ok\n"


def test_reshape(sh, tmp_path):
    case = ImageCase(tvmops.Conv2d((1, 9, 9, 5), out_channels=7, kernel=3, stride=2, padding="same"))
    tvmops.export(case.op, tmp_path, name="conv", weights=case.weights, bias=case.bias, resizable=True)
    sizes = [(1, 9, 9), (3, 40, 33), (1, 1, 1), (2, 4, 70)]
    cases = [case.resized(*size) for size in sizes]
    for index, resized in enumerate(cases):
        resized.input.tofile(tmp_path / f"input{index}")
    sh("cc", *STRICT, HERE / "resize.c", "-I.", "libconv.a", "-o", "resize", cwd=tmp_path)
    shapes = sh("./resize", *np.ravel(sizes), cwd=tmp_path).splitlines()
    assert shapes == [str(resized.op.output_shape) for resized in cases]
    for index, resized in enumerate(cases):
        resized.check(np.fromfile(tmp_path / f"output{index}", "float32"), DIRECT)


@pytest.mark.parametrize(
    ("best", "lesser"), [("haswell", "nehalem"), ("cortex-a76", "cortex-a53"), ("cortex-a7", "armv7-a")]
)
@pytest.mark.slow
def test_a_library_checks_the_cpu_and_picks_among_its_targets(sh, cross, tmp_path, best, lesser):
    cc, _ = cross(best)

    def run_on(target):
        return sh(*cross(target)[1], "./client", "embedded", cwd=tmp_path)

    export_net(tmp_path, target=best)
    sh(*cc, *STRICT, HERE / "client.c", "-I.", "-L.", "-lnet", "-Wl,-rpath,$ORIGIN", "-o", "client", cwd=tmp_path)
    assert "lacks an instruction set" in run_on(lesser)
    runner = runner_program(get_target(best).arch, None, None)
    assert max(glibc_versions(sh, tmp_path / "libnet.so") | glibc_versions(sh, runner)) <= (2, 28)

    export_net(tmp_path, target=[lesser, best])
    assert f"for: {best}, {lesser}, on linux." in (tmp_path / "net.h").read_text()
    sh(*cc, *STRICT, HERE / "client.c", "-I.", "libnet.a", "-o", "client", cwd=tmp_path)
    for target in (best, lesser):
        assert run_on(target) == "embedded "
        check_output(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cortex-a53", "cortex-a7"])
def test_small_stacks_and_idle_threads_on_arm(sh, cross, tmp_path, target):
    cc, emulator = cross(target)
    export_net(tmp_path, target=target)
    sh(*cc, *STRICT, HERE / "client.c", "-I.", "libnet.a", "-o", "client", cwd=tmp_path)
    parts = ["errors", "small_stacks", "idle"]  # qemu itself aborts when a forked child starts a thread
    assert sorted(sh(*emulator, "./client", *parts, cwd=tmp_path).split()) == sorted(parts)
    check_output(tmp_path)


def test_a_long_list_is_compiled_by_workers(monkeypatch, sh, tmp_path):
    monkeypatch.setattr(workers, "_WORTH_A_POOL", 2)
    monkeypatch.setattr(workers, "usable_cores", lambda: 2)
    export_net(tmp_path)
    sh("cc", HERE / "client.c", "-I.", "libnet.a", "-pthread", "-o", "client", cwd=tmp_path)
    sh("./client", "embedded", cwd=tmp_path)
    check_output(tmp_path)


@pytest.mark.slow
def test_the_example_program(sh, tmp_path):
    examples = HERE.parent.parent / "examples"
    sh(sys.executable, "-c", "import tvmops.cli; raise SystemExit(tvmops.cli.main())",
       "export", examples / "demo.toml", "-o", tmp_path, "--name", "demo")  # fmt: skip
    sh("cc", *STRICT, examples / "demo.c", "-I.", "libdemo.a", "-lm", "-o", "demo", cwd=tmp_path)
    assert sh(tmp_path / "demo").count("outputs agree") == 3
