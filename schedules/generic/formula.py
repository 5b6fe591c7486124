"""The form in which the generic schedules see a definition.

A formula computes one stored tensor from other stored ones, element by element. It is a flat list of statements, each
of which sets one variable, so every value is computed once and no expression grows with the length of a chain.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import tvm_ffi
from tvm import ir, tirx

from tvmops.definition.primitives import Expr, TeTensor
from tvmops.ops.geometry import Extent


class Axis(NamedTuple):
    var: Expr
    extent: Extent

    @property
    def name(self) -> str:
        return self.var.name


class Read(NamedTuple):
    """An element of a stored tensor. Where one of the `guards` fails, it may not exist, and its value is not used."""

    var: Expr
    tensor: TeTensor
    indices: tuple[Expr, ...]
    guards: tuple[Expr, ...]


class Assignment(NamedTuple):
    var: Expr
    expression: Expr


class Reduction(NamedTuple):
    """`totals` begin as `starts`. At each point of the axes, `body` runs and each of `terms` is combined into them."""

    totals: tuple[Expr, ...]
    starts: tuple[Expr, ...]
    axes: tuple[Axis, ...]
    body: list["Statement"]
    terms: list[tuple[Expr, ...]]
    combine: Callable[[Sequence[Expr], Sequence[Expr]], list[Expr]]
    is_ordered: bool  # whether another order of the terms would change more than the rounding


Statement = Read | Assignment | Reduction


class Formula(NamedTuple):
    """`results` are the elements of `tensors` at `indices`: 0 on axes of 1, and the variables of `axes` elsewhere."""

    tensors: list[TeTensor]
    indices: list[Expr]
    axes: dict[int, Axis]  # by their place in the tensors
    statements: list[Statement]
    results: list[Expr]
    depends: Mapping[str, frozenset[str]]  # the axes that each variable's value changes along

    def axes_of(self, *expressions: Expr) -> frozenset[str]:
        return frozenset().union(*(self.depends.get(name, ()) for name in variables_in(*expressions)))


def variables_in(*expressions: Expr) -> set[str]:
    names: set[str] = set()
    for expression in expressions:
        if not isinstance(expression, int):
            tvm_ffi.structural_walk(expression, (ir.Var, lambda variable: names.add(variable.name)))
    return names


def walk(statements: Sequence[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        if isinstance(statement, Reduction):
            yield from walk(statement.body)


def reads_in(statements: Sequence[Statement]) -> list[Read]:
    return [statement for statement in walk(statements) if isinstance(statement, Read)]


def reductions_in(statements: Sequence[Statement]) -> list[Reduction]:
    return [statement for statement in statements if isinstance(statement, Reduction)]


def substituted(expression: Expr, value_of: Callable[[Expr], Extent | None]) -> Expr:
    """With `value_of(variable)` for each variable, unless that is None."""

    def replace(variable: Expr) -> Expr:
        value = value_of(variable)
        return variable if value is None else tirx.convert(value)

    return tvm_ffi.structural_map(tirx.convert(expression), (ir.Var, replace))
