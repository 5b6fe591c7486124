"""Every legal config must be right, on any operator and any number of threads."""

import dataclasses

import numpy as np
import pytest
from support.marks import mostly_slow

from tvmops.testing import random_operator, soak
from tvmops.testing.cases import IMAGE_OPERATORS


@pytest.mark.parametrize("seed", mostly_slow(range(4), fast=[0]))
def test_random_operators_configs_and_threads(seed, capsys):
    status = soak.main(["--cases", "20", "--seed", str(seed)])
    assert (capsys.readouterr().out, status) == (f"20 of 20 cases passed (seed {seed})\n", 0)


def test_every_field_is_drawn():
    rng = np.random.default_rng(0)
    ops = [random_operator(rng) for _ in range(1000)]
    for kind in IMAGE_OPERATORS:
        for field in dataclasses.fields(kind):
            assert len({getattr(op, field.name) for op in ops if type(op) is kind}) > 1, (kind, field.name)


def test_bad_options_get_a_message(capsys):
    assert soak.main(["--seed", "-1"]) == 2
    assert "--seed is -1" in capsys.readouterr().err
