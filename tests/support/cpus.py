"""The CPUs that this machine is not.

qemu cannot run AVX-512 or VNNI. Their schedules run here all the same: LLVM lowers the wide vectors for this machine,
and each x86 intrinsic is replaced by what Intel's manual says that it does.
"""

from functools import reduce

import pytest
from tvm import te, tirx

from tvmops import DeviceError, ToolError, schedules
from tvmops.backends.cpu import lowering
from tvmops.definition.primitives import cast, lanes_in
from tvmops.library import compiler
from tvmops.runtime.devices import open_device
from tvmops.schedules.cpu.isa import x86
from tvmops.targets import get_target

EMULATED = ["cortex-a7", "cortex-a53", "cortex-a76", "neoverse-v2", "x86-64-v2", "znver3"]
WIDE = ["alderlake", "skylake-avx512", "sapphirerapids"]


def emulator(cpu):
    try:
        return open_device("qemu", cpu)
    except (DeviceError, ToolError) as error:
        pytest.skip(str(error))


def sums_of_neighbours(a, b, count):
    products = cast(a, "int32") * cast(b, "int32")
    parts = (tirx.Shuffle([products], list(range(first, lanes_in(products), count))) for first in range(count))
    return reduce(tirx.Add, (cast(part, "uint32") for part in parts))


def converted(value):
    is_in_range = tirx.And(value >= -(2.0**31), value < 2.0**31)
    least = tirx.Broadcast(tirx.const(-(2**31), "int32"), lanes_in(value))
    return tirx.Select(is_in_range, cast(te.nearbyint(value), "int32"), least)


def by_the_manual(name, dtype, *arguments):
    if "vpdpbusd" in name:
        total, unsigned, signed = arguments
        assert (str(unsigned.ty.dtype)[:5], str(signed.ty.dtype)[:4]) == ("uint8", "int8")
        return total + sums_of_neighbours(unsigned, signed, 4)
    if "pmadd" in name:
        return sums_of_neighbours(*arguments, 2)
    assert "ps2dq" in name
    if "mask" in name:
        assert (int(arguments[2]), arguments[3]) == (0xFFFF, 4), "all lanes, in the current rounding mode"
    return converted(arguments[0])


def pretend_to_be(name, monkeypatch):
    """Kernels for "native" get the schedules and configs of a wide target. They must not be cached."""
    host, compile_node, llvm_target = get_target("native"), compiler._compile_node, lowering._llvm_target
    monkeypatch.setattr(x86, "_intrinsic", by_the_manual)
    monkeypatch.setattr(lowering, "_llvm_target", lambda _: llvm_target(host))
    monkeypatch.setattr(compiler, "_compile_node", lambda node, _, *rest: compile_node(node, get_target(name), *rest))
    monkeypatch.setattr(schedules, "check_config", lambda *_: None)
