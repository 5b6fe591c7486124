"""Every operator on the CPUs that this machine is not, under qemu."""

import numpy as np
import pytest
from support.cpus import EMULATED, emulator
from support.marks import mostly_slow

from tvmops import Conv2d, GlobalAvgPool, Quant, configs
from tvmops.testing import random_tester, suite, tester_for, validate


@pytest.mark.parametrize("count", [4, pytest.param(30, marks=pytest.mark.slow)])
@pytest.mark.parametrize("cpu", mostly_slow(EMULATED, fast=["cortex-a7", "cortex-a76"]))
def test_a_sample_of_the_precommit_suites_and_of_random_configs(cpu, count):
    seed = EMULATED.index(cpu)
    drawn = [random_tester(np.random.default_rng([seed, count, number])) for number in range(count)]
    with emulator(cpu) as device:
        failures = validate([*suite("precommit", count, seed), *drawn], cpu, device)
    assert not failures, "\n".join(map(str, failures))


def test_packing_survives_llvms_merging_of_armv7_stores():
    op = Conv2d((1, 2, 7, 27), out_channels=27, groups=27, kernel=3, stride=2, padding=(0, 1, 1, 1))
    config = next(config for config in configs(op, "cortex-a7") if ("vectors", 2) in config.knobs)
    with emulator("cortex-a7") as device:
        tester_for(op).test("cortex-a7", device, config=config)


@pytest.mark.parametrize("cpu", ["armv7-a", "cortex-a7"])
def test_armv7_calls_its_support_routines_by_their_convention(cpu):
    """It has no instructions to divide, to convert int64, or on older cores to convert float16."""
    shapes = [(2, 5, 7), (1, 30, 9)]
    ops = [GlobalAvgPool((1, 4, 4, 9), dtype="int8", quant=Quant(rounding=mode)) for mode in ("fp32", "fp64", "tflite")]
    ops += [
        GlobalAvgPool((1, 4, 4, 9), dtype="float16"),
        Conv2d((1, 4, 4, 5), out_channels=6, kernel=3, dtype="float16"),
    ]
    with emulator(cpu) as device:
        assert validate([tester_for(op, next_shapes=shapes) for op in ops], cpu, device) == []
