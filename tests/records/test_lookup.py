import subprocess
import sys
import warnings

import pytest

import tvmops
from tvmops import schedules, targets
from tvmops.records import choose, user_log


@pytest.fixture
def chosen(op, log, configs):
    """The place in `configs` of the config that would be built."""
    return lambda **options: configs.index(
        choose(
            **{"op": op, "target": "znver3", "threads": 1, "log": log.path, "device_model": "board"} | options
        ).config
    )


def test_only_the_last_winner_counts(log, record, chosen, op):
    log.append(record(3, kind="trial", seconds=0.1))
    assert choose(op, "znver3", 1, log.path, "board").source == "default"
    log.append(record(1, seconds=0.5))
    log.append(record(2, seconds=1.5))
    assert chosen() == chosen(op=op.replace(activation="relu6")) == 2


def test_order_of_preference(log, shipped, record, chosen, op):
    shipped.append(record(4, device="other"))
    assert chosen() == 4
    log.append(record(3, device="other"))
    assert chosen() == 3
    assert "hint from other" in choose(op, "znver3", 1, log.path, "board").source
    shipped.append(record(2))
    assert chosen() == 2
    log.append(record(1))
    log.append(record(5, device="newer"))
    log.append(record(6, threads=2))
    assert chosen() == 1


def test_no_path_means_the_users_own_log(record, chosen, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert chosen(log=None) == 0
    user_log().prepare()
    user_log().append(record(1))
    assert (chosen(log=None), chosen()) == (1, 0)


def test_a_record_of_another_target_or_operator_is_not_used(log, record, op):
    log.append(record(1))
    with warnings.catch_warnings(action="error"):
        for target, other in ("cortex-a72", op), ("znver2", op), ("znver3", op.replace(stride=2)):
            assert choose(other, target, 1, log.path, "board").source == "default"


@pytest.mark.parametrize(("on_eight_threads", "is_used"), [(1, True), (8, False)])
def test_another_thread_count_is_a_hint_if_it_scales(log, record, op, configs, monkeypatch, on_eight_threads, is_used):
    hint = next(
        config for config in configs[1:] if config != schedules.default_config(op, targets.get_target("znver3"), 8)
    )
    log.append(record(configs.index(hint)))

    def features(op, target, config, threads):
        return {"estimate": on_eight_threads if (config, threads) == (hint, 8) else 1}

    monkeypatch.setattr(schedules, "features", features)
    assert (choose(op, "znver3", 8, log.path, "board").config == hint) == is_used


def test_stale_and_illegal_records_give_the_default_and_a_warning(log, record, chosen, configs):
    illegal = tvmops.Config.from_dict(configs[1].to_dict() | {"no_such_knob": 1})
    for changes in {"version": -1}, {"config": illegal}, {"config": tvmops.Config("gone")}:
        log.append(record(1, **changes))
        with pytest.warns(tvmops.LogWarning, match="Using the default config"):
            assert chosen() == 0


def test_lookup_does_not_load_tvm():
    lookup = (
        "import sys, tvmops, tvmops.records as r; r.choose(tvmops.DepthwiseConv2d((1, 7, 7, 8), kernel=3), 'native', 1)"
    )
    subprocess.run([sys.executable, "-c", f"{lookup}; assert 'tvm' not in sys.modules"], check=True)
