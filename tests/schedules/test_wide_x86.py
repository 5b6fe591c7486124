"""AVX-512 and VNNI, which qemu cannot run.

Their schedules run here all the same: LLVM lowers the wide vectors for this machine, and each x86 intrinsic is replaced
by what Intel's manual says that it does.
"""

import dataclasses
from functools import reduce

import numpy as np
import pytest
from tvm import te, tirx

from tvmops import Conv2d, DepthwiseConv2d, GlobalAvgPool, Quant, configs, schedules
from tvmops.codegen import lowering
from tvmops.compute.primitives import cast, lanes_in
from tvmops.schedules.cpu import x86
from tvmops.targets import get_target
from tvmops.testing import random_operator, tester_for

WIDE = ["alderlake", "skylake-avx512", "sapphirerapids"]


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


@pytest.fixture
def check_here(monkeypatch):
    host, compile_kernel, llvm_target = get_target("native"), lowering.compile_kernel, lowering._llvm_target
    monkeypatch.setattr(x86, "_intrinsic", by_the_manual)
    monkeypatch.setattr(lowering, "_llvm_target", lambda _: llvm_target(host))
    monkeypatch.setattr(schedules, "check_config", lambda *_: None)

    def check(op, target, config):
        def as_if_for_host(op, _, *rest):
            return dataclasses.replace(compile_kernel(op, target, *rest), target=host)

        monkeypatch.setattr(lowering, "compile_kernel", as_if_for_host)
        tester_for(op).test(config=config)

    return check


def operators():
    quant = Quant(input_zero_point=7, weight_zero_point=3, output_zero_point=9, output_scale=900)
    for dtype in "int8", "uint8":
        yield Conv2d((1, 9, 11, 23), out_channels=37, kernel=3, padding=1, dtype=dtype, quant=quant)
    yield DepthwiseConv2d((1, 9, 11, 37), kernel=3, padding=1, dtype="uint8", quant=quant)
    yield Conv2d((1, 5, 6, 75), out_channels=3, kernel=(1, 3), dtype="int8", quant=Quant(output_scale=700))
    yield Conv2d((1, 20, 9, 11), out_channels=19, kernel=1, dtype="int8", layout="NCHW", quant=Quant(output_scale=700))
    yield GlobalAvgPool((2, 40, 7, 9), layout="NCHW", dtype="uint8", quant=Quant(rounding="rndna"))


@pytest.mark.parametrize("op", list(operators()), ids=lambda op: f"{op.kind}-{op.dtype}")
@pytest.mark.parametrize("name", WIDE)
def test_each_algorithm_is_right_by_the_intrinsics_meaning(name, op, check_here):
    target = get_target(name)
    for config in {config.algorithm: config for config in reversed(configs(op, target))}.values():
        check_here(op, target, config)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_random_operators_are_right_by_the_intrinsics_meaning(seed, check_here):
    rng, target = np.random.default_rng([512, seed]), get_target(WIDE[seed % len(WIDE)])
    op = random_operator(rng)
    legal = configs(op, target)
    check_here(op, target, legal[rng.integers(len(legal))])


@pytest.mark.parametrize("op", list(operators()), ids=lambda op: f"{op.kind}-{op.dtype}")
@pytest.mark.parametrize("name", WIDE)
def test_the_real_intrinsics_compile(name, op):
    target = get_target(name)
    assembly = lowering.describe(op, target, configs(op, target)[0], "asm")
    assert f"%{'z' if target.vector_bytes == 64 else 'y'}mm" in assembly
