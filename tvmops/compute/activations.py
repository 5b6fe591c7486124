"""Activations of a float32, from arithmetic alone, so that they vectorize and need no maths library."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from tvm import te, tirx

from tvmops.compute.primitives import Expr, at_least, at_most, bits_as, named, nearest_integer, select
from tvmops.ops import Activation


def _float(value: float) -> Expr:
    with np.errstate(over="ignore"):
        return tirx.const(float(np.float32(value)), "float32")


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Lowest power first."""
    result = _float(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = result * x + _float(coefficient)
    return result


def _clamp(x: Expr, low: float, high: float) -> Expr:
    x = x if low == -math.inf else at_least(x, _float(low))
    return x if high == math.inf else at_most(x, _float(high))


def _exponential(x: Expr, finish: Callable[[Expr, Expr], Expr]) -> Expr:
    """`finish(2^n, e^r - 1)`, where x = n ln 2 + r is at most 0 and |r| <= ln 2 / 2. Below -88, 2^n is 0."""

    def reduced(x: Expr, n: Expr) -> Expr:
        # ln 2 in two parts: n times the first is exact.
        r = x + n.astype("float32") * -0.693359375 + n.astype("float32") * 2.12194440e-4
        series = named(r, lambda r: r * _polynomial(r, [1 / math.factorial(k) for k in range(1, 8)]))
        return named(bits_as((n + 127) << 23, "float32"), lambda scale: finish(scale, series))

    def whole(x: Expr) -> Expr:
        return named(nearest_integer(x * math.log2(math.e)), lambda n: reduced(x, n))

    return named(at_least(x, _float(-88.0)), whole)


def exp(x: Expr) -> Expr:
    return _exponential(x, lambda scale, rest: scale * rest + scale)


def _expm1(x: Expr) -> Expr:
    return _exponential(x, lambda scale, rest: scale * rest + (scale - 1.0))


def _logistic(x: Expr) -> Expr:
    return named(exp(-te.abs(x)), lambda e: select(x < 0.0, e, _float(1)) / (e + 1.0))


def _tanh(x: Expr) -> Expr:
    magnitude = named(_expm1(te.abs(x) * -2.0), lambda e: -e / (e + 2.0))
    return named(magnitude, lambda magnitude: select(x < 0.0, -magnitude, magnitude))


def _soft_relu(x: Expr) -> Expr:
    # ln(1 + e) = 2 atanh(s) with s = e / (2 + e), which is at most 1/3.
    s = named(exp(-te.abs(x)), lambda e: e / (e + 2.0))
    logarithm = named(s, lambda s: s * _polynomial(s * s, [2 / k for k in range(1, 15, 2)]))
    return _clamp(x, 0, math.inf) + logarithm


def _gelu(x: Expr) -> Expr:
    # Half of erfc(|x| / √2) by Abramowitz and Stegun's formula 7.1.26, whose error is below 1.5e-7.
    coefficients = [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]
    t = _float(1) / (te.abs(x) * (0.3275911 / math.sqrt(2)) + 1.0)
    tail = named(t, lambda t: t * _polynomial(t, [c / 2 for c in coefficients])) * exp(x * x * -0.5)
    return x * named(tail, lambda tail: select(x < 0.0, tail, _float(1) - tail))


_FUNCTIONS: dict[str, Callable[[Expr, Expr, Expr], Expr]] = {
    "linear": lambda x, a, b: x * a + b,
    "leaky_relu": lambda x, a, b: select(x > 0.0, x, x * a),
    "soft_relu": lambda x, a, b: _soft_relu(x),
    "elu": lambda x, a, b: select(x > 0.0, x, a * _expm1(_clamp(x, -math.inf, 0))),
    "logistic": lambda x, a, b: _logistic(x),
    "tanh": lambda x, a, b: a * named(x * b, _tanh),
    "abs": lambda x, a, b: te.abs(x),
    "square": lambda x, a, b: x * x,
    "sqrt": lambda x, a, b: te.sqrt(x),
    "hard_swish": lambda x, a, b: x * _clamp(x * (1 / 6) + 0.5, 0, 1),
    "hard_sigmoid": lambda x, a, b: _clamp(x * a + b, 0, 1),
    "swish": lambda x, a, b: x * named(x * a, _logistic),
    "gelu": lambda x, a, b: _gelu(x),
}


def activate(activation: Activation | None, x: Expr) -> Expr:
    if activation is None:
        return x
    if activation.bounds:
        return _clamp(x, *activation.bounds)
    function = _FUNCTIONS[activation.name]
    return named(x, lambda x: function(x, _float(activation.a), _float(activation.b)))
