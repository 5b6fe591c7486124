"""Which config to build."""

import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tvmops import schedules, targets
from tvmops.errors import LogWarning
from tvmops.ops import Operator
from tvmops.records.log import Log, LogPath, readable_logs, user_log
from tvmops.records.record import Record
from tvmops.schedules import Config
from tvmops.targets import Target

# How much of its lead over the default a config may lose, by the estimate, when the thread count changes.
_SCALING_SLACK = 1.05


class Choice(NamedTuple):
    config: Config
    source: str  # "default", or the log and whether its record is only a hint


class _Winner(NamedTuple):
    record: Record
    source: str


def choose(
    op: Operator, target: str | Target, threads: int, log: LogPath | None = None, device_model: str | None = None
) -> Choice:
    """The tuned config from `log` (None: the user's own) or else a shipped log, or else the default.

    A winner from another thread count, or from another device than `device_model` (None: this machine), is a hint,
    which is used only when no log has better.
    """
    target = targets.get_target(target)
    return tuned_choice(op, target, threads, log, device_model) or default_choice(op, target, threads)


def default_choice(op: Operator, target: Target, threads: int) -> Choice:
    return Choice(schedules.default_config(op.tuning_form(), target, target.threads(threads)), "default")


def tuned_choice(
    op: Operator, target: Target, threads: int, log: LogPath | None, device_model: str | None
) -> Choice | None:
    """What `choose` takes from a log, if anything."""
    form = op.tuning_form()
    model = device_model or targets.local_model(target)
    threads = target.threads(threads)
    winners = list(_winners(form, target, log))
    winners.sort(key=lambda winner: (winner.record.threads != threads, winner.record.device != model))
    complaints, choice = [], None
    for record, source in winners:
        if not record.is_current:
            complaints.append(f"{source} has '{record.config}', measured with another version of its schedule")
        elif not schedules.is_legal(form, target, record.config):
            complaints.append(f"{source} has '{record.config}', which is not a legal config")
        elif record.threads == threads or _scales_like_default(record, target, threads):
            is_hint = (record.device, record.threads) != (model, threads)
            hint = f" (hint from {record.device}, threads={record.threads})" if is_hint else ""
            choice = Choice(record.config, source + hint)
            break
    if complaints:
        instead = "the default config" if choice is None else f"a config from {choice.source}"
        warnings.warn(f"for {op}, {complaints[0]}. Using {instead}; tune it again", LogWarning, stacklevel=3)
    return choice


def tuned_threads(wanted: Sequence[Target], log: LogPath | None, device_model: str | None = None) -> int | None:
    """The thread count that the user last tuned these targets with, if that was on another machine than this one."""
    own, names = user_log() if log is None else Log(log), {target.name for target in wanted}
    records = own.records(trials=False) if log is not None or own.path.exists() else []
    winners = [record for record in records if record.kind == "winner" and record.target in names]
    winners = [record for record in winners if record.device == device_model] or winners
    is_local = any(record.device == targets.host_model() for record in winners)
    return winners[-1].threads if winners and not is_local else None


def _winners(form: Operator, target: Target, path: LogPath | None) -> Iterator[_Winner]:
    """The last winner of each device and thread count in each log: the user's before the shipped, newest first."""
    for log in readable_logs(path):
        settled: set[tuple[str, int]] = set()
        failed: set[Config] = set()
        for record in reversed(log.records(form, trials=False)):
            if record.target != target.name:
                continue
            if record.kind == "failure":
                failed.add(record.config)
            elif record.kind == "winner" and (record.device, record.threads) not in settled:
                settled.add((record.device, record.threads))
                if record.config not in failed:
                    yield _Winner(record, str(log))


def _scales_like_default(record: Record, target: Target, threads: int) -> bool:
    """A config that won on one thread may have too few tasks for four."""

    def against_default(threads: int) -> float:
        configs = (record.config, schedules.default_config(record.op, target, threads))
        own, default = (schedules.features(record.op, target, config, threads)["estimate"] for config in configs)
        return own / default

    return against_default(threads) <= _SCALING_SLACK * against_default(record.threads)
