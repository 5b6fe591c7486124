"""How a read's address changes from lane to lane of a vector.

Vectors run along a line: one axis, or neighbouring ones counted as one. A position numbers the line's elements.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from tvm import ir, tirx

from tvmops.definition.evaluation import NotEvaluable, evaluate
from tvmops.definition.primitives import Expr, dtype_of
from tvmops.ops import View
from tvmops.ops.geometry import Extent, unravel
from tvmops.schedules.generic.formula import Axis, Formula, Read, reads_in, reductions_in

# Lanes that lie further apart on average are loaded one by one, where nearer ones are shuffled out of whole vectors.
MOST_SHUFFLED_STEP = 4
# Longer lines are not tabulated, so on those only a constant step is recognized.
_MOST_TABULATED = 1 << 18


class Line(NamedTuple):
    axes: tuple[Axis, ...]

    @property
    def names(self) -> frozenset[str]:
        return frozenset(axis.name for axis in self.axes)

    @property
    def length(self) -> Extent:
        return math.prod(axis.extent for axis in self.axes)

    def coordinates(self, position: Any) -> dict[str, Any]:
        digits = unravel(position, *(axis.extent for axis in self.axes))
        return {axis.name: digit for axis, digit in zip(self.axes, digits, strict=False)}

    def tabulated(self, expression: Expr) -> np.ndarray | None:
        """Its value at each position, if it depends on nothing else."""
        if not isinstance(self.length, int) or self.length > _MOST_TABULATED:
            return None
        try:
            return np.broadcast_to(evaluate(expression, self.coordinates(np.arange(self.length))), self.length)
        except NotEvaluable:
            return None


class Access(NamedTuple):
    """The address is `base + step × position`, or else `base + offsets[position]`, if either is known."""

    base: Extent
    step: int | None
    offsets: np.ndarray | None
    guards: tuple[Expr, ...]  # those that all lanes share
    has_lane_guards: bool
    mask: np.ndarray | None  # where the lanes' own guards hold, if that is known

    @property
    def is_affine(self) -> bool:
        return self.step is not None and not self.has_lane_guards

    @property
    def is_patterned(self) -> bool:
        """Whether the lanes that exist, and their distances, are known for each position."""
        return self.offsets is not None and self.mask is not None and not self.is_affine

    @property
    def is_gathered(self) -> bool:
        return abs(self.step or 0) > MOST_SHUFFLED_STEP or not (self.is_affine or self.is_patterned)


def access_of(formula: Formula, read: Read, view: View, line: Line, knows_positions: bool = True) -> Access:
    """Without `knows_positions`, the line is a piece of its axis that starts at a place unknown until run time."""
    base: Extent = view.offset
    varying: list[tuple[Expr, Extent]] = []
    for index, stride in zip(read.indices, view.strides, strict=True):
        for term, factor in _terms(index):
            if formula.axes_of(term) & line.names:
                varying.append((term, factor * stride))
            else:
                base += term.astype("int32") * (factor * stride)
    own = [guard for guard in read.guards if formula.axes_of(guard) & line.names]
    shared = tuple(guard for guard in read.guards if not formula.axes_of(guard) & line.names)
    step, offsets, mask = _step(varying, line), None, None
    if knows_positions and (own or step is None) and all(isinstance(factor, int) for _, factor in varying):
        terms, masks = ([line.tabulated(part) for part in parts] for parts in ([term for term, _ in varying], own))
        if (everywhere := line.tabulated(tirx.const(True))) is not None and all(
            x is not None for x in (*terms, *masks)
        ):
            scaled = (np.asarray(values, "int64") * factor for values, (_, factor) in zip(terms, varying, strict=True))
            offsets, mask = sum(scaled, np.zeros(line.length, "int64")), np.all(np.array([everywhere, *masks]), axis=0)
    return Access(base, step, offsets, shared, bool(own), mask)


def _terms(index: Expr, factor: int = 1) -> Iterator[tuple[Expr, int]]:
    """`index` as a sum of terms, each times a constant."""
    if isinstance(index, tirx.Add | tirx.Sub):
        yield from _terms(index.a, factor)
        yield from _terms(index.b, factor if isinstance(index, tirx.Add) else -factor)
    elif isinstance(index, tirx.Mul) and isinstance(index.b, tirx.IntImm):
        yield from _terms(index.a, factor * index.b.value)
    elif isinstance(index, tirx.Mul) and isinstance(index.a, tirx.IntImm):
        yield from _terms(index.b, factor * index.a.value)
    elif isinstance(index, tirx.Cast) and {dtype_of(index), dtype_of(index.value)} == {"int32", "int64"}:
        yield from _terms(index.value, factor)
    else:
        yield index, factor


def _step(terms: Sequence[tuple[Expr, Extent]], line: Line) -> int | None:
    factors = dict.fromkeys(line.names, 0)
    for term, factor in terms:
        if not (isinstance(term, ir.Var) and term.name in factors and isinstance(factor, int)):
            return None
        factors[term.name] += factor
    step = factors[line.axes[-1].name] if line.axes else 0
    pairs = itertools.pairwise(line.axes)
    return step if all(factors[outer.name] == factors[inner.name] * inner.extent for outer, inner in pairs) else None


def window_of(access: Access, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For vectors of positions along the last axis: the least offset of each, and its lanes' distances from that.

    A lane that does not exist has the distance -1.
    """
    assert access.offsets is not None and access.mask is not None
    offsets, exists = access.offsets[positions], access.mask[positions]
    least = offsets.min(-1, where=exists, initial=offsets.max())
    return least, np.where(exists, offsets - least[..., None], -1)


def widened_window(access: Access, starts: np.ndarray, length: int) -> tuple[int, int]:
    """A length that one load takes, and how far the windows move back, if they then stay among the line's elements."""
    assert access.offsets is not None
    if length > 0:
        existing, whole = access.offsets[access.mask], 1 << (length - 1).bit_length()
        shift = max(int(starts.max() + whole - 1 - existing.max()), 0)
        if starts.min() - shift >= existing.min():
            return whole, shift
    return length, 0


def axis_with_shared_loads(formula: Formula, axes: Sequence[Axis], line: Line) -> Axis | None:
    """The last of `axes` along which a reduction would load the same vectors again."""
    loaded = [formula.depends[read.var.name] for read in reads_in(reductions_in(formula.statements))]
    sharing = (axis for axis in reversed(axes) if any(own & line.names and axis.name not in own for own in loaded))
    return next(sharing, None)
