"""A tuning log on disk: JSON Lines that are only ever appended to."""

import contextlib
import functools
import os
import re
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tvmops import tuning_logs
from tvmops.errors import InputError, LogWarning, ToolError
from tvmops.ops import Operator
from tvmops.records.record import FORMAT, Record

LogPath = str | os.PathLike[str]

_SHIPPED = Path(tuning_logs.__file__).parent
_OPENING = '{"tvmops_log":'
_MARK = re.compile(rb'"tvmops_log"')
# It starts at a rare letter and rules out the usual spelling at once, since every lookup scans whole logs with it.
_OTHER_FORMAT = re.compile(rb'vmops_log"(?!:%d,)\s*:\s*(?!%d\b)(\d{1,9})\s*[,}]' % (FORMAT, FORMAT))
# `cat` joins a last line that has no line end to the first record of the next log.
_RECORD_START = re.compile(r'(?=\{\s*"tvmops_log")')
# `cat` also leaves byte order marks inside a file, and a power cut leaves zeros.
_FILLER = " \t\r\n\ufeff\0"
_SHAPE = re.compile(rb'"input_shape":(\[[0-9,]*\])')
# About 20,000 records.
_HISTORY_BYTES = 8 << 20


class Log:
    def __init__(self, path: LogPath) -> None:
        if not isinstance(path, str | os.PathLike) or "\0" in str(path):
            raise InputError(f"log is {path!r}, but must be the path of a file, or None")
        self.path = Path(path).expanduser()

    def __str__(self) -> str:
        return f"shipped {self.path.name}" if self.path.parent == _SHIPPED else str(self.path)

    def records(self, op: Operator | None = None, trials: bool = True) -> list[Record]:
        """All records in the order written, or those of one operator. Damaged lines are skipped with a warning.

        `trials=False` saves the time of parsing trials, and leaves them out.
        """
        data = self._read() if trials else _without_trials(self._version())
        return [
            record
            for record in self._parsed(data, _shape_pattern(op) if op else rb"\S", trials)
            if op in (None, record.op)
        ]

    def records_for_tuning(self, ops: Collection[Operator]) -> list[Record]:
        """Those of some operators, and of the others at least the newest, which the cost model learns from."""
        data = self._read()
        cut = data.rfind(b"\n", 0, max(len(data) - _HISTORY_BYTES, 0)) + 1
        wanted = {str(list(op.inputs[0].shape)).replace(" ", "").encode() for op in ops}
        older = data[:cut].split(b"\n")
        kept = b"\n".join(
            line if (shape := _SHAPE.search(line)) is None or shape[1] in wanted else b"" for line in older
        )
        return self._parsed(kept + data[cut:], rb"\S", trials=True)

    def _version(self) -> "_Version":
        try:
            facts = self.path.stat()
        except OSError as error:
            raise InputError(f"cannot read the log {self.path}: {error.strerror}") from error
        return _Version(self.path, facts.st_ino, facts.st_size, facts.st_mtime_ns)

    def _parsed(self, data: bytes, pattern: bytes, trials: bool) -> list[Record]:
        """The lines on which `pattern` matches."""
        records, damaged = [], []
        for start, end in _lines_with(pattern, data):
            for piece in _RECORD_START.split(data[start:end].decode("utf-8-sig", "replace")):
                try:
                    if (text := piece.strip(_FILLER)) and (trials or '"kind":"trial"' not in text):
                        records.append(Record.decode(text))
                except ValueError as error:
                    damaged.append((start, error))
        if damaged:
            start, reason = damaged[0]
            line = data.count(b"\n", 0, start) + 1
            others = f" and {len(damaged) - 1} more" if len(damaged) > 1 else ""
            warnings.warn(f"{self.path}: skipped damaged line {line} ({reason}){others}", LogWarning, stacklevel=3)
        return [record for record in records if trials or record.kind != "trial"]

    def prepare(self) -> None:
        """Creates the log if need be, and refuses one that records must not be appended to."""
        if self.path.exists():
            self._read()
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.open("ab").close()
        except OSError as error:
            raise InputError(f"cannot write the log {self.path}: {error.strerror}") from error

    def append(self, record: Record) -> None:
        """Adds a line. A write that fails or is killed can tear this line, but no other."""
        try:
            with self.path.open("a+b") as file:
                _lock(file, alone=True)
                size = file.seek(0, os.SEEK_END)
                file.seek(max(size - 1, 0))
                is_torn = file.read(1) not in (b"", b"\n")
                file.write(b"\n" * is_torn + record.encode() + b"\n")
        except OSError as error:
            advice = "The earlier records are safe, and tuning will resume from them"
            raise ToolError(f"cannot write the log {self.path}: {error.strerror}. {advice}") from error

    def _read(self) -> bytes:
        try:
            if self.path.exists() and not self.path.is_file():
                raise InputError(f"the log {self.path} is not a file")
            with self.path.open("rb") as file:
                data = file.read()
                if data[-1:] not in (b"", b"\n"):  # A tuner may be in the middle of this line.
                    _lock(file, alone=False)
                    data += file.read()
        except OSError as error:
            raise InputError(f"cannot read the log {self.path}: {error.strerror}") from error
        if other := _OTHER_FORMAT.search(data):
            advice = "Upgrade tvmops, or use another log"
            raise InputError(f"{self.path} has log format {int(other[1])}, but this tvmops reads {FORMAT}. {advice}")
        if not _MARK.search(data) and not _OPENING.startswith(data.decode("utf-8-sig", "replace").strip(_FILLER)):
            raise InputError(f"{self.path} is not a tuning log: it has no line of UTF-8 JSON with a 'tvmops_log' field")
        return data


def _lock(file: BinaryIO, alone: bool) -> None:
    """Until the file is closed. A system without `flock` has no tuner to wait for."""
    with contextlib.suppress(ImportError):
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)


class _Version(NamedTuple):
    path: Path
    inode: int
    size: int
    changed: int


@functools.lru_cache(maxsize=8)
def _without_trials(version: _Version) -> bytes:
    """A log's text with most trials as empty lines. A model looks up each of its layers in it."""
    lines = Log(version.path)._read().split(b"\n")
    return b"\n".join(b"" if b'"kind":"trial"' in line and line.count(b"tvmops_log") == 1 else line for line in lines)


def user_log() -> Log:
    """The log that is used when none is named."""
    import platformdirs

    return Log(platformdirs.user_data_path("tvmops") / "tuning.jsonl")


def shipped_logs() -> list[Log]:
    return [Log(path) for path in sorted(_SHIPPED.glob("*.jsonl"))]


def readable_logs(path: LogPath | None) -> list[Log]:
    """The named log, or the user's own if there is one yet, and then the shipped ones."""
    own = user_log() if path is None else Log(path)
    return [own] * (path is not None or own.path.exists()) + shipped_logs()


def _shape_pattern(op: Operator) -> bytes:
    """Matches the input shape, so that a lookup parses few lines. 56.0 and "56" match too, and get their warning."""
    return rb"\[" + b",".join(rb'[\s"]*%d[\s".0]*' % extent for extent in op.inputs[0].shape) + rb"\]"


def _lines_with(pattern: bytes, data: bytes) -> Iterator[tuple[int, int]]:
    """The start and end of each line on which a match begins."""
    for match in re.finditer(pattern + rb"[^\n]*", data):
        yield data.rfind(b"\n", 0, match.start()) + 1, match.end()
