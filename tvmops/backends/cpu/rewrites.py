"""Rewrites of stages on their way to LLVM. They run before unrolling, while there are few nodes."""

import itertools
from typing import Any

import tvm_ffi
from tvm import ir, tirx

from tvmops.definition.primitives import Expr, dtype_of, retyped
from tvmops.schedules.tile.nests import PIN, PREFETCH, SKEW, prefetch_of
from tvmops.targets import Target


def hide_bindings(body: Any, _target: Target) -> Any:
    """Passes each bound index through memory, which LLVM undoes. TVM's analyzer would expand them all, for seconds."""

    def bind(node: tirx.Bind) -> Any:
        if str(node.var.ty.dtype) != "int32":
            return node
        cell = tirx.decl_buffer((1,), "int32", "cell")
        steps = [tirx.AllocBuffer(cell), tirx.BufferStore(cell, node.value, [0])]
        return tirx.SeqStmt([*steps, tirx.Bind(node.var, tirx.BufferLoad(cell, [0]))])

    return tvm_ffi.structural_map(body, (tirx.Bind, bind))


def wrap_unsigned(body: Any, _target: Target) -> Any:
    """Computes uint32 arithmetic in 64 bits, which LLVM narrows again. TVM would promise it that nothing wraps."""

    def wrapping(node: Expr) -> Expr:
        if not dtype_of(node).startswith("uint32"):
            return node
        wide = retyped(node, "int64" if isinstance(node, tirx.Sub) else "uint64")
        return tirx.Cast(dtype_of(node), type(node)(tirx.Cast(wide, node.a), tirx.Cast(wide, node.b)))

    return tvm_ffi.structural_map(body, ((tirx.Add, tirx.Sub, tirx.Mul), wrapping))


def truncate_divisions(body: Any, _target: Target) -> Any:
    """Only counts and positions are divided by a size that varies. TVM's general form is slow, and breaks if nested."""

    def division(node: Expr) -> Expr:
        if isinstance(node.b, tirx.IntImm | tirx.Broadcast):
            return node
        return (tirx.Div if isinstance(node, tirx.FloorDiv) else tirx.Mod)(node.a, node.b)

    return tvm_ffi.structural_map(body, ((tirx.FloorDiv, tirx.FloorMod), division))


def _widened(index: Expr) -> Expr:
    if isinstance(index, tirx.Ramp):
        return tirx.Ramp(_widened(index.base), _widened(index.stride), index.lanes)
    if str(index.ty.dtype) != "int32":
        return index
    if isinstance(index, tirx.Add | tirx.Sub | tirx.Mul):
        return type(index)(_widened(index.a), _widened(index.b))
    return index.astype("int64")


def widen_addresses(body: Any, target: Target) -> Any:
    """Sums indices in 64 bits. Otherwise each constant offset is sign-extended apart and takes a register."""
    if target.arch == "armv7":
        return body

    def load(node: Expr) -> Expr:
        return tirx.BufferLoad(node.source, [_widened(node.indices[0])])

    def store(node: tirx.BufferStore) -> Any:
        return tirx.BufferStore(node.buffer, node.value, [_widened(node.indices[0])])

    return tvm_ffi.structural_map(body, [(ir.TensorLoad, load), (tirx.BufferStore, store)])


def hoist_lets(body: Any, _target: Target) -> Any:
    """Turns Let expressions into statements. TVM's code generator rejects some Lets within a Let's value."""
    bindings: dict[Expr, Expr] = {}

    def flattened(value: Expr) -> Expr:
        return tvm_ffi.structural_map(value, (tirx.Let, hoist), order="pre")

    def hoist(let: tirx.Let) -> Expr:
        bindings[let.var] = flattened(let.value)
        return flattened(let.body)

    def store(node: tirx.BufferStore) -> Any:
        calls: list[str] = []
        tvm_ffi.structural_walk(node.value, (ir.Call, lambda call: calls.append(call.op.name)))
        if any(name.endswith("if_then_else") for name in calls):
            return node  # a guarded load must stay under its guard
        bindings.clear()
        placed = tirx.BufferStore(node.buffer, flattened(node.value), node.indices)
        return tirx.SeqStmt([*(tirx.Bind(*pair) for pair in bindings.items()), placed]) if bindings else node

    return tvm_ffi.structural_map(body, (tirx.BufferStore, store))


def insert_prefetches(body: Any, _target: Target) -> Any:
    """Starts each iteration of a loop that `nests.registers` marked with its prefetches."""

    def prefetch(loop: tirx.For) -> Any:
        if PREFETCH not in loop.annotations:
            return loop
        name, *distances = loop.annotations[PREFETCH]
        inner: list[tirx.For] = []
        loads: list[Expr] = []
        tvm_ffi.structural_walk(loop.body, [(tirx.For, inner.append), (ir.TensorLoad, loads.append)])
        load = next(load for load in loads if load.source.name == name)
        index = load.indices[0].base if isinstance(load.indices[0], tirx.Ramp) else load.indices[0]
        calls = [prefetch_of(tirx.BufferLoad(load.source, [index + distance])) for distance in distances]
        hints = calls[0] if len(calls) == 1 else tirx.SeqStmt(calls)
        for nested in inner:
            hints = _once(nested, 0, hints)
        return tirx.For(loop.loop_var, loop.min, loop.extent, loop.kind, tirx.SeqStmt([hints, loop.body]))

    return tvm_ffi.structural_map(body, (tirx.For, prefetch))


def pin_sums(body: Any, target: Target) -> Any:
    """Keeps multiply-adds in the schedule's order, which fits the registers. Left alone, LLVM hoists loads and spills.

    A fake use emits nothing, but no instruction is moved across it. AArch64 is left alone: it has registers
    to spare, and its in-order cores need LLVM's order.
    """

    def pin(loop: tirx.For) -> Any:
        if PIN not in loop.annotations or target.arch == "aarch64":
            return loop
        stores: list[tirx.BufferStore] = []
        tvm_ffi.structural_walk(loop.body, (tirx.BufferStore, stores.append))
        total = tirx.BufferLoad(stores[-1].buffer, stores[-1].indices)
        use = tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.fake.use", total))
        if int(loop.annotations[PIN]):
            return tirx.For(loop.loop_var, loop.min, loop.extent, loop.kind, tirx.SeqStmt([loop.body, use]))
        return tirx.SeqStmt([tirx.For(loop.loop_var, loop.min, loop.extent, loop.kind, s) for s in (loop.body, use)])

    return tvm_ffi.structural_map(body, (tirx.For, pin))


def align_frame(body: Any, target: Target) -> Any:
    """Gives the stack frame a vector's alignment. Spills otherwise follow the caller's, and may straddle a page."""
    if target.isa.vector_bytes <= 16:
        return body
    cell = tirx.decl_buffer((1,), f"int32x{target.isa.lanes}", "aligned")
    # The prefetch only keeps LLVM from removing it.
    return tirx.SeqStmt([tirx.AllocBuffer(cell), prefetch_of(tirx.BufferLoad(cell, [0])), body])


def _once(loop: tirx.For, value: int, body: Any) -> tirx.For:
    """One iteration of a loop. Unrolling then substitutes the value."""
    return tirx.For(loop.loop_var, value, 1, tirx.ForKind.UNROLLED, body)


def skew_loops(body: Any, _target: Target) -> Any:
    """Puts the iterations of each (output, tap) pair of loops that `nests.registers` marked in order of input."""

    def skew(outputs: tirx.For) -> Any:
        if SKEW not in outputs.annotations:
            return outputs
        (stride, dilation), taps = map(int, outputs.annotations[SKEW]), outputs.body
        pairs = itertools.product(range(int(outputs.extent)), range(int(taps.extent)))
        ordered = sorted(pairs, key=lambda pair: pair[0] * stride + pair[1] * dilation)
        return tirx.SeqStmt([_once(outputs, output, _once(taps, tap, taps.body)) for output, tap in ordered])

    return tvm_ffi.structural_map(body, (tirx.For, skew))
