import pytest


def mostly_slow(values, *, fast):
    """Parameters of which only those in `fast` run in `make test`."""
    assert all(value in values for value in fast)
    return [pytest.param(value, marks=() if value in fast else pytest.mark.slow) for value in values]
