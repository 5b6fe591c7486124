"""Runs the long activations of a tile's vectors side by side, step by step.

An exponential is a chain of dependent instructions. One chain after another would fill the CPU's queue with
instructions that all wait, and LLVM keeps the order in which they come.
"""

import itertools
import math
from typing import Any

import tvm_ffi
from tvm import ir, tirx

from tvmops.definition.primitives import Expr, bits_of, dtype_of, lanes_in
from tvmops.ops.geometry import ceil_div
from tvmops.schedules.tile.nests import PIN
from tvmops.targets import Target

# Terms of a polynomial, from which a store's value counts as a long chain.
_LEAST_TERMS = 4


def interleave_chains(body: Any, target: Target) -> Any:
    """Follows `hoist_lets`, after which an unrolled nest holds some bindings and one store."""

    def nest(outermost: tirx.For) -> Any:
        loops, inner = [], outermost
        while isinstance(inner, tirx.For) and inner.kind == tirx.ForKind.UNROLLED:
            loops.append(inner)
            inner = inner.body
        statements = list(inner.seq) if isinstance(inner, tirx.SeqStmt) else [inner]
        if loops and _is_long_chain(statements):
            return _interleaved(loops, statements, target.isa.registers)
        return outermost

    return tvm_ffi.structural_map(body, (tirx.For, nest), order="pre")


def _is_term(node: Expr) -> bool:
    """Of Horner's form."""
    is_constant = isinstance(node.b, tirx.Broadcast) and isinstance(node.b.value, tirx.FloatImm)
    return is_constant and isinstance(node.a, tirx.Mul)


def _is_long_chain(statements: list[Any]) -> bool:
    *bindings, store = statements
    if not (bindings and isinstance(store, tirx.BufferStore) and all(isinstance(each, tirx.Bind) for each in bindings)):
        return False
    sums: list[Expr] = []
    loads: list[Expr] = []
    for statement in statements:
        tvm_ffi.structural_walk(statement.value, [(tirx.Add, sums.append), (ir.TensorLoad, loads.append)])
    are_words = all(lanes_in(each.var) > 1 and bits_of(each.var) == 32 for each in bindings)
    is_reduction = any(load.source.same_as(store.buffer) for load in loads)
    return sum(map(_is_term, sums)) >= _LEAST_TERMS and are_words and not is_reduction


def _interleaved(loops: list[tirx.For], statements: list[Any], registers: int) -> Any:
    """Each binding and each term becomes a step, whose results wait in an array that LLVM turns into registers."""
    extents = [int(loop.extent) for loop in loops]
    position = sum(loop.loop_var * math.prod(extents[depth + 1 :]) for depth, loop in enumerate(loops))
    steps: list[tirx.BufferStore] = []
    bound: dict[Expr, Expr] = {}

    def step(value: Expr) -> Expr:
        if isinstance(value, ir.TensorLoad):
            return value
        results = tirx.decl_buffer((math.prod(extents),), dtype_of(value), "step")
        steps.append(tirx.BufferStore(results, value, [position]))
        return tirx.BufferLoad(results, [position])

    def in_steps(value: Expr) -> Expr:
        rules = [(ir.Var, lambda var: bound.get(var, var)), (tirx.Add, lambda add: step(add) if _is_term(add) else add)]
        return tvm_ffi.structural_map(value, rules)

    *bindings, store = statements
    for binding in bindings:
        bound[binding.var] = step(in_steps(binding.value))
    last = tirx.BufferStore(store.buffer, in_steps(store.value), store.indices)

    def over(group: tuple[range, ...], body: Any) -> Any:
        marks = {PIN: 0} if body is not last else {}
        for loop, part in zip(loops[::-1], group[::-1], strict=True):
            body = tirx.For(loop.loop_var, part.start, len(part), tirx.ForKind.UNROLLED, body, annotations=marks)
            marks = {}
        return body

    # A chain needs two registers beside those of the tile.
    chains = min(max((registers - math.prod(extents)) // 2, 3), 6)
    work = (over(group, each) for group in _groups(extents, chains) for each in (*steps, last))
    return tirx.SeqStmt([*(tirx.AllocBuffer(each.buffer) for each in steps), *work])


def _groups(extents: list[int], room: int) -> list[tuple[range, ...]]:
    """Boxes of up to `room` iterations, which are as even as can be."""
    parts = []
    for extent in extents[::-1]:
        size = ceil_div(extent, ceil_div(extent, room))
        parts.append([range(start, min(start + size, extent)) for start in range(0, extent, size)])
        room //= size
    return list(itertools.product(*parts[::-1]))
