"""What cached code depends on, beside its operator, target and config."""

import hashlib
import importlib.util
import sys
import uuid
from collections.abc import Iterable
from pathlib import Path

import tvmops
from tvmops import schedules
from tvmops.ops import Operator
from tvmops.toolchain.cache import source_digest


def generator_identity(ops: Iterable[Operator]) -> tuple[object, ...]:
    """Changes with anything that could change generated code, and is found without importing TVM."""
    package = Path(tvmops.__file__).parent
    folders = [package / name for name in ("ops", "definition", "targets", "graph", "backends", "library", "toolchain")]
    tvm = importlib.util.find_spec("tvm")
    installed = tvm and tvm.origin and Path(tvm.origin).stat().st_mtime_ns
    kinds = {*map(type, ops), *schedules.space_classes()}
    return (
        source_digest(*folders, Path(schedules.__file__).parent),
        installed,
        sorted(filter(None, map(_outside_source, kinds))),
    )


def _outside_source(kind: type) -> str:
    """A digest of the file that holds a user's own class and, for one laid out as a family, of its folder."""
    if kind.__module__.startswith("tvmops."):
        return ""
    path = Path(getattr(sys.modules[kind.__module__], "__file__", ""))
    if not path.is_file():
        return uuid.uuid4().hex  # typed into an interpreter, so never found again
    return (
        source_digest(path.parent) if path.stem in ("spec", "space") else hashlib.sha256(path.read_bytes()).hexdigest()
    )
