"""Turns a TE graph into formulas, inlining each producer unless that would repeat much work."""

import itertools
import math
from collections import ChainMap, Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tvm
import tvm_ffi
from tvm import ir, te, tirx

from tvmops.definition.graphs import producers_first
from tvmops.definition.maths import INTRINSICS
from tvmops.definition.primitives import (
    PREFIX,
    Expr,
    TeTensor,
    call_name,
    constant,
    dtype_of,
    extents_of,
    select,
    table_of,
)
from tvmops.errors import InputError
from tvmops.ops.geometry import Extent
from tvmops.ops.views import MAX_ELEMENTS
from tvmops.schedules.generic.formula import (
    Assignment,
    Axis,
    Formula,
    Read,
    Reduction,
    Statement,
    reads_in,
    variables_in,
)
from tvmops.schedules.generic.periods import periodic
from tvmops.schedules.generic.scalars import INSTRUCTIONS, rebuilt, widened, working_dtype
from tvmops.schedules.tile.program import Stored, stored_dtype

# A producer this far down a chain is stored, which bounds the recursion.
_MOST_DEPTH = 32
# A reduction axis is unrolled up to this extent if that makes its guards depend on the position in a vector alone.
_MOST_UNROLLED = 7
# What a call of a maths function costs, counted in loads.
_CALL_WEIGHT = 8


def formulas_of(outputs: Sequence[Stored], tensors: Sequence[TeTensor], shape: Sequence[Expr]) -> "Inlined":
    """`tensors` are the definition's outputs, which nothing else in it reads. `shape` has its size variables."""
    fastest = {y.op: stored.view.order[-1:] for y, stored in zip(tensors, outputs, strict=True) if not shape}
    operations, stored = producers_first(tensors), {tensor.op for tensor in tensors}
    while True:
        inlined, uses = Inlined([], {}), Counter[Any]()
        for op in reversed(operations):
            if op in stored:
                inlined.formulas.insert(
                    0, _Inliner(stored, uses, inlined.tables, shape).formula(op, fastest.get(op, ()))
                )
        # One that came to be stored after it had been inlined is better read everywhere.
        if stored.isdisjoint(uses):
            return inlined


class Inlined(NamedTuple):
    formulas: list[Formula]  # producers first
    tables: dict[TeTensor, np.ndarray]  # the placeholders that stand for tables of constants


class _Scope(NamedTuple):
    """Where an expression stands."""

    statements: list[Statement]
    known: ChainMap[Any, Any]  # the values that statements in reach have computed, by what they stand for
    variables: dict[Expr, Expr]  # of the TE expression that is being visited
    guards: tuple[Expr, ...] = ()
    loops: tuple[Axis, ...] = ()  # of the enclosing reduction
    depth: int = 0
    is_index: bool = False  # whether it picks an element, and so should stay a function of the axes


class _Inliner:
    """Builds one formula. It adds to `stored` the producers that it does not inline."""

    def __init__(
        self, stored: set[Any], uses: Counter[Any], tables: dict[TeTensor, np.ndarray], shape: Sequence[Expr]
    ) -> None:
        self._stored, self._uses, self._tables = stored, uses, tables
        self._analyzer, self._depends, self._data = tvm.sym.Analyzer(), dict[str, frozenset[str]](), set[str]()
        self._axes: dict[int, Axis] = {}
        self._lane_axes: set[str] = set()
        for size in shape:
            self._analyzer.bind(size, ir.Range(1, MAX_ELEMENTS))

    def formula(self, op: Any, fastest: Sequence[int]) -> Formula:
        tensors = [op.output(number) for number in range(len(op.body))]
        shape = extents_of(tensors[0])
        self._axes = {place: self._axis(n) for place, n in enumerate(shape) if not isinstance(n, int) or n > 1}
        self._lane_axes = {self._axes[place].name for place in fastest or list(self._axes)[-1:] if place in self._axes}
        index = [self._axes[place].var if place in self._axes else tirx.const(0) for place in range(len(shape))]
        scope = _Scope([], ChainMap(), {})
        results = self._body(op, index, scope)
        return Formula(tensors, index, self._axes, scope.statements, results, self._depends)

    def _axis(self, extent: Extent) -> Axis:
        extent = extent if isinstance(extent, int) else extent.astype("int32")
        axis = Axis(tirx.Var(f"axis{len(self._depends)}", "int32"), extent)
        self._depends[axis.name] = frozenset([axis.name])
        self._analyzer.bind(axis.var, ir.Range(0, extent))
        return axis

    def _variable(self, dtype: str, *sources: Expr, without: Collection[str] = ()) -> Expr:
        variable = tirx.Var(f"value{len(self._depends)}", dtype)
        self._depends[variable.name] = self._axes_of(*sources).difference(without)
        self._data.add(variable.name)
        return variable

    def _axes_of(self, *expressions: Expr) -> frozenset[str]:
        return frozenset().union(*(self._depends.get(name, ()) for name in variables_in(*expressions)))

    def _has_data(self, expression: Expr) -> bool:
        return not self._data.isdisjoint(variables_in(expression))

    def _bound(self, value: Expr, scope: _Scope) -> Expr:
        """A variable for `value`. An index that follows from the axes stays an expression, to be analyzed."""
        is_index = "int" in dtype_of(value) and not self._has_data(value) and scope.is_index
        if is_index or isinstance(value, ir.Var | tirx.IntImm | tirx.FloatImm) or dtype_of(value) == "bool":
            return value
        scope.statements.append(Assignment(self._variable(dtype_of(value), value), value))
        return scope.statements[-1][0]

    def _body(self, op: Any, index: Sequence[Expr], scope: _Scope) -> list[Expr]:
        variables = {axis.var: i.astype(dtype_of(axis.var)) for axis, i in zip(op.axis, index, strict=True)}
        scope = scope._replace(variables=variables, depth=scope.depth + 1)
        if op.reduce_axis:
            return self._reduction(op.body[0], scope)
        return [self._visit(body, scope) for body in op.body]

    def _visit(self, node: Expr, scope: _Scope) -> Expr:
        name = call_name(node)
        if isinstance(node, ir.Var):
            return scope.variables.get(node, node)
        if isinstance(node, tirx.Let):
            value = self._visit(node.value, scope)
            value = self._bound(value, scope._replace(is_index=True))
            return self._visit(node.body, scope._replace(variables={**scope.variables, node.var: value}))
        if name == "tensor_load":
            tensor, *index = node.args
            return self._element(tensor, [self._visit(i, scope._replace(is_index=True)) for i in index], scope)
        if name == PREFIX + "entry" and not (scope.is_index and "int" in dtype_of(node)):
            values, position = table_of(node), node.args[0]
            if (form := periodic(values.view(f"int{8 * values.itemsize}"))) and form.step == 0:
                # One period is enough, and the rows of a tile then read constants.
                values, position = values[: len(form.pattern)], position % len(form.pattern)
            self._tables[table := te.placeholder(values.shape, values.dtype.name, "table")] = values
            return self._element(table, [self._visit(position, scope._replace(is_index=True))], scope)
        if name == "if_then_else":
            condition = self._visit(node.args[0], scope._replace(is_index=True))
            sides = (
                self._visit(side, scope._replace(guards=(*scope.guards, *_conjuncts(condition, holds))))
                for side, holds in zip(list(node.args)[1:], (True, False), strict=True)
            )
            return select(condition, *sides)
        if name in INTRINSICS and name not in INSTRUCTIONS:
            # The second visit turns the function's own Lets into statements.
            expanded = rebuilt(node, lambda operand: self._bound(self._visit(operand, scope), scope), self._analyzer)
            return self._visit(expanded, scope)
        return rebuilt(node, lambda operand: self._visit(operand, scope), self._analyzer)

    def _element(self, tensor: TeTensor, index: Sequence[Expr], scope: _Scope) -> Expr:
        op, shape = tensor.op, extents_of(tensor)
        # An index that the data decide is kept inside the tensor, whatever they are.
        index = [
            self._bound(te.max(te.min(i, n - 1), 0).astype("int32"), scope) if self._has_data(i) else i
            for i, n in zip(index, shape, strict=True)
        ]
        if scope.guards and all(self._is_inside(i, n) for i, n in zip(index, shape, strict=True)):
            scope = scope._replace(guards=())
        place = (op, *map(_Key, (*index, *scope.guards)))
        if place not in scope.known and isinstance(op, te.ComputeOp) and op not in self._stored:
            if self._is_worth_inlining(tensor, index, scope):
                self._uses[op] += 1
                scope.known[place] = [self._bound(value, scope) for value in self._body(op, index, scope)]
            else:
                self._stored.add(op)
        if place in scope.known:
            return scope.known[place][tensor.value_index]
        if (tensor.value_index, place) not in scope.known:
            dtype = str(tensor.dtype) if isinstance(op, te.PlaceholderOp) else working_dtype(tensor.dtype)
            variable = self._variable(stored_dtype(dtype), *index, *scope.guards)
            scope.statements.append(Read(variable, tensor, tuple(index), scope.guards))
            scope.known[tensor.value_index, place] = (
                tirx.NE(variable, constant(0, variable)) if dtype == "bool" else widened(variable)
            )
        return scope.known[tensor.value_index, place]

    def _is_inside(self, index: Expr, extent: Extent) -> bool:
        if self._has_data(index):
            return True
        bound = self._analyzer.const_int_bound(index)
        if isinstance(extent, int):
            return bound.min_value >= 0 and bound.max_value < extent
        return bound.min_value >= 0 and self._analyzer.can_prove(index < extent)

    def _is_worth_inlining(self, tensor: TeTensor, index: Sequence[Expr], scope: _Scope) -> bool:
        op, used = tensor.op, self._axes_of(*index)
        extents = [*extents_of(tensor), *(axis.extent for axis in (*self._axes.values(), *scope.loops))]
        if all(isinstance(extent, int) for extent in extents):
            repeats = math.prod(extents[tensor.ndim :]) / math.prod(extents[: tensor.ndim])
        else:
            repeats = 1 if all(axis.name in used for axis in self._axes.values()) else math.inf
        if op.reduce_axis:
            return repeats <= 1 and not (self._uses[op] or scope.loops or scope.guards)
        calls: list[str] = []
        tvm_ffi.structural_walk(op.body[0], (ir.Call, lambda call: _note_call(call, calls)), order="pre")
        weight = calls.count("tensor_load") + _CALL_WEIGHT * sum(name in INTRINSICS for name in calls)
        is_repeated = self._uses[op] >= 3 or (repeats > 4 and any(axis.name in used for axis in scope.loops))
        return scope.depth < _MOST_DEPTH and not (is_repeated and weight >= 3)

    def _reduction(self, node: tirx.Reduce, scope: _Scope) -> list[Expr]:
        if node.init:
            raise InputError("a reduction cannot have `init`, which TVM ignores; add it to the result")
        starts = tuple(self._visit(start, scope) for start in node.combiner.identity_element)

        def combine(totals: Sequence[Expr], terms: Sequence[Expr]) -> list[Expr]:
            variables = dict(zip([*node.combiner.lhs, *node.combiner.rhs], [*totals, *terms], strict=True))
            return [_closed(result, variables, self._analyzer) for result in node.combiner.result]

        calls: list[str] = []
        tvm_ffi.structural_walk(node.combiner.result, (ir.Call, lambda call: _note_call(call, calls)))
        is_ordered = PREFIX + "saturating_add" in calls or any(map(self._has_data, starts))
        uses = self._uses.copy()
        axes, body, terms = self._terms(node, starts, scope, {})
        # A stencil's padding is then a fixed pattern of lanes for each tap.
        mixed = [self._axes_of(guard) for read in reads_in(body) for guard in read.guards]
        taps = {
            place: range(axis.extent)
            for place, axis in enumerate(axes)
            if isinstance(axis.extent, int) and any(axis.name in used and used & self._lane_axes for used in mixed)
        }
        if taps and not is_ordered and math.prod(map(len, taps.values())) <= _MOST_UNROLLED:
            self._uses.subtract(self._uses - uses)
            axes, body, terms = self._terms(node, starts, scope, taps)
        sources, own = [*starts, *itertools.chain(*terms)], [axis.name for axis in axes]
        totals = tuple(self._variable(dtype_of(start), *sources, without=own) for start in starts)
        loops = tuple(axis for axis in axes if not isinstance(axis.extent, int) or axis.extent > 1)
        scope.statements.append(Reduction(totals, starts, loops, body, terms, combine, is_ordered))
        return list(totals)

    def _terms(
        self, node: tirx.Reduce, starts: Sequence[Expr], scope: _Scope, unrolled: Mapping[int, range]
    ) -> tuple[list[Axis], list[Statement], list[tuple[Expr, ...]]]:
        """The axes, of which those in `unrolled` have no extent left, the body, and its terms."""
        as_index, axes, ends = scope._replace(is_index=True), [], []
        for place, axis in enumerate(node.axis):
            end = self._visit(axis.dom.extent, as_index)
            # An extent that varies, as in a running sum, becomes its greatest value and a condition.
            varies = bool(self._axes_of(end)) or self._has_data(end)
            extent = self._analyzer.const_int_bound(end).max_value if varies or isinstance(end, tirx.IntImm) else end
            if varies and extent >= MAX_ELEMENTS:
                raise InputError(f"the extent of the reduction axis {axis.var.name!r} has no known bound")
            axes.append(self._axis(1 if place in unrolled else extent))
            ends.append(end if varies else None)
        inner = scope._replace(statements=[], known=scope.known.new_child(), loops=tuple(axes))
        terms = []
        for taps in itertools.product(*unrolled.values()):
            variables, conditions = dict(scope.variables), []
            for place, (axis, own, end) in enumerate(zip(node.axis, axes, ends, strict=True)):
                is_single = isinstance(own.extent, int) and own.extent == 1
                step = tirx.const(dict(zip(unrolled, taps, strict=True)).get(place, 0)) if is_single else own.var
                variables[axis.var] = (self._visit(axis.dom.min, as_index) + step).astype(dtype_of(axis.var))
                conditions += [] if end is None else [step < end]
            if not (isinstance(node.condition, tirx.IntImm) and node.condition.value):
                conditions.append(self._visit(node.condition, inner._replace(variables=variables, is_index=True)))
            here = inner._replace(variables=variables, guards=(*scope.guards, *conditions))
            values = [self._visit(source, here) for source in node.source]
            if conditions:
                values = [select(tirx.all(*conditions), *pair) for pair in zip(values, starts, strict=True)]
            # A product stays beside its sum, to be fused with it. Another combiner may use a term several times.
            is_sum = all(isinstance(result, tirx.Add) for result in node.combiner.result)
            terms.append(tuple(value if is_sum else self._bound(value, here) for value in values))
        return axes, inner.statements, terms


def _note_call(call: Expr, names: list[str]) -> Any:
    names.append(call_name(call))
    return tvm_ffi.WalkResult.SKIP if names[-1] == "tensor_load" else None


def _closed(node: Expr, variables: Mapping[Expr, Expr], analyzer: tvm.sym.Analyzer) -> Expr:
    """An expression that reads no tensor, rebuilt."""
    if isinstance(node, ir.Var):
        return variables[node]
    if call_name(node) == "if_then_else":
        return select(*(_closed(argument, variables, analyzer) for argument in node.args))
    return rebuilt(node, lambda operand: _closed(operand, variables, analyzer), analyzer)


def _conjuncts(condition: Expr, holds: bool) -> list[Expr]:
    """Conditions that all hold where `condition` does, or where it does not."""
    if isinstance(condition, tirx.Not):
        return _conjuncts(condition.a, not holds)
    if isinstance(condition, tirx.And if holds else tirx.Or):
        return [*_conjuncts(condition.a, holds), *_conjuncts(condition.b, holds)]
    return [condition if holds else tirx.Not(condition)]


class _Key:
    """Makes equal expressions one key of a dict."""

    def __init__(self, expression: Expr) -> None:
        self._expression, self._hash = expression, tvm_ffi.structural_hash(expression)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Key) and tvm_ffi.structural_equal(self._expression, other._expression)
