import itertools

from tvmops.tuning.timing import time_in_turns, warm_time


def test_a_slow_spell_falls_on_all_contenders_and_is_ignored():
    clock = itertools.count()

    def timer(seconds):
        return lambda repeats: seconds * (3 if 4 < next(clock) < 24 else 1)

    assert time_in_turns([timer(1e-4), timer(2e-4)], turns=20, turn_seconds=0.01) == [1e-4, 2e-4]


def test_long_runs_get_few_turns():
    runs = []
    assert time_in_turns([lambda repeats: runs.append(repeats) or 5.0], turns=30, turn_seconds=0.001) == [5.0]
    assert sum(runs) <= 11


def test_cold_and_disturbed_runs_do_not_count():
    times = iter([0.002, 0.003, 0.001, 0.004])
    assert warm_time(lambda repeats: next(times), 10) == 0.001
