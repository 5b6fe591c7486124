"""Activations in float64. NaN passes through each."""

import math
from collections.abc import Callable

import numpy as np

from tvmops.ops import Activation


def _erfc(x: np.ndarray) -> np.ndarray:
    return np.fromiter(map(math.erfc, x.ravel().tolist()), "float64", x.size).reshape(x.shape)


_FUNCTIONS: dict[str, Callable[[np.ndarray, float, float], np.ndarray]] = {
    "identity": lambda x, a, b: x,
    "relu": lambda x, a, b: np.maximum(x, 0),
    "relu6": lambda x, a, b: np.clip(x, 0, 6),
    "bounded_relu": lambda x, a, b: np.clip(x, 0, a),
    "lu_bounded_relu": lambda x, a, b: np.clip(x, b, a),
    "linear": lambda x, a, b: a * x + b,
    "leaky_relu": lambda x, a, b: np.where(x > 0, x, a * x),
    "soft_relu": lambda x, a, b: np.logaddexp(x, 0),
    "elu": lambda x, a, b: np.where(x > 0, x, a * np.expm1(x)),
    "logistic": lambda x, a, b: 1 / (1 + np.exp(-x)),
    "tanh": lambda x, a, b: a * np.tanh(b * x),
    "abs": lambda x, a, b: np.abs(x),
    "square": lambda x, a, b: x * x,
    "sqrt": lambda x, a, b: np.sqrt(x),
    "hard_swish": lambda x, a, b: x * np.clip(x + 3, 0, 6) / 6,
    "hard_sigmoid": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "swish": lambda x, a, b: x / (1 + np.exp(-a * x)),
    "gelu": lambda x, a, b: x * _erfc(-x / math.sqrt(2)) / 2,
}


def activate(activation: Activation | None, x: np.ndarray) -> np.ndarray:
    x = np.asarray(x, "float64")
    if activation is None:
        return x
    with np.errstate(all="ignore"):
        return _FUNCTIONS[activation.name](x, activation.a, activation.b)
