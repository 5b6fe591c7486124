"""The generic GPU schedule. Each formula is one launch, in which neighbouring work items store neighbouring outputs."""

import dataclasses
import math
from dataclasses import dataclass
from functools import partial

from tvm import tirx

from tvmops.definition.primitives import PREFIX, Expr, bytes_of, call_name, dtype_of, extents_of
from tvmops.ops.geometry import ceil_div, minimum, unravel
from tvmops.schedules.generic.access import Line, access_of, axis_with_shared_loads
from tvmops.schedules.generic.emitter import Emitter, Point, Side
from tvmops.schedules.generic.formula import Axis, Formula, Read, Reduction, reads_in, reductions_in
from tvmops.schedules.generic.gpu.space import GenericGpuSpace
from tvmops.schedules.generic.storage import Storage, formulas_and_storage, inner_tensor, order_like_reads
from tvmops.schedules.gpu.space import Grid
from tvmops.schedules.gpu.stage import GpuStage
from tvmops.schedules.space import Knobs
from tvmops.schedules.tile.program import Program
from tvmops.schedules.tile.tiling import power_of_two_below

# With fewer outputs, a GPU has idle work items unless they share the reductions.
_FEW_OUTPUTS = 4096
# A work item that shares a reduction takes at least so many terms.
_LEAST_TERMS = 4


def build(program: Program, space: GenericGpuSpace, knobs: Knobs) -> None:
    formulas, storage = formulas_and_storage(program)
    for formula in formulas:
        order = order_like_reads(formula, storage)
        for tensor in formula.tensors:
            if tensor not in storage:
                storage[tensor] = inner_tensor(program, "shared", tensor, extents_of(tensor), order)
        axes = [formula.axes[place] for place in storage[formula.tensors[0]].view.order if place in formula.axes]
        _launch(program, storage, formula, axes, knobs)


def _launch(program: Program, storage: Storage, formula: Formula, axes: list[Axis], knobs: Knobs) -> None:
    line, outer = Line(tuple(axes[-1:])), axes[:-1]
    sharing, lanes, row_axis = _sharing(formula, storage, line, knobs), 1, None
    if sharing == 1:
        accesses = (
            access_of(formula, read, storage[read.tensor].view, line, False) for read in reads_in(formula.statements)
        )
        if all(access.is_affine and (access.step in (0, 1) or access.is_gathered) for access in accesses):
            lanes = math.gcd(knobs["lanes"], line.length)
        row_axis = axis_with_shared_loads(formula, outer, line)
    row_line, others = Line((row_axis,) if row_axis else ()), Line(tuple(a for a in outer if a is not row_axis))
    # Work items must not store one element twice, so the rows of a tile divide their axis.
    rows = max(size for size in range(1, knobs["rows"] + 1) if row_line.length % size == 0)
    counts = others.length, row_line.length // rows, line.length // lanes
    tiles, items = math.prod(counts), knobs["items"]
    stage = GpuStage(program, Grid(ceil_div(tiles * sharing, items), items, rows * lanes + 8))
    number = stage.let(stage.task * (items // sharing) + stage.item // sharing)
    # Spare work items repeat the last tile, so that all reach the barriers.
    point, row, column = map(stage.let, unravel(minimum(number, tiles - 1), *counts))
    sides = Side(row_line, stage.let(row * rows), rows), Side(line, stage.let(column * lanes), 1, lanes)
    scalars = {name: stage.let(value) for name, value in others.coordinates(point).items()}
    emitter = _GpuEmitter(program, stage, storage, formula, sides, scalars, sharing=sharing)
    emitter.run(formula.statements)
    with stage.when(tirx.all(number < tiles, stage.item % sharing < 1)):
        emitter.store()


def _sharing(formula: Formula, storage: Storage, line: Line, knobs: Knobs) -> int:
    """Work items share reductions where that makes their loads neighbours, or where there are few outputs."""
    reductions = reductions_in(formula.statements)
    if not reductions or any(reduction.is_ordered for reduction in reductions):
        return 1

    def is_scattered(read: Read) -> bool:
        return access_of(formula, read, storage[read.tensor].view, line, False).is_gathered

    reads, outputs = reads_in(reductions), math.prod(axis.extent for axis in formula.axes.values())
    if outputs >= _FEW_OUTPUTS and not all(map(is_scattered, reads)):
        return 1
    terms = min(Line(reduction.axes).length for reduction in reductions)
    return power_of_two_below(max(min(knobs["sharing"], terms // _LEAST_TERMS), 1))


@dataclass
class _GpuEmitter(Emitter):
    stage: GpuStage
    sharing: int = 1

    computes_in_vectors = False

    def lower_call(self, call: Expr) -> Expr:
        if call_name(call) == PREFIX + "lookup":
            return self.table_load(bytes_of(list(call.args)[1:]), call.args[0].astype("int32"))
        return super().lower_call(call)

    def reduce(self, reduction: Reduction) -> None:
        """Each of `sharing` work items takes its turn of the terms, and they combine their totals as a tree."""
        if self.sharing == 1:
            return super().reduce(reduction)
        stage, terms, totals = self.stage, Line(reduction.axes), list(map(self.new_array, reduction.totals))
        member, corner = stage.let(stage.item % self.sharing), dict.fromkeys(self.sides, 0)
        self.start(totals, reduction)
        with stage.loop(stage.let(ceil_div(terms.length - member, self.sharing))) as turn:
            indices = {name: stage.let(i) for name, i in terms.coordinates(turn * self.sharing + member).items()}
            dataclasses.replace(self, scalars=self.scalars | indices).accumulate(totals, reduction)
        shared = [
            stage.shared(f"shared_{total.name}", (stage.grid.items,), dtype_of(total)) for total in reduction.totals
        ]
        buffers = list(map(stage.declare, shared))

        def own(point: Point) -> list[Expr]:
            return [total.at(point) for total in totals]

        def published(item: Expr, _point: Point) -> list[Expr]:
            return [tirx.BufferLoad(buffer, [item]) for buffer in buffers]

        for half in (self.sharing >> shift for shift in range(1, self.sharing.bit_length())):
            with stage.when(tirx.all(member >= half, member < 2 * half)):
                for buffer, value in zip(buffers, own(corner), strict=True):
                    stage.write(buffer, stage.item, value)
            stage.barrier()
            with stage.when(member < half):
                self.combine(totals, reduction, own, partial(published, stage.item + half))
        # A later reduction may need the totals in every work item.
        with stage.when(member < 1):
            for buffer, value in zip(buffers, own(corner), strict=True):
                stage.write(buffer, stage.item, value)
        stage.barrier()
        for total, value in zip(totals, published(stage.item - member, corner), strict=True):
            stage.write(total.buffer, 0, value)
