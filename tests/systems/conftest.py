import subprocess
from typing import NamedTuple

import numpy as np
import pytest
from support.tflite_models import Maker

import tvmops
from tvmops.bench.rivals.runtimes import LiteRt
from tvmops.testing.networks import random_inputs


class Example(NamedTuple):
    model: tvmops.Model
    x: np.ndarray
    y: np.ndarray  # from LiteRT's reference kernels


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    """An int8 classifier."""
    maker = Maker(tmp_path_factory.mktemp("example"), "int8")
    model = maker.load(maker.logits())
    (x,) = random_inputs(model)
    (y,) = LiteRt(model.path, 1, [x], []).results().outputs
    assert len(np.unique(y)) > 3
    return Example(model, x, y)


@pytest.fixture
def run(tmp_path):
    """Runs a command in the test's folder. It must succeed, and gives what it printed."""

    def output(*command, **options):
        done = subprocess.run(list(map(str, command)), cwd=tmp_path, capture_output=True, timeout=600, **options)
        assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
        return done.stdout

    return output
