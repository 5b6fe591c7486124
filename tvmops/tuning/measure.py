"""Trials and finals on a device. Every kernel is checked before it is timed, and timed in turns with the default."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tvmops import schedules
from tvmops.errors import CheckError, KernelCrash
from tvmops.records import Record
from tvmops.records.record import Kind
from tvmops.schedules import Config
from tvmops.testing.case import Case
from tvmops.tuning.search import Search
from tvmops.tuning.site import Site
from tvmops.tuning.timing import Timer, time_in_turns, warm_time

_TURN_SECONDS = 0.001
_TRIAL_TURNS, _FINAL_TURNS = 5, 15
# A candidate this much slower than the winner at first sight is timed no further.
_HOPELESS = 1.4
# A trial that the final shows to be this far off is recorded again, lest the cost model learn from it.
_FLUKE = 1.05
# In a final, a newcomer must beat the winner, and either must beat the default, by more than noise usually gives.
_WINNER_HANDICAP, _CHALLENGER_HANDICAP = 1.005, 1.012


class _Failed(Exception):
    def __init__(self, record: Record) -> None:
        self.record = record


class Measurer(NamedTuple):
    """Measures configs of one layer. `cases` come from `trial_cases`, and `library` finds a config's."""

    site: Site
    search: Search
    cases: Sequence[Case]
    library: Callable[[Config], Path]

    def trials(self, configs: Iterable[Config]) -> Iterator[Record]:
        """A record for each config, as soon as it is known. Raises if the default itself fails."""
        with self._timer(self.search.default, self.cases[0]) as default:
            for config in configs:
                try:
                    yield self._trial(config, default)
                except _Failed as failed:
                    yield failed.record

    def final(self) -> Iterator[Record]:
        """Times the default, the winner so far and its challengers again, and names the winner."""
        search, finalists = self.search, self.search.finalists
        try:
            # On a large layer a check costs as much as a compile, so a mere trial gets only the first.
            for config, case in itertools.product(finalists, self.cases[1:]):
                with self._timer(config, case):
                    pass
            with contextlib.ExitStack() as stack:
                timers = [stack.enter_context(self._timer(config, self.cases[0])) for config in finalists]
                times = time_in_turns(timers, _FINAL_TURNS, _TURN_SECONDS)
        except _Failed as failed:
            yield failed.record
            return
        seconds = dict(zip(finalists, times, strict=True))
        handicaps = {search.winner: _WINNER_HANDICAP, search.default: 1.0}
        winner = min(seconds, key=lambda config: seconds[config] * handicaps.get(config, _CHALLENGER_HANDICAP))
        for config in search.challengers:
            again = self._record("trial", config, seconds[config], seconds[search.default])
            if again.relative > _FLUKE * search.relative[config]:
                yield again
        yield self._record("winner", winner, seconds[winner], seconds[search.default])

    def _trial(self, config: Config, default: Timer) -> Record:
        if config == self.search.default:
            (usual,) = time_in_turns([default], _TRIAL_TURNS, _TURN_SECONDS)
            return self._record("trial", config, usual, usual)
        with self._timer(config, self.cases[0]) as candidate:
            own, usual = time_in_turns([candidate, default], 1, _TURN_SECONDS)
            if own / usual < _HOPELESS * self.search.winner_relative:
                own, usual = time_in_turns([candidate, default], _TRIAL_TURNS, _TURN_SECONDS)
        return self._record("trial", config, own, usual)

    @contextlib.contextmanager
    def _timer(self, config: Config, case: Case) -> Iterator[Timer]:
        """Loads a config and checks it on the case."""
        # Until the default is measured, allow for a small board that does 10 million operations a second.
        op = self.search.op
        timeout = 5 + (50 * self.search.default_seconds or (op.flop + op.traffic) / 1e7)

        def timer(repeats: int) -> float:
            with self._blaming(config):
                return warm_time(partial(kernel.time, timeout=timeout), repeats, batches=1)

        with contextlib.ExitStack() as stack:
            with self._blaming(config):
                kernel = stack.enter_context(self.site.load_checked(self.library(config), config, case, timeout))
            yield timer

    @contextlib.contextmanager
    def _blaming(self, config: Config) -> Iterator[None]:
        try:
            yield
        except (CheckError, KernelCrash) as error:
            if config == self.search.default:
                raise
            raise _Failed(self._record("failure", config, error=str(error).partition("\n")[0][:300])) from error

    def _record(self, kind: Kind, config: Config, seconds: float = 0, default: float = 0, error: str = "") -> Record:
        where = (self.site.target.name, self.site.threads, self.site.device.model)
        version = schedules.version(config.algorithm)
        assert version is not None
        return Record(kind, self.search.op, *where, config, version, seconds, default, error)
