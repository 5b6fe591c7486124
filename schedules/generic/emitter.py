"""Writes a formula's statements for one register tile. Each variable is a small array that LLVM keeps in registers."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import tvm_ffi
from tvm import ir, te, tirx

from tvmops.definition.primitives import PREFIX, Expr, call_name, constant, dtype_of, entry, pick, select, table_of
from tvmops.ops import View
from tvmops.ops.geometry import Extent, clamp
from tvmops.schedules.generic.access import Access, Line, access_of, widened_window, window_of
from tvmops.schedules.generic.formula import Assignment, Formula, Read, Reduction, Statement, substituted
from tvmops.schedules.generic.storage import Storage
from tvmops.schedules.tile.program import Program
from tvmops.schedules.tile.stage import Stage


@dataclass(frozen=True, eq=False)
class Side:
    """One side of a tile: `count` × `lanes` neighbouring positions of a line, from `first`."""

    line: Line
    first: Extent
    count: int
    lanes: int = 1
    # In a loop over tiles that share one pattern of lanes: where each starts, and which of them this is.
    starts: np.ndarray | None = None
    number: Extent = 0

    @property
    def size(self) -> int:
        return self.count * self.lanes

    @property
    def positions(self) -> np.ndarray:
        """As (tiles, count, lanes)."""
        assert self.starts is not None
        return self.starts[:, None, None] + np.arange(self.size).reshape(self.count, self.lanes)


Point = dict[Side, Extent]  # a place in a tile, counted from its corner


class Array(NamedTuple):
    """A variable's values over the sides that it changes along."""

    buffer: Any
    sides: tuple[Side, ...]

    def address(self, point: Point) -> Extent:
        return View.dense([side.size for side in self.sides], "").address([point[side] for side in self.sides])

    def at(self, point: Point) -> Expr:
        return tirx.BufferLoad(self.buffer, [self.address(point)])


@dataclass
class Emitter:
    """The last of `sides` has the vectors. `scalars` has the value of each axis that is on no side."""

    program: Program
    stage: Stage
    storage: Storage
    formula: Formula
    sides: tuple[Side, ...]
    scalars: dict[str, Extent]
    arrays: dict[str, Array] = field(default_factory=dict)

    # Whether arithmetic is written in vectors, as loads and stores always are.
    computes_in_vectors: ClassVar[bool] = True

    def run(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            if isinstance(statement, Read):
                self.read(statement)
            elif isinstance(statement, Assignment):
                self.assign(self.new_array(statement.var), partial(self.value, statement.expression))
            else:
                self.reduce(statement)

    def store(self) -> None:
        """Stores the formula's results."""
        for tensor, result in zip(self.formula.tensors, self.formula.results, strict=True):
            stored, line = self.storage[tensor], self.sides[-1].line
            if isinstance(result, tirx.Cast) and dtype_of(result.value) == str(stored.tensor.dtype):
                result = result.value
            values = self.temporary(str(stored.tensor.dtype), self.sides)
            self.assign(values, partial(self.value, result.astype(str(stored.tensor.dtype))))
            access = access_of(
                self.formula, Read(result, tensor, tuple(self.formula.indices), ()), stored.view, line, False
            )
            buffer = self.stage.declare(stored.tensor)
            with self.each(self.sides, is_copy=True) as point:
                whole = stored.view.address(self.formula.indices)
                address = self.value(whole, point) if access.step is None else self.address(access, point)
                self.stage.write(buffer, address, values.at(point))

    def new_array(self, variable: Expr) -> Array:
        sides = [side for side in self.sides if side.line.names & self.formula.depends[variable.name]]
        self.arrays[variable.name] = self.temporary(dtype_of(variable), sides)
        return self.arrays[variable.name]

    def temporary(self, dtype: str, sides: Sequence[Side]) -> Array:
        return Array(self.stage.allocate("tile", math.prod(side.size for side in sides), dtype), tuple(sides))

    @contextmanager
    def each(self, sides: Sequence[Side], is_copy: bool = False) -> Iterator[Point]:
        with ExitStack() as loops:
            point = dict.fromkeys(self.sides, 0)
            for side in sides:
                is_vector = side is self.sides[-1] and (is_copy or self.computes_in_vectors)
                vector = loops.enter_context(self.stage.unrolled(side.count))
                point[side] = vector * side.lanes + loops.enter_context(self.stage.unrolled(side.lanes, is_vector))
            yield point

    def assign(self, array: Array, value: Callable[[Point], Expr], is_copy: bool = False) -> None:
        with self.each(array.sides, is_copy) as point:
            self.stage.write(array.buffer, array.address(point), value(point))

    def value(self, expression: Expr, point: Point) -> Expr:
        """An expression of the formula, at a place in the tile."""
        places = dict(self.scalars)
        for side, offset in point.items():
            places |= side.line.coordinates(side.first + offset)

        def value_of(variable: Expr) -> Extent | None:
            return self.arrays[variable.name].at(point) if variable.name in self.arrays else places.get(variable.name)

        expression = tirx.convert(expression)
        if self.sides[-1].starts is not None:
            comparisons = (tirx.LT, tirx.LE, tirx.GT, tirx.GE, tirx.EQ, tirx.NE)
            expression = tvm_ffi.structural_map(expression, (comparisons, self._settled))
        return tvm_ffi.structural_map(substituted(expression, value_of), (ir.Call, self.lower_call))

    def _settled(self, comparison: Expr) -> Expr:
        """A constant, if the comparison has one answer at every position that this code serves."""
        side = self.sides[-1]
        answers = side.line.tabulated(comparison)
        if answers is None or np.ptp(answers[side.positions].astype("int8")):
            return comparison
        return tirx.const(bool(answers[side.positions.flat[0]]))

    def lower_call(self, call: Expr) -> Expr:
        if call_name(call) != PREFIX + "entry":
            return call
        values = table_of(call)
        return self.table_load(values, clamp(call.args[0], 0, len(values) - 1))

    def table_load(self, values: np.ndarray, index: Expr) -> Expr:
        return tirx.BufferLoad(self.stage.declare(self.program.table("table", values)), [index])

    def reduce(self, reduction: Reduction) -> None:
        totals = list(map(self.new_array, reduction.totals))
        self.start(totals, reduction)
        with ExitStack() as loops:
            indices = {axis.name: loops.enter_context(self.stage.loop(axis.extent)) for axis in reduction.axes}
            dataclasses.replace(self, scalars=self.scalars | indices).accumulate(totals, reduction)

    def start(self, totals: Sequence[Array], reduction: Reduction) -> None:
        for total, start in zip(totals, reduction.starts, strict=True):
            self.assign(total, partial(self.value, start))

    def accumulate(
        self, totals: Sequence[Array], reduction: Reduction, counts: Callable[[Point], Expr] | None = None
    ) -> None:
        """One step of a reduction. Terms are left out where `counts` does not hold."""
        self.run(reduction.body)
        for terms in reduction.terms:

            def values(point: Point, terms: Sequence[Expr] = terms) -> list[Expr]:
                pairs = zip(terms, reduction.starts, strict=True)
                return [select(counts(point) if counts else True, self.value(t, point), start) for t, start in pairs]

            self.combine(totals, reduction, lambda point: [total.at(point) for total in totals], values)

    def combine(
        self,
        into: Sequence[Array],
        reduction: Reduction,
        first: Callable[[Point], list[Expr]],
        second: Callable[[Point], list[Expr]],
    ) -> None:
        def result(number: int, point: Point) -> Expr:
            return reduction.combine(first(point), second(point))[number]

        # Each of several totals is computed from the old values of all.
        results = into if len(into) == 1 else [self.temporary(str(x.buffer.dtype), x.sides) for x in into]
        for number, array in enumerate(results):
            self.assign(array, partial(result, number))
        for array, new in zip(into, results, strict=True):
            if array is not new:
                self.assign(array, new.at)

    def read(self, read: Read) -> None:
        stored, side, array = self.storage[read.tensor], self.sides[-1], self.new_array(read.var)
        access = access_of(self.formula, read, stored.view, side.line, side.starts is not None)
        buffer = self.stage.declare(stored.tensor)

        def guarded(element: Expr, point: Point) -> Expr:
            if not access.guards:
                return element
            return te.if_then_else(self.value(tirx.all(*access.guards), point), element, constant(0, element))

        def gathered(point: Point) -> Expr:
            address = self.value(stored.view.address([i.astype("int32") for i in read.indices]), point)
            last = self.program.allocations[stored.tensor.op.name].elements - 1
            return guarded(
                tirx.BufferLoad(buffer, [clamp(address, 0, last) if access.has_lane_guards else address]), point
            )

        def stepped(point: Point) -> Expr:
            return guarded(tirx.BufferLoad(buffer, [self.address(access, point)]), point)

        if access.is_affine and (access.is_gathered or access.step in (0, 1) or side.lanes == 1):
            return self.assign(array, stepped, is_copy=access.step == 1)
        if access.is_gathered:
            return self.assign(array, gathered)
        for vector in range(side.count):
            start, length, distances = self._window(access, vector)
            with self.each(array.sides[:-1]) as point, self.stage.unrolled(side.lanes, is_vector=True) as lane:
                first = self.value(access.base, point) + start
                element = constant(0, read.var)
                if np.array_equal(distances, np.arange(side.lanes)):
                    element = guarded(tirx.BufferLoad(buffer, [first + lane]), point)
                elif distances.max() >= 0:
                    window = tirx.BufferLoad(buffer, [first]), length
                    element = guarded(pick(*window, entry(np.maximum(distances, 0).astype("int32"), lane)), point)
                self.stage.write(array.buffer, array.address(point | {side: vector * side.lanes + lane}), element)

    def address(self, access: Access, point: Point) -> Expr:
        """Of an access with a constant step."""
        side = self.sides[-1]
        return self.value(access.base, point) + (side.first + point[side]) * access.step

    def _window(self, access: Access, vector: int) -> tuple[Extent, int, np.ndarray]:
        """The offset and the length of what one vector loads, and its lanes' distances from that offset."""
        side = self.sides[-1]
        if access.is_affine:
            assert access.step is not None
            offsets = np.arange(side.lanes) * access.step
            first = (side.first + vector * side.lanes) * access.step + int(offsets.min())
            return first, int(np.ptp(offsets)) + 1, offsets - offsets.min()
        starts, (distances, *_) = window_of(access, side.positions[:, vector])
        length, shift = widened_window(access, starts, int(distances.max()) + 1)
        starts, distances = starts - shift, np.where(distances < 0, -1, distances + shift)
        steps = np.diff(starts).tolist() or [0]
        if len(set(steps)) > 1:
            return self.table_load(starts.astype("int32"), side.number), length, distances
        return int(starts[0]) + side.number * steps[0], length, distances
