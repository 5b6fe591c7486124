"""What is known about one layer's configs, and which to measure next. Nothing here touches a device."""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import numpy as np

from tvmops import schedules
from tvmops.ops import Operator
from tvmops.records import Record
from tvmops.schedules import Config
from tvmops.targets import Target
from tvmops.tuning.cost_model import CostModel, Row, Samples, describe

# A trial this close to the winner may be ahead of it but for noise.
_CLOSE = 1.02
_MAX_CHALLENGERS = 2
# How much slower, as a logarithm, a config may be predicted to be and still be tried for being unlike all others.
_CURIOSITY = 0.3
# The configs that the model ranks: the best guesses of each algorithm, and a sample of the rest.
_GUESSES, _STRANGERS = 250, 100
# These only rank the layers that have not been timed yet.
_USUAL_FLOPS, _USUAL_BANDWIDTH = 3e10, 2e10


class Search:
    """Choosing a config takes milliseconds, so none is chosen for a layer that tuning never reaches.

    `hint` gives the config that counts as the winner until a final has named one.
    """

    def __init__(
        self, op: Operator, target: Target, threads: int, repeats: int = 1, hint: Callable[[], Config] | None = None
    ) -> None:
        self.op, self.target, self.threads, self.repeats, self._hint = op, target, threads, repeats, hint
        self.relative: dict[Config, float] = {}  # times as shares of the default's
        self.failures: dict[Config, str] = {}
        self.default_seconds = 0.0  # until measured
        self.has_final = False
        self._contested: set[Config] = set()
        self._trials_at_last_gain = 0
        self._rows: dict[Config, Row] = {}

    @cached_property
    def default(self) -> Config:
        return schedules.default_config(self.op, self.target, self.threads)

    @cached_property
    def winner(self) -> Config:
        hint = self._hint() if self._hint else None
        return self.default if hint is None or hint in self.failures else hint

    def resume(self, records: Sequence[Record]) -> None:
        """Takes in the records of this layer, device and thread count, but not those from when the default differed."""
        start = 0
        for index, record in enumerate(records):
            if record.kind == "trial" and record.config == self.default and record.relative == 1:
                break
            if record.kind == "winner":
                start = index + 1
        if records[start:]:
            self.winner = self.default
            for record in records[start:]:
                self.learn(record)
            if not self.has_final:
                del self.winner

    def learn(self, record: Record) -> None:
        if record.kind == "failure":
            self.fail(record.config, record.error)
            return
        self.default_seconds = record.default_seconds
        if record.kind == "winner":
            if record.relative * _CLOSE < self.winner_relative:
                self._trials_at_last_gain = self.trials
            self.winner, self.has_final = record.config, True
            self._contested.update(self.relative)
        self.relative[record.config] = record.relative

    def fail(self, config: Config, reason: str) -> None:
        self.failures[config] = reason
        self.relative.pop(config, None)
        if config == self.winner:
            self.winner, self.has_final = self.default, False

    @property
    def trials(self) -> int:
        return len(self.relative) + len(self.failures)

    @property
    def winner_relative(self) -> float:
        return self.relative.get(self.winner, 1.0)

    @property
    def seconds(self) -> float:
        return self.default_seconds * self.winner_relative

    @property
    def challengers(self) -> list[Config]:
        """The best configs that have yet to meet the winner in a final, and might beat it."""
        bar = _CLOSE * min(self.winner_relative, 1.0)
        fresh = self.relative.keys() - self._contested - {self.default, self.winner}
        close = [config for config in self.relative if config in fresh and self.relative[config] < bar]
        return sorted(close, key=self.relative.__getitem__)[:_MAX_CHALLENGERS]

    @property
    def needs_final(self) -> bool:
        return bool(self.relative) and self.default in self.relative and (bool(self.challengers) or not self.has_final)

    @property
    def finalists(self) -> list[Config]:
        return list(dict.fromkeys([self.default, self.winner, *self.challengers]))

    def promise(self, planned: int) -> tuple[bool, float]:
        """Ranks layers by what one more trial is worth, after `planned` others. Layers without any come first."""
        if not self.default_seconds:
            seconds = self.op.flop / _USUAL_FLOPS + self.op.traffic / _USUAL_BANDWIDTH
            return not planned, self.repeats * seconds / (4 + planned) ** 2
        # What is left to gain falls about as 1 / trials, and faster once trials stop finding anything.
        effort = 2 * self.trials - self._trials_at_last_gain + 2 * planned
        return False, self.repeats * self.seconds / (3 + effort) ** 2

    def samples(self) -> Samples:
        return Samples(self._describe(list(self.relative)), list(self.relative.values()))

    def pick(self, model: CostModel, count: int) -> list[Config]:
        """Up to `count` configs that were never tried. Every third is chosen partly for being different."""
        tried = dict.fromkeys([self.default, *self.relative, *self.failures])
        picks = [self.winner] if self.winner not in tried else []
        pool = [config for config in self._pool() if config not in tried and config not in picks]
        if not pool:
            return picks
        predicted = model.predict(self._describe(pool))
        knobs = _knob_matrix([*pool, *tried, *picks])
        likeness = _likeness(knobs[: len(pool)], knobs[len(pool) :])
        for _ in range(min(count - len(picks), len(pool))):
            curiosity = _CURIOSITY if (len(tried) + len(picks)) % 3 == 0 else _CURIOSITY / 4
            best = int(np.argmin(predicted + curiosity * likeness))
            picks.append(pool[best])
            predicted[best] = np.inf
            likeness = np.maximum(likeness, _likeness(knobs[: len(pool)], knobs[best : best + 1]))
        return picks

    @cached_property
    def configs(self) -> list[Config]:
        return schedules.configs(self.op, self.target, self.threads)

    def _pool(self) -> list[Config]:
        """Describing every config of every layer would take seconds, so the pool starts small and grows."""
        seen: Counter[str] = Counter()
        pool: list[Config] = []
        rest: list[Config] = []
        winner = set(self.winner.knobs)
        for config in self.configs:
            seen[config.algorithm] += 1
            is_neighbour = len(winner.difference(config.knobs)) <= 1
            (pool if is_neighbour or seen[config.algorithm] <= _GUESSES + 8 * self.trials else rest).append(config)
        return pool + random.Random(self.trials).sample(rest, min(_STRANGERS, len(rest)))

    def _describe(self, configs: Sequence[Config]) -> list[Row]:
        new = [config for config in configs if config not in self._rows]
        self._rows.update(zip(new, describe(self.op, self.target, self.threads, new), strict=True))
        return [self._rows[config] for config in configs]


def _knob_matrix(configs: Iterable[Config]) -> np.ndarray:
    """A row of unit length for each config, with a column for each value of each algorithm's knobs."""
    columns: dict[object, int] = {}
    rows = [
        [columns.setdefault((config.algorithm, knob), len(columns)) for knob in (None, *config.knobs)]
        for config in configs
    ]
    matrix = np.zeros((len(rows), len(columns)), "float32")
    for values, row in zip(matrix, rows, strict=True):
        values[row] = len(row) ** -0.5
    return matrix


def _likeness(candidates: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each candidate, the largest share of knobs that it has in common with another."""
    # Not a matrix product, which would wake BLAS threads that then spin while kernels are timed.
    return np.einsum("ck,ok->co", candidates, others).max(axis=1)
