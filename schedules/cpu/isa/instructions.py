"""Replaces the primitives in vectorized code with a target's instructions, or with their plain meaning."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import tvm_ffi
from tvm import ir, tirx

from tvmops.definition.evaluation import evaluate
from tvmops.definition.primitives import (
    MEANINGS,
    PREFIX,
    Expr,
    bits_of,
    constant,
    dtype_of,
    lanes_in,
    scalar_of,
    with_named,
)
from tvmops.ops.geometry import ceil_div
from tvmops.schedules.cpu.isa import arm, lookups, x86
from tvmops.schedules.tile.tiling import power_of_two_below
from tvmops.targets import Target

_INSTRUCTIONS: dict[str, Mapping[str, Callable[..., Expr]]] = {"x86_64": x86.INSTRUCTIONS, **arm.INSTRUCTIONS}
# Their plain meanings are best left for LLVM to split into registers.
_WHOLE = ("select", "weave", "interleave", "add_halves", "widening_product", "rounding_shift")
# These may work on 16 bits, of which a register holds twice as many.
_NARROW = ("byte_product", "product_pair", "at_least", "at_most", "halve_to_int8", "halve_to_uint8")


def _primitive(node: Expr) -> str | None:
    if isinstance(node, ir.Call) and node.op.name.startswith(PREFIX):
        return node.op.name.removeprefix(PREFIX)
    return None


def _by_register(arguments: list[Expr], lanes: int, body: Callable[..., Expr]) -> Expr:
    """Applies `body` to each register of vectors that fill several."""
    total = lanes_in(arguments[0])
    if total <= lanes or total % lanes:
        return with_named(arguments, body)

    def part(value: Expr, first: int) -> Expr:
        if isinstance(value, tirx.Broadcast):
            return tirx.Broadcast(value.value, lanes)
        return tirx.Shuffle([value], list(range(first, first + lanes)))

    def joined(*values: Expr) -> Expr:
        parts = [with_named([part(value, first) for value in values], body) for first in range(0, total, lanes)]
        return tirx.Shuffle(parts, list(range(total)))

    return with_named(arguments, joined)


def select_instructions(body: Any, target: Target) -> Any:
    """Everything but `pick`. Runs before unrolling, while there are few nodes."""
    instructions = _INSTRUCTIONS[target.arch]

    def lower(name: str, meaning: Callable[..., Expr], *arguments: Expr) -> Expr:
        special = instructions[name](target, *arguments) if name in instructions else None
        return meaning(*arguments) if special is None else special

    def call(node: Expr) -> Expr:
        name = _primitive(node)
        if name == "saturating_add":
            return tirx.call_llvm_pure_intrin(dtype_of(node), "llvm.sadd.sat", *node.args)
        if name in _WHOLE and name not in instructions:
            return MEANINGS[name](*node.args)
        if name == "lookup":
            return with_named([node.args[0]], lambda index: lookups.lookup(target, index, *list(node.args)[1:]))
        # An entry is left only in the index of a pick.
        if name not in MEANINGS or name == "entry" or name.startswith("dot_"):
            return node
        lanes = target.isa.lanes * (2 if name in _NARROW and bits_of(node) <= 16 else 1)
        return _by_register(list(node.args), lanes, lambda *arguments: lower(name, MEANINGS[name], *arguments))

    def accumulation(store: tirx.BufferStore) -> Any:
        # Dot-product instructions include the addition.
        name = _primitive(store.value.b) if isinstance(store.value, tirx.Add) else None
        if name is None or not name.startswith("dot_"):
            return store
        step = partial(lower, name, lambda total, *words: total + MEANINGS[name](*words))
        value = _by_register([store.value.a, *store.value.b.args], target.isa.lanes, step)
        return tirx.BufferStore(store.buffer, value, store.indices)

    return tvm_ffi.structural_map(body, [(ir.Call, call), (tirx.BufferStore, accumulation)])


def expand_picks(body: Any, target: Target) -> Any:
    """Runs after unrolling. Loads only elements of the pick's window, in vectors of which the last may overlap."""

    def call(node: Expr) -> Expr:
        if _primitive(node) != "pick":
            return node
        first, length, depth = map(scalar_of, list(node.args)[:3])
        length, depth, words = length.value, depth.value, np.atleast_1d(evaluate(node.args[3], {}))
        size = power_of_two_below(min(length, target.isa.vector_bytes // np.dtype(dtype_of(first)).itemsize))
        starts = np.minimum(words * depth // size * size, length - size)
        needed = sorted(set(starts.tolist()))

        def load(start: int) -> Expr:
            index = first.indices[0] + start
            vector = tirx.BufferLoad(first.source, [tirx.Ramp(index, constant(1, index), size) if size > 1 else index])
            if depth == 1:
                return vector
            return tirx.reinterpret(f"int{bits_of(node)}" + (f"x{size // depth}" if size > depth else ""), vector)

        if size == depth:
            return load(0) if len(words) == 1 else tirx.Broadcast(load(0), len(words))
        positions = (np.searchsorted(needed, starts) * size + words * depth - starts) // depth
        # TVM wants at least as many lanes in as out.
        copies = ceil_div(len(words) * depth, len(needed) * size)
        return tirx.Shuffle([load(start) for start in needed] * copies, positions.tolist())

    return tvm_ffi.structural_map(body, (ir.Call, call))
