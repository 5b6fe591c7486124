"""One line of a tuning log."""

import dataclasses
import functools
from typing import Annotated, Any, Literal

import msgspec

from tvmops import schedules
from tvmops.ops import Operator, operator_from_dict
from tvmops.schedules import Config

FORMAT = 1

Kind = Literal["trial", "failure", "winner"]
_Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e6)]


@dataclasses.dataclass(frozen=True)
class Record:
    """A measurement of one config, and where it was made.

    A machine's speed drifts, so `seconds` means little without `default_seconds`: the time of the default config,
    taken in turns with it. Only a "winner", which came first in a final, is ever built.
    """

    kind: Kind
    op: Operator
    target: str
    threads: int
    device: str
    config: Config
    version: int
    seconds: float = 0.0
    default_seconds: float = 0.0
    error: str = ""

    @property
    def relative(self) -> float:
        """The time as a share of the default's."""
        return self.seconds / self.default_seconds

    @property
    def is_current(self) -> bool:
        """Whether the config's algorithm still has the schedule that was measured."""
        return schedules.version(self.config.algorithm) == self.version

    def encode(self) -> bytes:
        op, config = msgspec.Raw(msgspec.json.encode(self.op.to_dict())), self.config.to_dict()
        where = (self.target, self.threads, self.device)
        line = _Line(FORMAT, self.kind, op, *where, config, self.version, error=self.error)
        if self.kind != "failure":
            line.seconds, line.default_seconds = float(f"{self.seconds:.4g}"), float(f"{self.default_seconds:.4g}")
        return msgspec.json.encode(line)

    @classmethod
    def decode(cls, text: str) -> "Record":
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
        return cls(line.kind, op, *where, config, line.version, line.seconds, line.default_seconds, line.error)


class _Line(msgspec.Struct, omit_defaults=True):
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
