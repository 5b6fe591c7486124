"""The generic CPU schedule. `space.py` explains its knobs.

Each formula is a stage of its own, except where its readers take it row by row, as a normalization takes its
statistics. It is then computed inside their stage, a few rows at a time, while those rows are in the cache.
"""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tvm_ffi
from tvm import ir, tirx

from tvmops.definition.primitives import Expr, dtype_of, extents_of, table_of
from tvmops.ops.geometry import Extent, ceil_div, with_extent
from tvmops.schedules.cpu.space import TASK_ELEMENTS
from tvmops.schedules.generic.access import Line, access_of
from tvmops.schedules.generic.cpu.space import GenericCpuSpace
from tvmops.schedules.generic.cpu.tiling import Tiler, Tiling
from tvmops.schedules.generic.emitter import Array, Emitter, Point, Side
from tvmops.schedules.generic.formula import Axis, Formula, Read, Reduction, reads_in, reductions_in
from tvmops.schedules.generic.periods import is_entry_along, periodic
from tvmops.schedules.generic.storage import Storage, formulas_and_storage, inner_tensor, is_static, order_like_reads
from tvmops.schedules.space import Knobs
from tvmops.schedules.tile.program import Program
from tvmops.schedules.tile.tiling import Blocks, Tiles, power_of_two_below
from tvmops.targets.cpu import CACHE_LINE_BYTES

# Short rows are taken in larger numbers, up to so many elements.
_BLOCK_ELEMENTS = 2048


class _Group(NamedTuple):
    """Formulas that run in one stage. The last is stored whole, and the others for one block of its rows."""

    formulas: list[Formula]
    # For each formula, the places in its tensors of the axes that all have in common, from the slowest.
    common: list[list[int]]


def build(program: Program, space: GenericCpuSpace, knobs: Knobs) -> None:
    formulas, storage = formulas_and_storage(program)
    orders: dict[Any, Sequence[int]] = {}
    for formula in formulas:
        first = formula.tensors[0]
        is_placed = first in storage and is_static(storage[first].view)
        orders[first.op] = storage[first].view.order if is_placed else order_like_reads(formula, storage)
    for group in _groups(formulas, orders):
        root = group.formulas[-1]
        for tensor in root.tensors:
            if tensor not in storage:
                storage[tensor] = inner_tensor(
                    program, "shared", tensor, extents_of(tensor), orders[root.tensors[0].op]
                )
        if len(group.formulas) == 1:
            _single_stage(program, storage, root, _ordered(root, orders), knobs)
        else:
            _stage_by_rows(program, storage, group, orders, knobs)


def _ordered(formula: Formula, orders: Mapping[Any, Sequence[int]]) -> list[Axis]:
    return [formula.axes[place] for place in orders[formula.tensors[0].op] if place in formula.axes]


def _groups(formulas: Sequence[Formula], orders: Mapping[Any, Sequence[int]]) -> list[_Group]:
    """In the order in which they must run."""
    groups: list[_Group] = []
    for formula in reversed(formulas):
        reads = [
            (group, number, read)
            for group in groups
            for number, reader in enumerate(group.formulas)
            for read in reads_in(reader.statements)
            if read.tensor.op.same_as(formula.tensors[0].op)
        ]
        group = reads[0][0] if reads and all(other is reads[0][0] for other, _, _ in reads) else None
        carried: dict[int, int] = {}
        for column in range(len(group.common[0]) if group else 0):
            # The places at which every read of the tensor has this common axis itself.
            places = set(formula.axes)
            for own, number, read in reads:
                axis = own.formulas[number].axes[own.common[number][column]]
                places &= {place for place, index in enumerate(read.indices) if index.same_as(axis.var)}
            carried |= {column: min(places)} if places else {}
        if group and carried:
            group.common[:] = [list(carried.values()), *([places[c] for c in carried] for places in group.common)]
            group.formulas.insert(0, formula)
        else:
            static = [place for place, axis in formula.axes.items() if isinstance(axis.extent, int)]
            slower = [place for place in orders[formula.tensors[0].op] if place in formula.axes][:-1]
            groups.append(_Group([formula], [[place for place in slower if len(static) == len(formula.axes)]]))
    return groups[::-1]


class _Tasks:
    """A stage whose tasks share the points of some axes, then tiles of rows, then the runs of a line."""

    def __init__(
        self, program: Program, outer: Line, rows: Tiles, tasks: int, columns: int = 1, most_parts: int = 1
    ) -> None:
        def limit(units: Extent, wanted: int) -> int:
            return ceil_div(units, wanted) if isinstance(units, int) else 4

        def left(wanted: int, blocks: Blocks) -> int:
            return ceil_div(wanted, blocks.number) if isinstance(blocks.number, int) else 1

        self._outer, self._rows, columns = outer, rows, min(columns, most_parts)
        tasks = ceil_div(tasks, columns)
        self._outer_blocks = Blocks(outer.length, limit(outer.length, tasks))
        self._row_blocks = rows.blocks(limit(rows.number, tasks := left(tasks, self._outer_blocks)))
        self.parts = min(left(tasks, self._row_blocks) * columns, most_parts)
        self.stage = program.stage("generic", self._outer_blocks.number, self.parts, self._row_blocks.number)
        self.part = self.stage.position[1]

    @contextmanager
    def loops(self) -> Iterator[tuple[dict[str, Extent], Extent]]:
        """The outer axes' values, and the first row."""
        stage, (outer_block, _, row_block) = self.stage, self.stage.position
        with stage.loop(*stage.share(self._outer_blocks, outer_block)) as point:
            scalars = {name: stage.let(value) for name, value in self._outer.coordinates(point).items()}
            with stage.loop(*stage.share(self._row_blocks, row_block)) as tile:
                yield scalars, stage.let(self._rows.start(tile))


def _single_stage(program: Program, storage: Storage, formula: Formula, axes: Sequence[Axis], knobs: Knobs) -> None:
    tiling = Tiler(program, storage, formula, knobs).tiling(axes)
    rows = program.tiles(tiling.row_axis.length, tiling.rows)
    most_parts = max(run.tiles if isinstance(run.tiles, int) else 1 for run in tiling.runs)
    tasks = _Tasks(program, Line(tuple(tiling.outer)), rows, _task_count(formula, knobs), knobs["columns"], most_parts)
    with tasks.loops() as (scalars, first_row):
        emitter = _CpuEmitter(program, tasks.stage, storage, formula, (), scalars, tiling=tiling)
        _emit_line(emitter, tiling, Side(tiling.row_axis, first_row, rows.size), {}, tasks.part, tasks.parts)


def _task_count(formula: Formula, knobs: Knobs) -> int:
    """A small stage of a large operator has few tasks."""
    reduced = [Line(reduction.axes).length for reduction in reductions_in(formula.statements)]
    steps = Line(tuple(formula.axes.values())).length * sum(reduced, 1)
    return min(knobs["tasks"], ceil_div(steps, TASK_ELEMENTS // 4)) if isinstance(steps, int) else knobs["tasks"]


def _stage_by_rows(
    program: Program, storage: Storage, group: _Group, orders: Mapping[Any, Sequence[int]], knobs: Knobs
) -> None:
    root = group.formulas[-1]
    *outer, last = (root.axes[place] for place in group.common[-1])
    row_elements = math.prod(axis.extent for place, axis in root.axes.items() if place not in group.common[-1])
    rows = program.tiles(last.extent, max(knobs["rows"], power_of_two_below(ceil_div(_BLOCK_ELEMENTS, row_elements))))
    tasks = _Tasks(program, Line(tuple(outer)), rows, knobs["tasks"])
    stage = tasks.stage
    with tasks.loops() as (scalars, first_row):
        for formula, (*places, row_place) in zip(group.formulas, group.common, strict=True):
            for tensor in formula.tensors if formula is not root else ():
                shape = [1 if place in places else n for place, n in enumerate(extents_of(tensor))]
                stored = inner_tensor(
                    program, "scratch", tensor, with_extent(shape, row_place, rows.size), orders[formula.tensors[0].op]
                )
                strides = tuple(0 if place in places else stride for place, stride in enumerate(stored.view.strides))
                storage[tensor] = stored._replace(
                    view=stored.view._replace(strides=strides, offset=-first_row * strides[row_place])
                )
            fixed = {formula.axes[place].name: scalars[axis.name] for place, axis in zip(places, outer, strict=True)}
            piece = formula.axes[row_place]._replace(extent=rows.size)
            axes = [piece if axis.name == piece.name else axis for axis in _ordered(formula, orders)]
            tiling = Tiler(program, storage, formula, knobs).tiling(
                [a for a in axes if a.name not in fixed], [piece.name]
            )
            origins, own_rows = (
                {piece.name: first_row},
                Tiles(tiling.row_axis.length, min(tiling.rows, tiling.row_axis.length)),
            )
            # The second pass over a block finds it in the cache, and meanwhile fetches the next.
            ahead = piece if formula is group.formulas[1] else None
            with ExitStack() as loops:
                for axis in tiling.outer:
                    fixed[axis.name] = loops.enter_context(stage.loop(axis.extent, origins.get(axis.name, 0)))
                first = own_rows.start(loops.enter_context(stage.loop(own_rows.number))) + _origin(
                    tiling.row_axis, origins
                )
                emitter = _CpuEmitter(program, stage, storage, formula, (), fixed, tiling=tiling, ahead=ahead)
                _emit_line(emitter, tiling, Side(tiling.row_axis, stage.let(first), own_rows.size), origins)


def _origin(line: Line, origins: Mapping[str, Extent]) -> Extent:
    return sum(origins.get(name, 0) for name in line.names)


def _emit_line(
    emitter: "_CpuEmitter", tiling: Tiling, rows: Side, origins: Mapping[str, Extent], part: Extent = 0, parts: int = 1
) -> None:
    """One of so many parts of each run. The last part has the last tiles of all runs, which may overlap."""
    stage = emitter.stage
    for run in tiling.runs:
        size = run.vectors * tiling.lanes
        starts = run.first + size * np.arange(run.tiles) if tiling.is_patterned else None
        begin, end = (
            stage.let(bound * (run.tiles // parts) + bound * (run.tiles % parts) // parts) for bound in (part, part + 1)
        )
        with stage.loop(stage.let(end - begin), begin) as number:
            first = stage.let(_origin(tiling.line, origins) + run.first + number * size)
            side = Side(tiling.line, first, run.vectors, tiling.lanes, starts, number)
            tile = dataclasses.replace(emitter, sides=(rows, side), arrays={})
            tile.run(tile.formula.statements)
            tile.store()


@dataclass(kw_only=True)
class _CpuEmitter(Emitter):
    tiling: Tiling
    ahead: Axis | None = None  # a piece of an axis; what is read along it is prefetched for the next piece

    def value(self, expression: Expr, point: Point) -> Expr:
        if not self.tiling.has_periodic_rows:
            return super().value(expression, point)
        rows = self.sides[0]

        def as_arithmetic(call: Expr) -> Expr:
            form = is_entry_along(call, rows.line.axes[0]) and periodic(table_of(call))
            is_in_step = form and rows.size % len(form.pattern) == 0 and len(table_of(call)) == rows.line.length
            return form.at(rows.first, point[rows], rows.size) if form and is_in_step else call

        return super().value(tvm_ffi.structural_map(tirx.convert(expression), (ir.Call, as_arithmetic)), point)

    def read(self, read: Read) -> None:
        super().read(read)
        if self.ahead:
            self._prefetch(read, self.arrays[read.var.name].sides, self.ahead)

    def store(self) -> None:
        super().store()
        rows, first = self.sides[0], self.formula.tensors[0]
        stored = self.storage[first].view
        # Stores that go from row to row are no stream that the hardware would follow.
        if self.tiling.has_periodic_rows and stored.elements * stored.itemsize > self.program.target.core.l2_bytes:
            piece = rows.line.axes[0]._replace(extent=rows.size)
            self._prefetch(Read(None, first, tuple(self.formula.indices), ()), self.sides, piece)

    def _prefetch(self, read: Read, sides: Sequence[Side], piece: Axis) -> None:
        """What the same place of the next piece will read."""
        stored, side = self.storage[read.tensor], self.sides[-1]
        access = access_of(self.formula, read, stored.view, side.line, knows_positions=False)
        pairs = zip(read.indices, stored.view.strides, strict=True)
        distance = piece.extent * sum(stride for index, stride in pairs if index.same_as(piece.var))
        if access.step == 1 and distance:
            starts = range(0, side.size, CACHE_LINE_BYTES // stored.view.itemsize)
            with self.each(sides[:-1]) as point:
                self.stage.prefetch(stored.tensor, (self.address(access, point) + distance + i for i in starts))

    def reduce(self, reduction: Reduction) -> None:
        if reduction.totals[0].name not in self.tiling.along:
            return super().reduce(reduction)
        line, lanes = self.tiling.along[reduction.totals[0].name]
        results = list(map(self.new_array, reduction.totals))

        def with_lanes(side: Side, totals: Sequence[Array], **changes: Any) -> tuple[_CpuEmitter, list[Array]]:
            """The same memory, with `side` as its vectors."""
            inner = dataclasses.replace(self, sides=(*self.sides, side), **changes)
            return inner, [Array(total.buffer, (*results[0].sides, side)) for total in totals]

        def new_totals(side: Side) -> list[Array]:
            return [self.temporary(dtype_of(total), (*results[0].sides, side)) for total in reduction.totals]

        inner, totals = with_lanes(side := Side(line, 0, 1, lanes), new_totals(side))
        inner.start(totals, reduction)
        with ExitStack() as loops:
            others = (axis for axis in reduction.axes if axis.name not in line.names)
            scalars = self.scalars | {axis.name: loops.enter_context(self.stage.loop(axis.extent)) for axis in others}
            with self.stage.loop(line.length // lanes) as number:
                inner, own = with_lanes(Side(line, self.stage.let(number * lanes), 1, lanes), totals, scalars=scalars)
                inner.accumulate(own, reduction)
            if fresh := line.length % lanes:
                # The last vector overlaps its neighbour, and only its fresh lanes count.
                inner, own = with_lanes(last := Side(line, line.length - lanes, 1, lanes), totals, scalars=scalars)
                inner.accumulate(own, reduction, lambda point: point[last] >= lanes - fresh)
        while lanes := lanes // 2:
            inner, halves = with_lanes(half := Side(line, 0, 1, lanes), new_totals(half))
            low, high = (partial(_half_of, totals, half, offset) for offset in (0, lanes))
            inner.combine(halves, reduction, low, high)
            totals = halves
        for result, total in zip(results, totals, strict=True):
            self.assign(result, Array(total.buffer, result.sides).at)


def _half_of(totals: Sequence[Array], half: Side, offset: int, point: Point) -> list[Expr]:
    return [total.at(point | {total.sides[-1]: point[half] + offset}) for total in totals]
