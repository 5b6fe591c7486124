"""The elementwise functions of floats. A row here is all that one needs, beside its rows in the frontends.

Each has its reference, in NumPy on float64, and its definition, on float32 TE expressions. A definition gets the module
`tvmops.definition.maths` as its first argument, so that this one imports no TVM. NaN passes through each.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np


class Unary(NamedTuple):
    """A function of `x`, and of up to two parameters `a` and `b`."""

    reference: Callable[..., np.ndarray]
    definition: Callable[..., Any]
    parameters: Mapping[str, float] = {}  # with the values that make it the usual function of its name
    clamp: Callable[[float, float], tuple[float, float]] | None = None  # its (min, max), if it only clamps


class Dyadic(NamedTuple):
    """A function of two tensors."""

    reference: Callable[..., np.ndarray]
    definition: Callable[..., Any]
    takes_integers: bool = False  # whether `Binary` has a quantized form of it


def _clamp(bounds: Callable[[float, float], tuple[float, float]], **parameters: float) -> Unary:
    return Unary(
        lambda x, a, b: np.clip(x, *bounds(a, b)), lambda m, x, a, b: m.clamped(x, *bounds(a, b)), parameters, bounds
    )


def _erfc(x: np.ndarray) -> np.ndarray:
    return np.fromiter(map(math.erfc, x.ravel().tolist()), "float64", x.size).reshape(x.shape)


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
    "swish": Unary(
        lambda x, a, b: x / (1 + np.exp(-a * x)), lambda m, x, a, b: x * m.logistic(x * m.single(a)), {"a": 1.0}
    ),
    "gelu": Unary(lambda x, a, b: x * _erfc(-x / math.sqrt(2)) / 2, lambda m, x, a, b: m.gelu(x)),
}

DYADIC = {
    "add": Dyadic(np.add, lambda m, x, y: x + y, takes_integers=True),
    "subtract": Dyadic(np.subtract, lambda m, x, y: x - y, takes_integers=True),
    "multiply": Dyadic(np.multiply, lambda m, x, y: x * y, takes_integers=True),
    "prelu": Dyadic(
        lambda x, slope: np.where(x < 0, x * slope, x), lambda m, x, slope: m.select(x < 0.0, x * slope, x)
    ),
}
