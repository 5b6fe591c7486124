"""One line of a tuning log."""

import dataclasses
import json
from typing import Literal

from tvmops import schedules
from tvmops.ops import Operator
from tvmops.schedules import Config

FORMAT = 1

Kind = Literal["trial", "failure", "winner"]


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
        line: dict[str, object] = {
            "tvmops_log": FORMAT,
            "kind": self.kind,
            "op": self.op.to_dict(),
            "target": self.target,
        }
        line |= {
            "threads": self.threads,
            "device": self.device,
            "config": self.config.to_dict(),
            "version": self.version,
        }
        if self.kind != "failure":
            line |= {"seconds": float(f"{self.seconds:.4g}"), "default_seconds": float(f"{self.default_seconds:.4g}")}
        return json.dumps(line | ({"error": self.error} if self.error else {}), separators=(",", ":")).encode()

    @staticmethod
    def decode(text: str) -> "Record":
        """Raises ValueError for anything but a whole, valid record."""
        # Loaded only now: a bundle writes records on a machine that lacks the parser's library.
        from tvmops.records.parsing import parse_record

        return parse_record(text)
