"""What cached code depends on, beside its operator, target and config."""

import hashlib
import importlib.util
import sys
import uuid
from collections.abc import Iterable
from pathlib import Path

import tvmops
from tvmops import schedules
from tvmops.graph.nodes import Graph
from tvmops.graph.signature import signature_of
from tvmops.ops import Operator
from tvmops.toolchain.cache import source_digest


def generator_identity(ops: Iterable[Operator]) -> tuple[object, ...]:
    """Changes with anything that could change generated code, and is found without importing TVM."""
    package = Path(tvmops.__file__).parent
    folders = [
        package / name
        for name in ("ops", "definition", "targets", "graph", "records", "backends", "library", "toolchain")
    ]
    tvm = importlib.util.find_spec("tvm")
    installed = tvm and tvm.origin and Path(tvm.origin).stat().st_mtime_ns
    kinds = {*map(type, ops), *schedules.space_classes()}
    return (
        source_digest(*folders, Path(schedules.__file__).parent),
        installed,
        sorted(filter(None, map(_outside_source, kinds))),
    )


def structure_digest(graph: Graph) -> str:
    """Of the nodes and their wiring."""
    digest, numbers = hashlib.sha256(), {port.buffer: index for index, port in enumerate(graph.ports)}
    digest.update(repr((len(graph.inputs), [port.buffer for port in graph.ports])).encode())
    for node in graph.nodes:
        signature, tensors = signature_of(node)
        wiring = [(numbers.setdefault(buffer, len(numbers)), buffer.size, view.offset) for buffer, view in tensors]
        digest.update(repr((signature, wiring)).encode())
    return digest.hexdigest()


def graph_digest(graph: Graph) -> str:
    """Of the structure and the weights."""
    digest = hashlib.sha256(structure_digest(graph).encode())
    for node in graph.nodes:
        for array in (node.weights, node.bias, *(x.buffer.data for x in signature_of(node)[1])):
            digest.update(b"none" if array is None else hashlib.sha256(array.tobytes()).digest())
    return digest.hexdigest()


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
