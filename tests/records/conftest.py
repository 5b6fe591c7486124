import pytest

import tvmops
from tvmops import schedules
from tvmops.records import Log, Record
from tvmops.records import log as log_module


@pytest.fixture
def op():
    return tvmops.Conv2d((1, 14, 14, 32), out_channels=48, kernel=3, padding="same", activation="relu")


@pytest.fixture
def configs(op):
    return tvmops.configs(op, "znver3", 1)


@pytest.fixture
def record(op, configs):
    """Makes the record of the config at some place in `configs`."""

    def record(rank=1, **changes):
        config = configs[rank]
        fields = {"kind": "winner", "op": op.tuning_form(), "target": "znver3", "threads": 1, "device": "board"}
        measured = {
            "config": config,
            "version": schedules.version(config.algorithm),
            "seconds": 1,
            "default_seconds": 2,
        }
        return Record(**fields | measured | changes)

    return record


@pytest.fixture
def log(tmp_path):
    log = Log(tmp_path / "log.jsonl")
    log.prepare()
    return log


@pytest.fixture(autouse=True)
def shipped(tmp_path, monkeypatch):
    """The only shipped log, which is empty."""
    monkeypatch.setattr(log_module, "_SHIPPED", tmp_path / "shipped")
    log = Log(tmp_path / "shipped" / "board.jsonl")
    log.prepare()
    return log
