"""The tuner's loop: plan a round, compile it, run its trials, hold its finals, learn."""

import functools
import itertools
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from pathlib import Path

from tvmops.errors import CheckError, DeviceError, Error, KernelCrash
from tvmops.library.loadable import submit_library
from tvmops.ops.geometry import ceil_div
from tvmops.records import Log, Record
from tvmops.runtime.devices.base import Device
from tvmops.schedules import Config
from tvmops.testing.cases import trial_cases
from tvmops.toolchain.workers import CompilePool
from tvmops.tuning.cost_model import CostModel
from tvmops.tuning.measure import Measurer
from tvmops.tuning.search import Search
from tvmops.tuning.site import Site

# Trials of one layer that share a loaded default. The model learns only between rounds, so a layer gets few in each.
_VISIT = 3
_MAX_VISITS_PER_WORKER = 4
# Seconds of one core to compile and measure a candidate, until the first round has shown.
_FIRST_PACE = 0.5
# A round is planned for this share of the time left, so that a slow one still ends in time.
_CAUTION = 0.7
# Planning, and then compiling, end after these shares of the time left, so that a slow round still has its trials.
_PLANNING_SHARE, _COMPILING_SHARE = 0.3, 0.6

Visit = tuple[Search, list[Config]]
Job = Callable[[Device], None]


class Rounds:
    def __init__(self, site: Site, pool: CompilePool, log: Log, deadline: float, on_record: Callable[[], None]) -> None:
        self._site, self._pool, self._log, self._deadline, self._on_record = site, pool, log, deadline, on_record
        self._boards = site.device.replicas()
        self._width = max(pool.workers, len(self._boards))
        self._pace = _FIRST_PACE / pool.workers
        self._libraries: dict[tuple[Search, Config], futures.Future[Path]] = {}
        self._cases = functools.lru_cache(maxsize=48)(trial_cases)
        self._lock = threading.Lock()
        self._exhausted: set[Search] = set()
        self.errors: dict[Search, Error] = {}  # layers whose default config fails, so that nothing can be compared

    def start(self, search: Search) -> None:
        """Sets the compilers going, which takes them seconds, while the caller trains the model."""
        self._compile(search, [search.default])

    def run(self, searches: Sequence[Search], model: CostModel) -> None:
        for number in itertools.count():
            start, compiled = time.monotonic(), len(self._libraries)
            searches = [search for search in searches if search not in self.errors]
            model.update([search.samples() for search in searches if search.relative])
            visits = self._plan(searches, model)
            # A kill can come between a trial and its final.
            overdue = [self._compile(search, search.finalists) for search in searches if search.needs_final]
            if self._site.device.is_local:
                visits = self._once_compiled(visits)
            if not (visits or overdue) or self._left <= 0:
                return
            self._share([functools.partial(self._trials, *visit) for visit in visits])
            self._share([functools.partial(self._final, search) for search in searches if search.needs_final])
            if number and visits:  # The first round includes loading TVM.
                self._pace = (time.monotonic() - start) / max(len(self._libraries) - compiled, 1)

    @property
    def _left(self) -> float:
        return self._deadline - time.monotonic()

    def _once_compiled(self, visits: Sequence[Visit]) -> list[Visit]:
        """Waits, since a compiler on a neighbouring core spoils the timing. If that is slow, the round is cut short."""
        futures.wait(self._libraries.values(), max(_COMPILING_SHARE * self._left, 0))
        planned = [(search, config) for search, picks in visits for config in (*search.finalists, *picks)]
        kept = len(visits[0][0].finalists) if visits else 0
        for key in reversed(list(dict.fromkeys(planned))[kept:]):
            if self._libraries[key].cancel():
                del self._libraries[key]
                self._exhausted.discard(key[0])
        futures.wait(self._libraries.values(), max(self._left, 0))
        ready = (visit for visit in visits if all((visit[0], each) in self._libraries for each in visit[0].finalists))
        return [(search, [each for each in picks if (search, each) in self._libraries]) for search, picks in ready]

    def _allot(self, searches: Sequence[Search]) -> Counter[Search]:
        """How many new configs each layer gets in this round."""
        counts: Counter[Search] = Counter()
        affordable = int(_CAUTION * self._left / self._pace)
        for _ in range(self._width * min(len(searches), _MAX_VISITS_PER_WORKER)):
            search = max(searches, key=lambda search: search.promise(counts[search]))
            if not counts[search]:
                affordable -= sum((search, config) not in self._libraries for config in search.finalists)
            if affordable <= 0:
                break
            counts[search] += min(_VISIT, affordable)
            affordable -= _VISIT
        return counts

    def _plan(self, searches: Sequence[Search], model: CostModel) -> list[Visit]:
        """Picks the round's configs. Those of one layer compile while the next one's are ranked."""
        visits: list[Visit] = []
        reserved = (1 - _PLANNING_SHARE) * self._left
        while not visits and (counts := self._allot([search for search in searches if search not in self._exhausted])):
            for search, count in counts.items():
                if self._left <= (reserved if visits else 0):
                    return visits
                picks = search.pick(model, count)
                if len(picks) < count:
                    self._exhausted.add(search)
                picks = picks if search.default in search.relative else [search.default, *picks]
                if picks:
                    self._compile(search, [*search.finalists, *picks])
                    share = ceil_div(len(picks), len(self._boards))
                    visits += [(search, picks[first : first + share]) for first in range(0, len(picks), share)]
        return visits

    def _compile(self, search: Search, configs: Sequence[Config]) -> list[futures.Future[Path]]:
        op, site = self._cases(search.op)[0].op, self._site
        for config in configs:
            if (search, config) not in self._libraries:
                self._libraries[search, config] = submit_library(self._pool, op, site.target, config, cc=site.cc)
        return [self._libraries[search, config] for config in configs]

    def _trials(self, search: Search, configs: Sequence[Config], board: Device) -> None:
        # A board that takes over from a lost one skips what that one finished.
        untried = (config for config in configs if config not in search.relative and config not in search.failures)
        if self._is_compiled(search, search.default):
            ready = (config for config in untried if self._is_compiled(search, config))
            self._keep(search, self._measurer(search, board).trials(ready))

    def _final(self, search: Search, board: Device) -> None:
        # Even the last trials of the budget get their final, which is short, since they would be lost without it.
        if all(self._is_compiled(search, config, grace=1) for config in search.finalists):
            self._keep(search, self._measurer(search, board).final())

    def _is_compiled(self, search: Search, config: Config, grace: float = 0) -> bool:
        if search in self.errors or self._left + grace <= 0:
            return False
        try:
            self._compile(search, [config])[0].result(max(self._left, 0))
        except TimeoutError:
            return False
        except Error as error:
            # Not logged: the fault may lie with the toolchain, and be gone next time.
            with self._lock:
                if config == search.default:
                    self.errors[search] = error
                else:
                    search.fail(config, str(error))
            return False
        return True

    def _measurer(self, search: Search, board: Device) -> Measurer:
        site = self._site._replace(device=board)
        return Measurer(site, search, self._cases(search.op), lambda config: self._libraries[search, config].result())

    def _keep(self, search: Search, records: Iterator[Record]) -> None:
        try:
            for record in records:
                with self._lock:
                    self._log.append(record)
                    search.learn(record)
                    self._on_record()
        except (CheckError, KernelCrash) as error:
            self.errors[search] = error

    def _share(self, jobs: Sequence[Job]) -> None:
        """Runs the jobs on all boards at once. The job of a board that is lost goes to another."""
        waiting: queue.SimpleQueue[Job] = queue.SimpleQueue()
        for job in jobs:
            waiting.put(job)
        while not waiting.empty():
            if len(self._boards) == 1:
                self._work(self._boards[0], waiting)
                continue
            executor = futures.ThreadPoolExecutor(len(self._boards))
            try:
                for worker in [executor.submit(self._work, board, waiting) for board in list(self._boards)]:
                    worker.result()
            except BaseException:
                self._deadline = -float("inf")
                raise
            finally:
                executor.shutdown()

    def _work(self, board: Device, waiting: queue.SimpleQueue[Job]) -> None:
        while True:
            try:
                job = waiting.get_nowait()
                job(board)
            except queue.Empty:
                return
            except DeviceError as error:
                waiting.put(job)
                with self._lock:
                    self._boards.remove(board)
                    if not self._boards:
                        kept = f"All finished trials are in {self._log.path}; tune again to resume"
                        raise DeviceError(f"{str(error).rstrip('.')}. {kept}") from error
                return
