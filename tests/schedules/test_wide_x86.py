"""AVX-512 and VNNI, by the meaning of their intrinsics."""

import numpy as np
import pytest
from support.cpus import WIDE, pretend_to_be

from tvmops import Conv2d, DepthwiseConv2d, GlobalAvgPool, Quant, configs
from tvmops.backends import source_text
from tvmops.targets import get_target
from tvmops.testing import random_operator, tester_for


def operators():
    quant = Quant(input_zero_point=7, weight_zero_point=3, output_zero_point=9, output_scale=900)
    for dtype in "int8", "uint8":
        yield Conv2d((1, 9, 11, 23), out_channels=37, kernel=3, padding=1, dtype=dtype, quant=quant)
    yield Conv2d((1, 6, 7, 15), out_channels=21, kernel=3, groups=3, dtype="uint8", quant=quant)
    yield DepthwiseConv2d((1, 9, 11, 37), kernel=3, padding=1, dtype="uint8", quant=quant)
    yield Conv2d((1, 5, 6, 75), out_channels=3, kernel=(1, 3), dtype="int8", quant=Quant(output_scale=700))
    yield Conv2d((1, 20, 9, 11), out_channels=19, kernel=1, dtype="int8", layout="NCHW", quant=Quant(output_scale=700))
    yield GlobalAvgPool((2, 40, 7, 9), layout="NCHW", dtype="uint8", quant=Quant(rounding="rndna"))


@pytest.mark.slow
@pytest.mark.parametrize("op", list(operators()), ids=lambda op: f"{op.kind}-{op.dtype}")
@pytest.mark.parametrize("name", WIDE)
def test_each_algorithm_is_right_by_the_intrinsics_meaning(name, op, monkeypatch):
    pretend_to_be(name, monkeypatch)
    for config in {config.algorithm: config for config in reversed(configs(op, name))}.values():
        tester_for(op).test(config=config)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_random_operators_are_right_by_the_intrinsics_meaning(seed, monkeypatch):
    rng, target = np.random.default_rng([512, seed]), WIDE[seed % len(WIDE)]
    pretend_to_be(target, monkeypatch)
    op = random_operator(rng)
    legal = configs(op, target)
    tester_for(op).test(config=legal[rng.integers(len(legal))])


@pytest.mark.parametrize("op", list(operators()), ids=lambda op: f"{op.kind}-{op.dtype}")
@pytest.mark.parametrize("name", WIDE)
def test_the_real_intrinsics_compile(name, op):
    target = get_target(name)
    assembly = source_text(op, target, configs(op, target)[0], "asm")
    assert f"%{'z' if target.isa.vector_bytes == 64 else 'y'}mm" in assembly
