"""Reads one line of a tuning log."""

import functools
from typing import Annotated, Any

import msgspec

from tvmops.ops import Operator, operator_from_dict
from tvmops.records.record import FORMAT, Kind, Record
from tvmops.schedules import Config

_Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e6)]


def parse_record(text: str) -> Record:
    """Raises ValueError for anything but a whole, valid record."""
    try:
        line = _DECODER.decode(text)
        op = _operator(bytes(line.op))
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from error
    if line.kind != "failure" and min(line.seconds, line.default_seconds) < 1e-12:
        raise ValueError(f"a {line.kind} needs positive seconds and default_seconds")
    where = (line.target, line.threads, line.device)
    config = Config.from_dict(line.config)
    return Record(line.kind, op, *where, config, line.version, line.seconds, line.default_seconds, line.error)


class _Line(msgspec.Struct):
    tvmops_log: Annotated[int, msgspec.Meta(ge=1, le=FORMAT)]
    kind: Kind
    op: msgspec.Raw
    target: str
    threads: Annotated[int, msgspec.Meta(ge=1, le=1 << 16)]
    device: str
    config: dict[str, Any]
    version: int
    seconds: _Seconds = 0.0
    default_seconds: _Seconds = 0.0
    error: str = ""


_DECODER = msgspec.json.Decoder(_Line)


@functools.lru_cache(maxsize=4096)
def _operator(text: bytes) -> Operator:
    return operator_from_dict(msgspec.json.decode(text, type=dict))
