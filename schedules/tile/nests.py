"""Schedules for tiles, and the step from a scheduled TE tile to a statement in a stage."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import tvm_ffi
from tvm import s_tir, te, tirx

from tvmops.definition.primitives import Expr, TeTensor
from tvmops.ops import Sweep

# Loop annotations, which `cpu.rewrites` acts on. PIN is 1 to pin each iteration, 0 to pin them together.
SKEW, PREFETCH, PIN = "tvmops.skew", "tvmops.prefetch", "tvmops.pin"


class Scatter(NamedTuple):
    """`into[place(*i)] = values[i]`, wherever `where(*i)` holds. TE itself can only gather."""

    values: TeTensor
    into: TeTensor
    place: Callable[..., Sequence[Expr]]
    where: Callable[..., Expr] | None = None


class Prefetch(NamedTuple):
    """Each iteration of `axis` asks for the lines that lie so many elements past its first load from `tensor`."""

    axis: str
    tensor: TeTensor
    distances: Sequence[int]


def prefetch_of(load: Expr) -> Any:
    read, keep, data = 0, 3, 1
    return tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.prefetch", tirx.address_of(load), read, keep, data))


class Skew(NamedTuple):
    """`axis` and the next one are the outputs and taps of `sweep`, and run in order of the input that they read.

    Each input is then loaded once, and needs one register.
    """

    axis: str
    sweep: Sweep


# Arranges the loops of one tensor of a tile.
Schedule = Callable[[s_tir.Schedule, TeTensor], None]


def serial(_schedule: s_tir.Schedule, _tensor: TeTensor) -> None:
    """Plain loops, for work that is done once."""


def vectorized(schedule: s_tir.Schedule, tensor: TeTensor) -> None:
    """Plain loops around a vector along the last axis."""
    registers(rolled=[axis.var.name for axis in (*tensor.op.axis, *tensor.op.reduce_axis)])(schedule, tensor)


def registers(
    rolled: Collection[str] = (), order: Sequence[str] = (), skew: Skew | None = None, prefetch: Prefetch | None = None
) -> Schedule:
    """The last axis is a vector and the others are unrolled, so that the tensor can live in registers.

    Axes that are named in `rolled` stay loops. `order` and `skew` are for the tile's sums: the tensors that have just
    those axes. In any other, reduction axes go outside.
    """

    def apply(schedule: s_tir.Schedule, tensor: TeTensor) -> None:
        name, spatial, reduced = tensor.op.name, list(tensor.op.axis), list(tensor.op.reduce_axis)
        loops = dict(zip((axis.var.name for axis in spatial + reduced), schedule.get_loops(name), strict=True))
        lanes = loops.pop(spatial[-1].var.name)
        is_ordered = set(order) == set(loops)
        names = list(order) if is_ordered else [axis.var.name for axis in reduced + spatial[:-1]]
        if reduced:
            schedule.reorder(*(loops[axis] for axis in names), lanes)
        for axis in names:
            if axis not in rolled:
                schedule.unroll(loops[axis])
        schedule.vectorize(lanes)
        if not reduced:
            return
        schedule.decompose_reduction(name, loops[names[0]])
        repeating = [axis for axis in names if not _runs_once(schedule.get(loops[axis]))]
        if prefetch and prefetch.axis in repeating and prefetch.tensor in tensor.op.input_tensors:
            schedule.annotate(loops[prefetch.axis], PREFETCH, [prefetch.tensor.op.name, *prefetch.distances])
        if not is_ordered:
            return
        if skew and skew.axis in repeating and names[names.index(skew.axis) + 1] in repeating:
            schedule.annotate(loops[skew.axis], SKEW, [skew.sweep.stride, skew.sweep.dilation])
        wide = [axis for axis in names[-3:] if axis not in rolled and axis in repeating]
        schedule.annotate(loops[(wide or names)[-1]], PIN, int(bool(skew)))

    return apply


def _runs_once(loop: tirx.For) -> bool:
    return isinstance(loop.extent, tirx.IntImm) and loop.extent.value == 1


def _tensors(result: TeTensor) -> list[TeTensor]:
    """Everything that `result` is computed from, producers first. Unlike TE's own walk, this sees starting values."""
    found: dict[Any, TeTensor] = {}

    def visit(tensor: TeTensor) -> None:
        if tensor.op in found:
            return
        if isinstance(tensor.op, te.ComputeOp):
            sources = list(tensor.op.input_tensors)
            if tensor.op.reduce_axis:
                start = tensor.op.body[0].combiner.identity_element[0]
                sources += te.compute((1,), lambda _: start).op.input_tensors
            for source in sources:
                visit(source)
        found[tensor.op] = tensor

    visit(result)
    return list(found.values())


def lower_nest(
    scatter: Scatter, schedule: Schedule, variables: Sequence[Expr], pointer: Callable[[TeTensor], Expr]
) -> Any:
    """The tile's loops, with its intermediates on the stack and its stores sent to their places."""
    tensors = _tensors(scatter.values)
    function = te.create_prim_func([*tensors, *variables])
    scheduled = s_tir.Schedule(function, enable_check=False)
    for tensor in tensors:
        if isinstance(tensor.op, te.ComputeOp):
            schedule(scheduled, tensor)
    module = scheduled.mod
    for step in ("LowerInitBlock", "ConvertBlocksToOpaque", "LowerOpaqueBlock"):
        module = getattr(s_tir.transform, step)()(module)
    function = module["main"]
    *buffers, result = function.params[: len(tensors)]
    destination = tirx.decl_buffer(scatter.into.shape, scatter.into.dtype, scatter.into.op.name)

    def redirect(store: tirx.BufferStore) -> Any:
        if not store.buffer.same_as(result):
            return store
        placed = tirx.BufferStore(destination, store.value, list(scatter.place(*store.indices)))
        return tirx.IfThenElse(tirx.convert(scatter.where(*store.indices)), placed, None) if scatter.where else placed

    body = tvm_ffi.structural_map(function.body, (tirx.BufferStore, redirect))
    declarations = [
        tirx.AllocBuffer(buffer)
        if isinstance(tensor.op, te.ComputeOp)
        else tirx.DeclBuffer(buffer, data=pointer(tensor))
        for tensor, buffer in zip(tensors, buffers, strict=False)
    ]
    return tirx.SeqStmt([*declarations, tirx.DeclBuffer(destination, data=pointer(scatter.into)), body])
