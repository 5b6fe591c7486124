"""Rebuilds the operations of any TE expression from those that every backend vectorizes and gets right.

float16 becomes a storage format: its arithmetic is done in float32. Calls of libm become `definition.maths`.
"""

import operator
from collections.abc import Callable

import numpy as np
import tvm
from tvm import ir, tirx

from tvmops.definition.maths import INTRINSICS, equal, floor, trunc
from tvmops.definition.primitives import PREFIX, Expr, call_name, cast, constant, dtype_of, select, with_named
from tvmops.errors import InputError

# The maths functions that every target has an instruction for.
INSTRUCTIONS = ("fabs", "sqrt")
# These fold constants, which keeps indices short.
_FOLDING = {tirx.Add: operator.add, tirx.Sub: operator.sub, tirx.Mul: operator.mul}
_DIVISIONS = (tirx.Div, tirx.Mod, tirx.FloorDiv, tirx.FloorMod)
_OTHER_BINARY = (
    *(tirx.Min, tirx.Max, tirx.LShift, tirx.RShift, tirx.BitwiseAnd, tirx.BitwiseOr, tirx.BitwiseXor),
    *(tirx.And, tirx.Or, tirx.LT, tirx.LE, tirx.GT, tirx.GE),
)


def working_dtype(dtype: object) -> str:
    return "float32" if str(dtype) == "float16" else str(dtype)


def widened(value: Expr) -> Expr:
    return tirx.Cast("float32", value) if dtype_of(value) == "float16" else value


def rebuilt(node: Expr, visit: Callable[[Expr], Expr], analyzer: tvm.sym.Analyzer) -> Expr:
    """`node`, with `visit` applied to its operands. `analyzer` knows the ranges of the axes."""
    kind, dtype = type(node), dtype_of(node)
    if kind in (tirx.IntImm, tirx.FloatImm):
        return tirx.const(float(np.float16(node.value)), "float32") if dtype == "float16" else node
    if kind in _FOLDING:
        return (kind if "float" in dtype else _FOLDING[kind])(visit(node.a), visit(node.b))
    if kind in _DIVISIONS:
        return _quotient(kind, visit(node.a), visit(node.b), analyzer)
    if kind in (tirx.EQ, tirx.NE):
        # NaN differs from everything, which TVM's own NE denies.
        is_equal = equal(visit(node.a), visit(node.b))
        return is_equal if kind is tirx.EQ else tirx.Not(is_equal)
    if kind in _OTHER_BINARY:
        return kind(visit(node.a), visit(node.b))
    if kind in (tirx.Not, tirx.BitwiseNot):
        return kind(visit(node.a))
    if kind is tirx.Select:
        return select(visit(node.condition), visit(node.true_value), visit(node.false_value))
    if kind is tirx.Cast:
        value = visit(node.value)
        return widened(tirx.Cast(dtype, value.astype("float32"))) if dtype == "float16" else value.astype(dtype)
    if kind is ir.Call:
        return _call(node, list(map(visit, node.args)))
    raise InputError(f"a definition cannot have a {kind.__name__}, as in {node}")


def _call(node: Expr, arguments: list[Expr]) -> Expr:
    name, dtypes = call_name(node), {dtype_of(node), *map(dtype_of, node.args)}
    if name == "likely":
        return arguments[0]
    if name.startswith(PREFIX):
        return tirx.call_intrin(working_dtype(dtype_of(node)), name, *arguments)
    if name == "reinterpret" and "float16" not in dtypes:
        return tirx.reinterpret(dtype_of(node), *arguments)
    if name in INTRINSICS and ("float64" not in dtypes or name in INSTRUCTIONS):
        return INTRINSICS[name](*arguments)
    known = f"Of float32 and float16 there are {', '.join(sorted(INTRINSICS))}"
    raise InputError(
        f"a definition cannot call {name} on {dtype_of(node.args[0]) if node.args else 'nothing'}. {known}"
    )


def _quotient(kind: type, a: Expr, b: Expr, analyzer: tvm.sym.Analyzer) -> Expr:
    """Backends take FloorDiv and FloorMod only of numbers that are not negative."""
    if "float" in dtype_of(a):
        if kind in (tirx.Mod, tirx.FloorMod):
            return with_named([a, b], lambda a, b: a - b * (trunc if kind is tirx.Mod else floor)(a / b))
        return tirx.Div(a, b) if kind is tirx.Div else floor(tirx.Div(a, b))
    is_remainder, zero = kind in (tirx.Mod, tirx.FloorMod), constant(0, a)
    if analyzer.const_int_bound(a).min_value >= 0 and analyzer.const_int_bound(b).min_value > 0:
        return a % b if is_remainder else a // b
    if not isinstance(b, tirx.IntImm):
        # Dividing by zero traps, also on the side of a choice that is not taken. So does the least integer by -1.
        if not dtype_of(a).startswith("uint"):
            is_negation = tirx.EQ(b, constant(-1, b))
            a, b = select(is_negation, zero - a, a), select(is_negation, zero, b)
        b = select(tirx.EQ(b, zero), constant(1, b), b)
    if kind in (tirx.Div, tirx.Mod) or dtype_of(a).startswith("uint"):
        return (tirx.Mod if is_remainder else tirx.Div)(a, b)
    rest = tirx.Mod(a, b)
    is_past = tirx.And(tirx.NE(rest, zero), (rest ^ b) < zero)
    return select(is_past, rest + b, rest) if is_remainder else tirx.Div(a, b) - cast(is_past, dtype_of(a))
