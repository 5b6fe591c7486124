"""Configs for a network whose packed weights outgrow the caches.

A layer is tuned with its weights in the cache. In such a network they come from memory on every run, and a smaller
Winograd tile, which packs to fewer bytes, can then beat the tuned one.
"""

import math
from collections.abc import Sequence
from functools import partial

from tvmops.schedules.config import Config
from tvmops.schedules.cpu.space import L3_BYTES
from tvmops.schedules.space import Knobs, Space

# One core draws about 10 GB/s from memory, and more cores add less than their share.
_CYCLES_PER_BYTE = 0.3
# The share of the shorter of computing and fetching that the longer does not hide.
_EXPOSED = 0.3


def outgrow_caches(layers: Sequence[tuple[Space, Config]]) -> bool:
    return sum(space.weight_bytes(dict(config.knobs)) for space, config in layers) > L3_BYTES


def for_streamed_weights(spaces: dict[str, Space], tuned: Config, threads: int) -> Config:
    """`tuned`, unless a config with fewer bytes of weights is expected to be faster when those are fetched."""

    def cycles(space: Space, knobs: Knobs) -> float:
        parts = space.estimate(knobs, threads), space.weight_bytes(knobs) * _CYCLES_PER_BYTE / math.sqrt(threads)
        return max(parts) + _EXPOSED * min(parts)

    if tuned.algorithm != "winograd":
        return tuned
    own = spaces[tuned.algorithm], dict(tuned.knobs)
    guesses = [(space, space.descend(partial(cycles, space))) for space in spaces.values() if not space.is_fallback]
    lighter = [(space, knobs) for space, knobs in guesses if space.weight_bytes(knobs) < own[0].weight_bytes(own[1])]
    space, knobs = min([own, *lighter], key=lambda pair: cycles(*pair))
    return Config(space.algorithm, **knobs)
