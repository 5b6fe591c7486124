"""The elementwise functions. A row here is all that one needs, beside its rows in the frontends.

Each has its reference, in NumPy on float64, and its definition, on float32 TE expressions. A definition gets the module
`tvmops.definition.maths` as its first argument, so that this one imports no TVM. NaN passes through each.
"""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np


class Unary(NamedTuple):
    """A function of `x`, and of up to two parameters `a` and `b`."""

    reference: Callable[..., Any]
    definition: Callable[..., Any]
    parameters: Mapping[str, float] = {}  # with the values that make it the usual function of its name
    clamp: Callable[[float, float], tuple[float, float]] | None = None  # its (min, max), if it only clamps


class Dyadic(NamedTuple):
    """A function of two tensors."""

    reference: Callable[..., Any]
    definition: Callable[..., Any]
    takes_integers: bool = False  # whether `Binary` has a quantized form of it


class Plain(NamedTuple):
    """A function that cannot be an activation, or that is not of floats. Integers and booleans keep their dtype."""

    reference: Callable[..., Any]
    definition: Callable[..., Any]
    kinds: str  # NumPy's letters for the dtypes that it takes
    arity: int = 1
    gives_bool: bool = False


def _clamp(bounds: Callable[[float, float], tuple[float, float]], **parameters: float) -> Unary:
    return Unary(
        lambda x, a, b: np.clip(x, *bounds(a, b)), lambda m, x, a, b: m.clamped(x, *bounds(a, b)), parameters, bounds
    )


def _erfc(x: np.ndarray) -> np.ndarray:
    return np.fromiter(map(math.erfc, x.ravel().tolist()), "float64", x.size).reshape(x.shape)


# 1 + tanh(t) = 2 logistic(2t)
_GELU_SLOPE = 2 * math.sqrt(2 / math.pi)

UNARY = {
    "identity": _clamp(lambda a, b: (-math.inf, math.inf)),
    "relu": _clamp(lambda a, b: (0.0, math.inf)),
    "relu6": _clamp(lambda a, b: (0.0, 6.0)),
    "bounded_relu": _clamp(lambda a, b: (0.0, a), a=6.0),
    "lu_bounded_relu": _clamp(lambda a, b: (b, a), a=6.0, b=0.0),
    "linear": Unary(lambda x, a, b: a * x + b, lambda m, x, a, b: x * m.single(a) + m.single(b), {"a": 1.0, "b": 0.0}),
    "leaky_relu": Unary(
        lambda x, a, b: np.where(x > 0, x, a * x), lambda m, x, a, b: m.select(x > 0.0, x, x * m.single(a)), {"a": 0.01}
    ),
    "soft_relu": Unary(lambda x, a, b: np.logaddexp(x, 0), lambda m, x, a, b: m.soft_relu(x)),
    "elu": Unary(
        lambda x, a, b: np.where(x > 0, x, a * np.expm1(x)),
        lambda m, x, a, b: m.select(x > 0.0, x, m.single(a) * m.expm1_of_negative(m.clamped(x, -math.inf, 0))),
        {"a": 1.0},
    ),
    "logistic": Unary(lambda x, a, b: 1 / (1 + np.exp(-x)), lambda m, x, a, b: m.logistic(x)),
    "tanh": Unary(
        lambda x, a, b: a * np.tanh(b * x),
        lambda m, x, a, b: m.single(a) * m.tanh(x * m.single(b)),
        {"a": 1.0, "b": 1.0},
    ),
    "abs": Unary(lambda x, a, b: np.abs(x), lambda m, x, a, b: m.absolute(x)),
    "square": Unary(lambda x, a, b: x * x, lambda m, x, a, b: x * x),
    "sqrt": Unary(lambda x, a, b: np.sqrt(x), lambda m, x, a, b: m.sqrt(x)),
    "hard_swish": Unary(
        lambda x, a, b: x * np.clip(x + 3, 0, 6) / 6, lambda m, x, a, b: x * m.clamped(x * (1 / 6) + 0.5, 0, 1)
    ),
    "hard_sigmoid": Unary(
        lambda x, a, b: np.clip(a * x + b, 0, 1),
        lambda m, x, a, b: m.clamped(x * m.single(a) + m.single(b), 0, 1),
        {"a": 1 / 6, "b": 0.5},
    ),
    "swish": Unary(lambda x, a, b: x / (1 + np.exp(-a * x)), lambda m, x, a, b: m.gate(x, x, a), {"a": 1.0}),
    "gelu": Unary(lambda x, a, b: x * _erfc(-x / math.sqrt(2)) / 2, lambda m, x, a, b: m.gelu(x)),
    "gelu_tanh": Unary(
        lambda x, a, b: x / (1 + np.exp(-_GELU_SLOPE * (x + 0.044715 * x**3))),
        lambda m, x, a, b: m.gate(x, x * (x * x * 0.044715 + 1.0), _GELU_SLOPE),
    ),
}

DYADIC = {
    "add": Dyadic(np.add, lambda m, x, y: x + y, takes_integers=True),
    "subtract": Dyadic(np.subtract, lambda m, x, y: x - y, takes_integers=True),
    "multiply": Dyadic(np.multiply, lambda m, x, y: x * y, takes_integers=True),
    "divide": Dyadic(np.divide, lambda m, x, y: x / y),
    "maximum": Dyadic(np.maximum, lambda m, x, y: m.greater(x, y)),
    "minimum": Dyadic(np.minimum, lambda m, x, y: m.lesser(x, y)),
    "power": Dyadic(np.power, lambda m, x, y: m.power(x, y)),
    "prelu": Dyadic(
        lambda x, slope: np.where(x < 0, x * slope, x), lambda m, x, slope: m.select(x < 0.0, x * slope, x)
    ),
}


def _maths(name: str, reference: Callable[..., np.ndarray]) -> Plain:
    return Plain(reference, lambda m, x: m.INTRINSICS[name](x), "f")


def _same(function: Callable[..., Any], kinds: str, arity: int = 2) -> Plain:
    """Python's operator means the same for NumPy and for TVM."""
    return Plain(function, lambda m, *sides: function(*sides), kinds, arity)


def _nonzero(divisor: np.ndarray) -> np.ndarray:
    """An integer divisor of 0 counts as 1."""
    return divisor if divisor.dtype.kind == "f" else np.where(divisor == 0, divisor.dtype.type(1), divisor)


def _truncated(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return (x - np.fmod(x, _nonzero(y))) // _nonzero(y)


PLAIN = {
    **{name: _maths(name, getattr(np, name)) for name in ("exp", "log", "log1p", "floor", "ceil")},
    **{name: _maths(name, getattr(np, name)) for name in ("sin", "cos", "tan", "sinh", "cosh")},
    **{name: _maths(name, getattr(np, f"arc{name[1:]}")) for name in ("asin", "acos", "atan")},
    "round": _maths("round", np.rint),
    "rsqrt": _maths("rsqrt", lambda x: 1 / np.sqrt(x)),
    "erf": _maths("erf", lambda x: np.vectorize(math.erf, "d")(x)),
    "expm1": Plain(np.expm1, lambda m, x: m.expm1(x), "f"),
    "asinh": Plain(np.arcsinh, lambda m, x: m.asinh(x), "f"),
    "acosh": Plain(np.arccosh, lambda m, x: m.acosh(x), "f"),
    "atanh": Plain(np.arctanh, lambda m, x: m.atanh(x), "f"),
    "is_nan": Plain(np.isnan, lambda m, x: m.is_nan(x), "f", gives_bool=True),
    "negate": _same(operator.neg, "fi", 1),
    "abs": Plain(np.abs, lambda m, x: m.te.max(x, -x), "i"),
    "sign": Plain(np.sign, lambda m, x: m.sign(x), "fiu"),
    "add": _same(operator.add, "iu"),
    "subtract": _same(operator.sub, "iu"),
    "multiply": _same(operator.mul, "iu"),
    "divide": Plain(_truncated, lambda m, x, y: m.tirx.Div(x, y), "iu", 2),
    "floor_divide": Plain(lambda x, y: x // _nonzero(y), lambda m, x, y: m.tirx.FloorDiv(x, y), "iu", 2),
    "modulo": Plain(lambda x, y: x % _nonzero(y), lambda m, x, y: m.tirx.FloorMod(x, y), "iu", 2),
    "remainder": Plain(lambda x, y: np.fmod(x, _nonzero(y)), lambda m, x, y: m.tirx.Mod(x, y), "iu", 2),
    "maximum": Plain(np.maximum, lambda m, x, y: m.te.max(x, y), "iu", 2),
    "minimum": Plain(np.minimum, lambda m, x, y: m.te.min(x, y), "iu", 2),
    "bit_and": _same(operator.and_, "iu"),
    "bit_or": _same(operator.or_, "iu"),
    "bit_xor": _same(operator.xor, "iu"),
    "bit_not": _same(operator.invert, "iu", 1),
    "equal": Plain(np.equal, lambda m, x, y: m.equal(x, y), "fiub", 2, gives_bool=True),
    "not_equal": Plain(np.not_equal, lambda m, x, y: m.tirx.Not(m.equal(x, y)), "fiub", 2, gives_bool=True),
    "less": _same(operator.lt, "fiu")._replace(gives_bool=True),
    "less_equal": _same(operator.le, "fiu")._replace(gives_bool=True),
    "greater": _same(operator.gt, "fiu")._replace(gives_bool=True),
    "greater_equal": _same(operator.ge, "fiu")._replace(gives_bool=True),
    "and": Plain(np.logical_and, lambda m, x, y: m.tirx.And(x, y), "b", 2),
    "or": Plain(np.logical_or, lambda m, x, y: m.tirx.Or(x, y), "b", 2),
    "not": Plain(np.logical_not, lambda m, x: m.tirx.Not(x), "b"),
    # The condition comes last.
    "where": Plain(lambda x, y, holds: np.where(holds, x, y), lambda m, x, y, holds: m.select(holds, x, y), "fiub", 3),
}
