"""Every operator on the CPUs that this machine is not, under qemu."""

import numpy as np
import pytest

from tvmops import DeviceError, ToolError
from tvmops.runtime.devices import open_device
from tvmops.testing import random_tester, suite, validate

CPUS = ["cortex-a7", "cortex-a53", "cortex-a76", "neoverse-v2", "x86-64-v2"]


@pytest.mark.parametrize("count", [4, pytest.param(30, marks=pytest.mark.slow)])
@pytest.mark.parametrize("cpu", CPUS)
def test_a_sample_of_the_precommit_suites_and_of_random_configs(cpu, count):
    try:
        device = open_device("qemu", cpu)
    except (DeviceError, ToolError) as error:
        pytest.skip(str(error))
    seed = CPUS.index(cpu)
    drawn = [random_tester(np.random.default_rng([seed, count, number])) for number in range(count)]
    with device:
        failures = validate([*suite("precommit", count, seed), *drawn], cpu, device)
    assert not failures, "\n".join(map(str, failures))
