"""Every operator on the CPUs that this machine is not, under qemu."""

import numpy as np
import pytest

from tvmops import Conv2d, DeviceError, ToolError, configs
from tvmops.runtime.devices import open_device
from tvmops.testing import random_tester, suite, tester_for, validate

CPUS = ["cortex-a7", "cortex-a53", "cortex-a76", "neoverse-v2", "x86-64-v2"]


def emulator(cpu):
    try:
        return open_device("qemu", cpu)
    except (DeviceError, ToolError) as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("count", [4, pytest.param(30, marks=pytest.mark.slow)])
@pytest.mark.parametrize("cpu", CPUS)
def test_a_sample_of_the_precommit_suites_and_of_random_configs(cpu, count):
    seed = CPUS.index(cpu)
    drawn = [random_tester(np.random.default_rng([seed, count, number])) for number in range(count)]
    with emulator(cpu) as device:
        failures = validate([*suite("precommit", count, seed), *drawn], cpu, device)
    assert not failures, "\n".join(map(str, failures))


def test_packing_survives_llvms_merging_of_armv7_stores():
    op = Conv2d((1, 2, 7, 27), out_channels=27, groups=27, kernel=3, stride=2, padding=(0, 1, 1, 1))
    config = next(config for config in configs(op, "cortex-a7") if ("vectors", 2) in config.knobs)
    with emulator("cortex-a7") as device:
        tester_for(op).test("cortex-a7", device, config=config)
