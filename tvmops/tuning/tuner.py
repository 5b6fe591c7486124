"""`tvmops.tune`."""

import math
import time
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tvmops import schedules
from tvmops.errors import LogWarning
from tvmops.graph.layer import Layer
from tvmops.graph.nodes import Graph
from tvmops.ops import Operator
from tvmops.ops.fields import real, refuse
from tvmops.records import Log, Record, choose, shipped_logs, user_log
from tvmops.records.log import LogPath
from tvmops.runtime.devices.base import Device
from tvmops.runtime.devices.cpus import Cpus
from tvmops.schedules import Config
from tvmops.targets import Target
from tvmops.toolchain.compilers import find_toolchain
from tvmops.toolchain.workers import CompilePool
from tvmops.tuning import close_calls
from tvmops.tuning.cost_model import CostModel, history_samples
from tvmops.tuning.progress import Progress
from tvmops.tuning.rounds import Rounds
from tvmops.tuning.search import Search
from tvmops.tuning.site import Site, open_site


@dataclass(frozen=True)
class Tuned:
    """Where one layer stands, earlier runs on the same log included. Times are None if the budget never reached it."""

    op: Operator
    seconds: float | None
    default_seconds: float | None
    trials: int
    failures: dict[Config, str]
    _search: Search = field(repr=False, compare=False)

    @property
    def config(self) -> Config:
        return self._search.winner


def tune(
    workload: Operator | Iterable[Operator | Layer] | Graph,
    *,
    target: str | Target = "native",
    threads: int | None = None,
    budget: float = 60,
    log: LogPath | None = None,
    device: str | Device | None = None,
    cpus: Cpus = None,
    cc: str | None = None,
    progress: bool = True,
) -> list[Tuned]:
    """Searches for the fastest correct config of each operator for `budget` seconds in all, and appends to `log`.

    Time goes where the workload's time is, so list an operator as often as it runs, or pass the layers of
    `load_workload`. Tuning again with the same log resumes. Returns a result for each item of `workload`.
    A model stands for its `layers`, and its close calls are settled inside the network.
    """
    if not 0 < real("budget", budget) < math.inf:
        raise refuse("budget", budget, "a positive number of seconds")
    layers = _layers(workload.layers if isinstance(workload, Graph) else workload)
    reserved = close_calls.seconds_reserved(workload, budget) if isinstance(workload, Graph) else 0
    journal = user_log() if log is None else Log(log)
    with open_site(device, target, threads, cpus, cc) as site:
        journal.prepare()
        find_toolchain(site.target.arch, cc).warm_up()
        start = time.monotonic()
        records = journal.records_for_tuning([op for op, _ in layers])
        searches = _resume(layers, site, journal, records)
        queue = sorted(searches.values(), key=lambda search: search.promise(0), reverse=True)
        with CompilePool() as pool, Progress(queue, start + budget, progress) as display:
            rounds = Rounds(site, pool, journal, start + budget - reserved, display.update)
            rounds.start(queue[0])
            shipped = [record for log in shipped_logs() if log.path != journal.path for record in log.records()]
            rounds.run(queue, CostModel(history_samples(shipped + records, site.target, searches)))
        if reserved and isinstance(workload, Graph) and not rounds.errors:
            for record in close_calls.settle(workload, searches, site, start + budget):
                journal.append(record)
                searches[record.op].learn(record)
    for search, error in rounds.errors.items():
        raise type(error)(f"the default config of {search.op} failed, so it could not be tuned: {error}") from error
    return [_result(op, searches[op.tuning_form()]) for op, _ in layers]


def _layers(workload: Operator | Iterable[Operator | Layer]) -> list[tuple[Operator, int]]:
    """Each operator, and how often it runs."""
    is_list = isinstance(workload, Iterable) and not isinstance(workload, str | Layer)
    items: list[Any] = list(workload) if is_list else [workload]  # type: ignore[arg-type]
    for item in items or [workload]:
        if not isinstance(item, Layer | Operator):
            raise refuse("the workload", item, "one or more operators, or the result of tvmops.load_workload")
    return [(item.op, item.repeats) if isinstance(item, Layer) else (item, 1) for item in items]


def _resume(
    layers: Sequence[tuple[Operator, int]], site: Site, log: Log, records: Iterable[Record]
) -> dict[Operator, Search]:
    repeats: Counter[Operator] = Counter()
    for op, count in layers:
        repeats[op.tuning_form()] += count
    where = (site.target, site.threads)
    searches = {
        op: Search(op, *where, count, partial(_hint, op, *where, log.path, site.device.model))
        for op, count in repeats.items()
    }
    here = (site.target.name, site.threads, site.device.model)
    known: dict[Operator, list[Record]] = {op: [] for op in searches}
    for record in records:
        is_ours = record.op in searches and (record.target, record.threads, record.device) == here
        if is_ours and record.is_current and schedules.is_legal(record.op, site.target, record.config):
            known[record.op].append(record)
    for op, search in searches.items():
        search.resume(known[op])
    return searches


def _hint(op: Operator, target: Target, threads: int, log: LogPath, device_model: str) -> Config:
    with warnings.catch_warnings(action="ignore", category=LogWarning):  # Their advice is to tune again.
        return choose(op, target, threads, log, device_model).config


def _result(op: Operator, search: Search) -> Tuned:
    seconds, default_seconds = (search.seconds, search.default_seconds) if search.has_final else (None, None)
    return Tuned(op, seconds, default_seconds, search.trials, search.failures, search)
