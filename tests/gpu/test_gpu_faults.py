"""The faults that other libraries have shipped, on both APIs."""

import importlib.util
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

_spec = importlib.util.spec_from_file_location("faults", Path(__file__).parents[1] / "testing/test_known_faults.py")
faults = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(faults)

# These name their own targets, or need none.
_ON_CPUS = ("test_workspace", "test_vector_tails", "test_an_index")
globals().update(
    {name: test for name, test in vars(faults).items() if name.startswith("test_") and not name.startswith(_ON_CPUS)}
)


@pytest.fixture(autouse=True)
def on_a_gpu(api, monkeypatch):
    monkeypatch.setattr(faults, "TARGET", api)
