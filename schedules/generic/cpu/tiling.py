"""Chooses a formula's register tile on a CPU: where its vectors run, how many there are, and its rows."""

import itertools
import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import tvm_ffi
from tvm import tirx

from tvmops.definition.primitives import bits_of
from tvmops.ops.geometry import Extent, ceil_div
from tvmops.schedules.generic.access import (
    MOST_SHUFFLED_STEP,
    Access,
    Line,
    access_of,
    axis_with_shared_loads,
    window_of,
)
from tvmops.schedules.generic.formula import (
    Assignment,
    Axis,
    Formula,
    Read,
    Reduction,
    reads_in,
    reductions_in,
    variables_in,
    walk,
)
from tvmops.schedules.generic.periods import period_along
from tvmops.schedules.generic.storage import Storage
from tvmops.schedules.space import Knobs
from tvmops.schedules.tile.program import Program
from tvmops.schedules.tile.tiling import power_of_two_below

# A line whose lanes differ from tile to tile gets code for each kind of tile, up to so many vectors of it.
_USUAL_CODE, _MOST_CODE = 16, 48
# Results side by side where vectors run along a reduction. With fewer, its additions would wait for each other.
_SUMS_IN_FLIGHT = 4


class Run(NamedTuple):
    """Neighbouring tiles that share their code."""

    first: Extent
    tiles: Extent
    vectors: int


class Tiling(NamedTuple):
    """Where nothing divides the line, its last tile moves back to overlap its neighbour."""

    line: Line
    lanes: int
    runs: list[Run]
    is_patterned: bool  # whether each run has one pattern of lanes, which its code may rely on
    row_axis: Line  # of one axis, or of none
    rows: int
    has_periodic_rows: bool  # whether each tile's rows are whole periods of the tables that they index
    outer: list[Axis]  # the other axes, from the slowest
    along: dict[str, tuple[Line, int]]  # for the reductions with vectors along their own axes: that line, and its lanes


class Tiler:
    def __init__(self, program: Program, storage: Storage, formula: Formula, knobs: Knobs) -> None:
        self._program, self._storage, self._formula, self._knobs = program, storage, formula, knobs
        self._reads, self._reductions = reads_in(formula.statements), reductions_in(formula.statements)
        self._most_lanes = self._lanes_for_dtypes()

    def tiling(self, axes: Sequence[Axis], pieces: Collection[str] = ()) -> Tiling:
        """`axes` go from the slowest to the fastest. Those named in `pieces` are a part of the formula's own."""
        line = self._line(axes, pieces)
        outer, lanes = [axis for axis in axes if axis.name not in line.names], self._lanes(line)
        knows_positions, registers = line.names.isdisjoint(pieces), self._program.target.isa.registers
        choices = {r.totals[0].name: self._along(r, line, knows_positions) for r in self._reductions}
        along = {name: choice for name, choice in choices.items() if choice}
        row_axis = axis_with_shared_loads(self._formula, outer, line)
        vectors, rows = self._knobs["vectors"], self._knobs["rows"] if row_axis else 1
        period = period_along(outer[-1], self._reads) if outer and not (self._reductions or pieces) else None
        if period:
            vectors, rows = min(vectors, registers // 16), min(2 * self._knobs["rows"], 8, outer[-1].extent)
        if along:
            lanes, vectors, rows = min(lanes, _SUMS_IN_FLIGHT), 1, min(rows, registers // _SUMS_IN_FLIGHT - 2, 4)
            wider = max(_SUMS_IN_FLIGHT // (lanes * rows), 1)
            along = {name: (own, self._lanes(own, wider)) for name, own in along.items()}
        accesses = [self._access(read, line, knows_positions) for read in self._reads]
        runs = None if along else _patterned_runs(line, lanes, vectors, accesses)
        is_patterned, runs = bool(runs), runs or self._plain_runs(line, lanes, vectors)
        widest = max(run.vectors for run in runs)
        # Each row has its sums. A vector of each column and two temporaries take the other registers.
        rows = max(min(rows, (registers - widest - 2) // widest), 1)
        rows = max(rows // period, 1) * period if period else rows
        row_axis = row_axis or (outer[-1] if outer else None)
        outer = [axis for axis in outer if axis is not row_axis]
        row_line = Line((row_axis,) if row_axis else ())
        return Tiling(line, lanes, runs, is_patterned, row_line, rows, bool(period), outer, along)

    def _lanes_for_dtypes(self) -> int:
        """Those of the widest arithmetic. Integers narrow best from several vectors at once."""
        sizes = {self._storage[tensor].view.itemsize for tensor in self._formula.tensors}
        stored = sizes | {self._storage[read.tensor].view.itemsize for read in self._reads}
        values = [s.expression for s in walk(self._formula.statements) if isinstance(s, Assignment)]
        casts = [*(total for reduction in self._reductions for total in reduction.totals), *self._formula.results]
        for value in (*values, *self._formula.results):
            tvm_ffi.structural_walk(value, (tirx.Cast, casts.append))
        widest = min(max(stored | {bits_of(value) // 8 for value in casts}), 4)
        is_narrowed = widest == 4 and min(stored) == 1 and not self._reductions
        return self._program.target.isa.vector_bytes // widest * (2 if is_narrowed else 1)

    def _lanes(self, line: Line, registers: int = 1) -> int:
        return power_of_two_below(self._program.tiles(line.length, self._most_lanes * registers).size)

    def _access(self, read: Read, line: Line, knows_positions: bool = False) -> Access:
        return access_of(self._formula, read, self._storage[read.tensor].view, line, knows_positions)

    def _line(self, axes: Sequence[Axis], pieces: Collection[str]) -> Line:
        """The fastest axis, with those before it for as long as that costs nothing or fills the vectors."""
        line, formula = Line(tuple(axes[-1:])), self._formula
        stores = [Read(None, tensor, tuple(formula.indices), ()) for tensor in formula.tensors]
        for axis in reversed(axes[:-1]):
            longer = Line((axis, *line.axes))
            if not isinstance(longer.length, int) or not longer.names.isdisjoint(pieces):
                break
            if any(self._access(store, longer).step is None for store in stores):
                break
            if not (self._is_free(self._reads, longer) or self._fills_vectors(line, longer)):
                break
            line = longer
        return line

    def _is_free(self, reads: Sequence[Read], longer: Line) -> bool:
        """Whether every read has a constant step along the line, and no value needs the coordinates."""
        values = (s.expression for s in walk(self._formula.statements) if isinstance(s, Assignment))
        terms = (term for reduction in self._reductions for terms in reduction.terms for term in terms)
        if variables_in(*values, *terms, *self._formula.results) & longer.names:
            return False
        return all(self._access(read, longer).is_affine for read in reads)

    def _fills_vectors(self, line: Line, longer: Line) -> bool:
        if line.length >= 2 * self._most_lanes or line.length == self._most_lanes:
            return False
        if line.length > self._most_lanes and period_along(longer.axes[0], self._reads):
            return False
        accesses = [self._access(read, longer, knows_positions=True) for read in self._reads]
        if any(access.is_gathered for access in accesses):
            return False
        is_affine = all(access.is_affine for access in accesses)
        return is_affine or bool(_patterned_runs(longer, self._lanes(longer), self._knobs["vectors"], accesses))

    def _along(self, reduction: Reduction, line: Line, knows_positions: bool) -> Any:
        """The line of the reduction's own axes, if vectors along it take fewer instructions than along `line`."""
        reads, axes = reads_in(reduction.body), reduction.axes
        if reduction.is_ordered or not all(isinstance(axis.extent, int) for axis in axes):
            return None
        terms = math.prod(axis.extent for axis in axes)

        def cost(candidate: Line) -> float:
            length = candidate.length if isinstance(candidate.length, int) else self._most_lanes
            lanes = power_of_two_below(min(length, self._most_lanes))
            accesses = [self._access(read, candidate, knows_positions and candidate is line) for read in reads]
            loads = sum(
                2 * lanes if x.is_gathered else 1 if x.step in (0, 1) else 1 + abs(x.step or 1) for x in accesses
            )
            adding_lanes = 0 if candidate is line else 2 * lanes.bit_length()
            return (1 + loads) * ceil_div(length, lanes) / length * terms + adding_lanes

        candidates = [line]
        for last in axes:
            own = Line((last,))
            for axis in [*axes] * len(axes):
                if axis.name not in own.names and self._is_free(reads, Line((axis, *own.axes))):
                    own = Line((axis, *own.axes))
            candidates.append(own)
        best = min(candidates, key=cost)
        return None if best is line else best

    def _plain_runs(self, line: Line, lanes: int, vectors: int) -> list[Run]:
        if not isinstance(line.length, int):
            return [Run(0, (line.length - 1) // lanes, 1), Run(line.length - lanes, 1, 1)]
        return _cover(line.length, lanes, vectors)


def _cover(length: int, lanes: int, vectors: int) -> list[Run]:
    vectors = min(vectors, length // lanes)
    tiles, rest = divmod(length, vectors * lanes)
    last = ceil_div(rest, lanes)
    return [Run(0, tiles, vectors), *([Run(length - last * lanes, 1, last)] if rest else [])]


def _patterned_runs(line: Line, lanes: int, vectors: int, accesses: Sequence[Access]) -> list[Run] | None:
    """Runs of tiles in which every read has one pattern of lanes, if there are such reads and few enough runs.

    A pattern may repeat only every few vectors, as with three channels, so other counts than `vectors` are tried.
    """
    patterned = [access for access in accesses if access.is_patterned and not access.is_gathered]
    if not patterned:
        return None
    choices = []
    for count in dict.fromkeys((vectors, 3, 5, 6, 7, 9, 1)):
        runs = []
        for first, tiles, width in _cover(line.length, lanes, count):
            positions = first + np.arange(tiles * width * lanes).reshape(tiles, width, lanes)
            patterns = np.concatenate([window_of(access, positions)[1] for access in patterned], axis=1)
            if patterns.max() >= (MOST_SHUFFLED_STEP + 1) * lanes:
                return None
            changes = np.flatnonzero((patterns[1:] != patterns[:-1]).any((1, 2))) + 1
            ends = itertools.pairwise([0, *changes[:_MOST_CODE].tolist(), tiles])
            runs += [Run(first + begin * width * lanes, end - begin, width) for begin, end in ends]
        choices.append((sum(run.vectors for run in runs), runs))
        if choices[-1][0] <= _USUAL_CODE:
            break
    code, runs = min(choices, key=lambda choice: choice[0])
    return runs if code <= _MOST_CODE else None
