"""Fair timing on a noisy machine: contenders take short turns, and each counts with one of its better ones."""

import math
import time
from collections.abc import Callable, Sequence

import numpy as np

# Takes a number of runs, and returns the mean seconds of one.
Timer = Callable[[int], float]

# Noise only ever adds time, but the very best turn may be a fluke of the clock frequency.
_PERCENTILE = 20
# A run this long makes the cost of starting cold negligible.
_LONG_RUN = 0.05
_MAX_REPEATS = 100_000


def time_calls(call: Callable[[], object], repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def warm_time(timer: Timer, repeats: int, batches: int = 3) -> float:
    """One turn. Some runs fill the caches and wake the threads; then the least disturbed of a few batches counts."""
    first = timer(math.ceil(repeats / 3))
    if first > _LONG_RUN:
        return first
    return min(timer(math.ceil(repeats / batches)) for _ in range(min(batches, repeats)))


def time_in_turns(timers: Sequence[Timer], turns: int, turn_seconds: float) -> list[float]:
    """Seconds per run of each timer. A turn lasts about `turn_seconds`; runs longer than that get fewer turns."""
    samples = [[timer(1)] for timer in timers]
    allowance = turns * turn_seconds * len(timers)
    spent = 0.0
    for turn in range(turns):
        if spent > allowance and turn >= turns // 3:
            break
        for timer, own in zip(timers, samples, strict=True):
            repeats = min(math.ceil(turn_seconds / max(own[-1], 1e-9)), _MAX_REPEATS)
            own.append(timer(repeats))
            spent += repeats * own[-1]
    return [float(np.percentile(own[1:] or own, _PERCENTILE, method="lower")) for own in samples]
