"""The parts from which an export's header is written."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from tvmops.codegen.manifest import ALIGNMENT
from tvmops.codegen.status import WORKSPACE_STEP
from tvmops.ops.geometry import round_up

_C_TYPES = {"float32": "float", "float16": "uint16_t"}


class Function(NamedTuple):
    """Its texts may use $name (the library's), $group (the operator's), $kernel and $weights (with the bias)."""

    result: str
    suffix: str
    parameters: str
    body: str
    comment: str


class Interface(NamedTuple):
    """What is particular to one group of functions."""

    paragraphs: Sequence[str]
    macros: Sequence[tuple[str, object]]
    tensors: str  # the parameters of _run and _execute
    run: str  # their bodies
    execute: str
    weights: str = ""  # further parameters of _create and _pack
    resizable: bool = False


def c_type(dtype: str) -> str:
    return _C_TYPES.get(dtype, f"{dtype}_t")


def comment(*paragraphs: str) -> str:
    lines = (line for paragraph in paragraphs for line in textwrap.wrap(paragraph, 114, max_lines=4))
    return "/* " + "\n * ".join(lines) + " */"


def braced(values: Sequence[object]) -> str:
    return "{" + " \\\n  ".join(textwrap.wrap(", ".join(map(str, values)), 100, break_on_hyphens=False)) + "}"


def memory_macros(packed: int, shared: int, scratch: int) -> list[tuple[str, object]]:
    workspace = f"({round_up(shared, WORKSPACE_STEP)} + (size_t)(threads) * {round_up(scratch, WORKSPACE_STEP)})"
    return [("PACKED_BYTES", round_up(packed, ALIGNMENT)), ("WORKSPACE_BYTES(threads)", workspace)]
