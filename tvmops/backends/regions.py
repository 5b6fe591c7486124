"""Lays a node's buffers out in their regions, and describes its code for the plan."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from tvm import tirx

from tvmops.backends.manifest import ALIGNMENT, CompiledNode, Launch, Pointer, Resizing, Variant
from tvmops.backends.sizes import c_size, largest
from tvmops.ops.geometry import Extent, round_up
from tvmops.ops.views import check_size
from tvmops.schedules.config import Config
from tvmops.schedules.tile.program import Program
from tvmops.schedules.tile.stage import Stage


def manifest_of(
    programs: Sequence[Program], config: Config, code: bytes, launch: Callable[[Stage, Mapping[str, Pointer]], Launch]
) -> CompiledNode:
    """`launch` describes a stage, given the pointer for each of its program's buffers."""
    constants, variants, layouts = bytearray(), [], []
    for program in programs:
        pointers, sizes = _lay_out(program, len(constants))
        layouts.append((pointers, sizes))
        constants += bytes(sizes["constants"] - len(constants))
        for name, values in program.tables.items():
            start = int(pointers[name].offset)
            constants[start : start + values.nbytes] = values.tobytes()
        condition = c_size(tirx.all(*program.requirements)) if program.requirements else 1
        launches = tuple(launch(stage, pointers) for stage in program.stages)
        variants.append(Variant(condition, launches, c_size(sizes["shared"]), c_size(sizes["scratch"])))
    first, (pointers, sizes) = programs[0], layouts[0]
    packing = tuple(launch(stage, pointers) for stage in first.packing)
    resizing = _resizing(programs) if first.shape else None
    digest = _packing_digest(first, packing, sizes["packed"])
    return CompiledNode(config, code, bytes(constants), sizes["packed"], packing, digest, tuple(variants), resizing)


def _packing_digest(program: Program, launches: Sequence[Launch], packed_bytes: int) -> bytes:
    """Of the packing stages' code, their places in the packed region and the tables that they read."""
    digest = hashlib.sha256(str(packed_bytes).encode())
    for stage, launch in zip(program.packing, launches, strict=True):
        places = [pointer.offset if pointer.region == "packed" else pointer.region for pointer in launch.pointers]
        tables = [program.tables[name].tobytes() for name in stage.pointers if name in program.tables]
        digest.update(repr((stage.function.script(), launch.tasks, places, tables)).encode())
    return digest.digest()


def _lay_out(program: Program, earlier_constants: int) -> tuple[dict[str, Pointer], dict[str, Extent]]:
    """Where each buffer is, and the size of each region."""
    pointers: dict[str, Pointer] = {}
    ends: dict[str, Extent] = defaultdict(int, constants=earlier_constants)
    for name, (tensor, region, elements, slot, lead) in program.allocations.items():
        is_known, itemsize = isinstance(elements, int), np.dtype(str(tensor.dtype)).itemsize
        if is_known:
            check_size(f"a buffer of {program.op}", elements)
        size = (elements if is_known else tirx.Cast("int64", elements)) * itemsize
        pointers[name] = Pointer(region, c_size(ends[region]), slot, size if is_known else 0)
        if lead:
            pointers[name] = Pointer(region, -lead * itemsize, slot, size + lead * itemsize)
        if region in ("constants", "packed", "shared", "scratch"):
            ends[region] += round_up(size, ALIGNMENT)
    return pointers, ends


def _resizing(programs: Sequence[Program]) -> Resizing:
    first = programs[0]
    sizes = [each.elements for program in programs for each in program.allocations.values()]
    return Resizing(
        tuple(map(c_size, first.output.shape)),
        c_size(first.input.size),
        c_size(first.output.size),
        largest(sizes),
    )
