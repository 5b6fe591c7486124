"""Evaluates TE expressions that read no tensor, on NumPy arrays, while compiling."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from tvm import ir, tirx

from tvmops.definition.primitives import PREFIX, Expr, call_name, dtype_of, lanes_in, table_of


class NotEvaluable(Exception):
    """The expression has a part that only the compiled code can compute."""


def _truncated(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a - np.fmod(a, b)) // b


_BINARY: dict[type, Callable[[Any, Any], Any]] = {
    tirx.Add: operator.add,
    tirx.Sub: operator.sub,
    tirx.Mul: operator.mul,
    tirx.Div: _truncated,
    tirx.Mod: np.fmod,
    tirx.FloorDiv: operator.floordiv,
    tirx.FloorMod: operator.mod,
    tirx.Min: np.minimum,
    tirx.Max: np.maximum,
    tirx.LShift: operator.lshift,
    tirx.RShift: operator.rshift,
    tirx.BitwiseAnd: operator.and_,
    tirx.BitwiseOr: operator.or_,
    tirx.BitwiseXor: operator.xor,
    tirx.And: np.logical_and,
    tirx.Or: np.logical_or,
    tirx.EQ: operator.eq,
    tirx.NE: operator.ne,
    tirx.LT: operator.lt,
    tirx.LE: operator.le,
    tirx.GT: operator.gt,
    tirx.GE: operator.ge,
}


def evaluate(node: Expr, variables: Mapping[str, Any]) -> Any:
    """`variables` go by their names. A vector gives an array of its lanes.

    Float arithmetic is refused, since compiled code may fuse a product and a sum and so round otherwise.
    """

    def of(part: Expr) -> Any:
        return evaluate(part, variables)

    name, dtype = call_name(node), dtype_of(node).partition("x")[0]
    if isinstance(node, tirx.IntImm | tirx.FloatImm):
        return np.array(node.value).astype(dtype)
    if isinstance(node, ir.Var) and node.name in variables:
        return variables[node.name]
    if type(node) in _BINARY and not dtype.startswith("float"):
        with np.errstate(all="ignore"):
            return _BINARY[type(node)](of(node.a), of(node.b))
    if isinstance(node, tirx.Not):
        return np.logical_not(of(node.a))
    if isinstance(node, tirx.Cast):
        with np.errstate(all="ignore"):
            return np.asarray(of(node.value)).astype(dtype)
    if isinstance(node, tirx.Select):
        return np.where(of(node.condition), of(node.true_value), of(node.false_value))
    if isinstance(node, tirx.Broadcast):
        return np.full(lanes_in(node), of(node.value))
    if isinstance(node, tirx.Ramp):
        return of(node.base) + of(node.stride) * np.arange(lanes_in(node))
    if name in ("if_then_else", PREFIX + "select"):
        return np.where(*map(of, node.args))
    if name == "reinterpret":
        return np.asarray(of(node.args[0]), dtype_of(node.args[0])).view(dtype)
    if name == PREFIX + "entry":
        return table_of(node).take(of(node.args[0]), mode="clip")
    raise NotEvaluable(node)
