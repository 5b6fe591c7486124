import os
import signal

import numpy as np
import pytest

import tvmops
from tvmops import CheckError, DeviceError, InputError, KernelCrash, ToolError
from tvmops.backends.manifest import CompiledNode, Launch, Pointer, Variant
from tvmops.graph.nodes import SingleOperator
from tvmops.library.loadable import build_library, link_plan
from tvmops.library.plan import Plan
from tvmops.runtime.devices import open_device
from tvmops.runtime.devices.cpus import parse_cpus
from tvmops.targets import get_target, host_model, usable_cores
from tvmops.testing.image_case import ImageCase
from tvmops.toolchain.compilers import find_toolchain

CASE = ImageCase(tvmops.Conv2d((1, 7, 9, 5), out_channels=17, kernel=3, padding=1, winograd=False))
X = np.arange(5, dtype="float32")
COPY = "for (int i = 0; i < 5; i++) y[i] = x[i];"


@pytest.fixture(scope="module")
def device():
    with open_device() as device:
        yield device


@pytest.fixture
def planted(tmp_path):
    """A library whose kernel is the given C, on five floats and 64 bytes of each workspace."""

    def library(body):
        target = get_target()
        toolchain = find_toolchain(target.arch)
        source = (
            f"int stage(volatile float *x, float *y, float *shared, float *scratch, int task) {{ {body} return 0; }}"
        )
        with toolchain.workshop({"stage.c": source}) as shop:
            code = shop.read(shop.compile("stage.c"))
        pointers = (Pointer("argument"), Pointer("argument", number=1), Pointer("shared"), Pointer("scratch"))
        variants = (Variant(1, (Launch("stage", pointers, 1),), 64, 64),)
        node = CompiledNode(tvmops.Config("pooling"), code, b"", 0, (), b"", variants, None)
        kernel = Plan(SingleOperator(tvmops.GlobalAvgPool((1, 1, 1, 5))), target, (node,))
        path = tmp_path / f"{hash(body)}.so"
        path.write_bytes(link_plan(kernel, toolchain))
        return path

    return library


def check_case(device, target, guard=True):
    config = tvmops.configs(CASE.op, target)[0]
    with device.load(build_library(CASE.op, target, config), CASE.weights, CASE.bias, 3, guard) as kernel:
        CASE.check(kernel.run(CASE.input, CASE.poisoned_output()), config)
        assert kernel.time(2) > 0


@pytest.mark.parametrize("guard", [False, True])
def test_this_machine(device, guard):
    assert (device.model, device.target, device.cores) == (host_model(), get_target(), usable_cores())
    assert (device.is_local, device.emulated, device.replicas()) == (True, False, [device])
    assert open_device(device) is device
    check_case(device, "native", guard)


@pytest.mark.parametrize(
    "fault",
    ["y[0] = x[5];", "y[0] = x[-1];", "y[5] = 0;", "y[-1] = 0;", "x[0] = 0;", "shared[16] = 0;", "scratch[-1] = 0;"],
)
def test_guards_catch_a_step_outside(device, planted, fault):
    with device.load(planted(COPY + fault), None, None, 1, guard=True) as kernel, pytest.raises(KernelCrash):
        kernel.run(X, X)


def test_guards_catch_a_read_of_unwritten_workspace(device, planted):
    kernel = device.load(planted(COPY + "y[2] = scratch[0];"), None, None, 1, guard=True)
    with kernel, pytest.raises(CheckError, match="element 2"):
        kernel.run(X, X)


def test_unguarded_buffers_are_aligned(device, planted):
    with device.load(
        planted("y[0] = ((long)x | (long)y | (long)shared | (long)scratch) % 64;"), None, None, 1
    ) as kernel:
        assert kernel.run(X, X + 1)[0] == 0


@pytest.mark.parametrize(("fault", "message"), [("__builtin_trap();", "crashed"), ("while (!*x);", "finish in 0.2 s")])
def test_a_crash_or_hang_spares_the_other_kernels(device, planted, fault, message):
    with device.load(planted(COPY), None, None, 2) as good, device.load(planted(fault), None, None, 1) as bad:
        good.run(X, X)
        with pytest.raises(KernelCrash, match=message):
            bad.run(X, X, timeout=0.2)
        assert good.time(1) > 0
        np.testing.assert_array_equal(good.run(X, -X), X)


def test_a_killed_runner_is_replaced(planted):
    with open_device() as device:
        kernel = device.load(planted(COPY), None, None, 1)
        os.killpg(device._link.process.pid, signal.SIGKILL)
        np.testing.assert_array_equal(kernel.run(X, -X), X)
    with pytest.raises(DeviceError, match="closed"):
        kernel.run(X, X)


def test_bad_requests_are_errors(device, planted, tmp_path):
    with device.load(planted(COPY), None, None, 1) as kernel:
        for arguments in ((X[1:], X), (X, X[1:]), (X, X, (2, 1, 1))):
            with pytest.raises(InputError, match="shape"):
                kernel.run(*arguments)
    (tmp_path / "text.so").write_text("not a library")
    with pytest.raises(DeviceError, match="cannot load"):
        device.load(tmp_path / "text.so", None, None, 1)


def test_pinning():
    assert parse_cpus("4-6, 0,5") == parse_cpus([0, 6, 5, 4]) == [0, 4, 5, 6]
    cpu = max(os.sched_getaffinity(0))
    with open_device(cpus=str(cpu)) as device:
        assert (device.cores, os.sched_getaffinity(device._link.process.pid)) == (1, {cpu})
    for cpus in ("", "big", "3-1", "-1", "0-9999", [cpu, 1023]):
        with pytest.raises(InputError, match="cpus is"):
            open_device(cpus=cpus)


@pytest.mark.parametrize("name", ["board", "ssh://", "ssh://-oProxyCommand=x", "ssh://a;b", "rpc://127.0.0.1/key", 3])
def test_bad_device_names(name):
    with pytest.raises(InputError, match="device is"):
        open_device(name)


def test_a_target_that_the_device_cannot_run():
    with pytest.raises(DeviceError, match="qemu"):
        open_device(target="haswell" if get_target().arch == "aarch64" else "cortex-a53")
    with pytest.raises(DeviceError, match="AVX-512"):
        open_device("qemu", "znver4")


@pytest.mark.parametrize(
    ("target", "beyond"),
    [("nehalem", "haswell"), ("cortex-a53", "cortex-a76"), ("cortex-a76", "neoverse-v2"), ("armv7-a", "cortex-a7")],
)
def test_qemu(target, beyond):
    try:
        device = open_device("qemu", target)
    except ToolError as error:
        pytest.skip(str(error))
    with device:
        assert (device.emulated, device.target.name) == (True, target)
        check_case(device, target)
        with pytest.raises(DeviceError, match="lacks an instruction set"):
            check_case(device, beyond)
