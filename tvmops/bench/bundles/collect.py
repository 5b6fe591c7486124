"""Reads what a bundle wrote. The file is data from another machine, so all of it is checked before any is kept."""

import os
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from tvmops.bench.bundles.plan import RESULTS_FORMAT
from tvmops.bench.profile import NodeTime
from tvmops.bench.results import LayerResult, Report, RivalTime
from tvmops.errors import InputError
from tvmops.ops import ImageOperator, operator_from_dict
from tvmops.records import Log, Record, user_log
from tvmops.records.log import LogPath
from tvmops.schedules import Config

_Seconds = Annotated[float, msgspec.Meta(ge=1e-12, le=1e6)]


class _Check(msgspec.Struct):
    name: str
    error: str


class _Layer(msgspec.Struct):
    name: str
    op: dict[str, Any]
    repeats: int
    config: dict[str, Any]
    source: str
    seconds: _Seconds
    rivals: dict[str, _Seconds]
    declined: dict[str, str]
    errors: dict[str, tuple[float, float]] = {}

    def result(self) -> LayerResult:
        op, config = operator_from_dict(self.op), Config.from_dict(self.config)
        if not isinstance(op, ImageOperator):
            raise InputError(f"a bundle cannot have timed {op}")
        rivals = {name: RivalTime(seconds, *self.errors.get(name, ())) for name, seconds in self.rivals.items()}
        return LayerResult(
            self.name, op, self.repeats, config, self.source, self.seconds, rivals, self.declined, None, []
        )


class ModelResult(msgspec.Struct):
    name: str
    contenders: Annotated[list[tuple[str, _Seconds, int, int, float]], msgspec.Meta(min_length=1)]
    declined: dict[str, str]
    nodes: list[NodeTime] = []


class _Results(msgspec.Struct):
    tvmops_results: Annotated[int, msgspec.Meta(ge=1, le=RESULTS_FORMAT)]
    device: str
    target: str
    threads: int
    steps: int
    checks: list[_Check]
    log: list[str]
    layers: list[_Layer]
    models: list[ModelResult] = []


class Collected(NamedTuple):
    passed: int
    failures: list[tuple[str, str]]  # names and messages
    added: int  # records that the log did not have
    report: Report
    models: list[ModelResult]


def collect(path: str | os.PathLike[str], log: LogPath | None = None) -> Collected:
    """Appends a bundle's trials to `log`, or to the user's own. Reading a file twice adds nothing."""
    try:
        results = msgspec.json.decode(Path(path).read_text("utf-8-sig"), type=_Results)
        records = [Record.decode(line) for line in results.log]
        layers = [layer.result() for layer in results.layers]
    except OSError as error:
        raise InputError(f"cannot read {str(path)!r}: {error.strerror}") from None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise InputError(f"{str(path)!r} is not the results of a bundle: {error}") from None
    if records:
        journal = user_log() if log is None else Log(log)
        journal.prepare()
        known = set(journal.records())
        for record in (records := [record for record in records if record not in known]):
            journal.append(record)
    failures = [(check.name, check.error) for check in results.checks if check.error]
    passed = len(results.checks) - len(failures)
    if len(results.checks) < results.steps:
        failures.append(("the bundle", f"it was stopped after {len(results.checks)} of {results.steps} steps"))
    report = Report(results.device, results.target, results.threads, layers)
    return Collected(passed, failures, len(records), report, results.models)
