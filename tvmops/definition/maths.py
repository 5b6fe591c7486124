"""Functions of a float32, from arithmetic alone, so that they vectorize and need no maths library.

The table in `ops.functions` builds on these. `INTRINSICS` has those that stand in for TVM's calls of libm.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from tvm import te, tirx

from tvmops.definition.primitives import (
    Expr,
    at_least,
    at_most,
    bits_as,
    cast,
    constant,
    dtype_of,
    greater,
    is_nan,
    named,
    nearest_integer,
    select,
    with_named,
)

absolute, sqrt = te.abs, te.sqrt

_LN2 = math.log(2)
# ln 2 in two parts. An exponent times the first is exact.
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.12194440e-4
# From here up, every float32 is an integer.
_WHOLE = 2.0**23


def single(value: float) -> Expr:
    """A float32 constant, which is infinite if the value is too large."""
    with np.errstate(over="ignore"):
        return tirx.const(float(np.float32(value)), "float32")


def _once(function: Callable[..., Expr]) -> Callable[..., Expr]:
    """Binds the arguments, which the function uses several times."""
    return functools.wraps(function)(lambda *arguments: with_named(list(map(tirx.convert, arguments)), function))


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Lowest power first."""
    result = single(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = result * x + single(coefficient)
    return result


def clamped(x: Expr, low: float, high: float) -> Expr:
    x = x if low == -math.inf else at_least(x, single(low))
    return x if high == math.inf else at_most(x, single(high))


def copysign(magnitude: Expr, sign: Expr) -> Expr:
    return bits_as((bits_as(magnitude, "int32") & 0x7FFFFFFF) | (bits_as(sign, "int32") & -(2**31)), "float32")


def _power_of_two(n: Expr) -> Expr:
    """For an int32 from -126 to 127. -127 gives 0, and 128 infinity."""
    return bits_as((n + 127) << 23, "float32")


def _exponential(x: Expr, finish: Callable[[Expr, Expr], Expr]) -> Expr:
    """`finish(n, e^r - 1)`, where x = n ln 2 + r and |r| <= ln 2 / 2."""

    def reduced(x: Expr, n: Expr) -> Expr:
        r = x + n.astype("float32") * -_LN2_HIGH + n.astype("float32") * -_LN2_LOW
        return finish(n, named(r, lambda r: r * _polynomial(r, [1 / math.factorial(k) for k in range(1, 8)])))

    return named(x, lambda x: named(nearest_integer(x * math.log2(math.e)), lambda n: reduced(x, n)))


def exp_of_negative(x: Expr) -> Expr:
    """Cheaper than `exp`, for x up to 0. Below -88 it is 0."""
    return _exponential(clamped(x, -88, math.inf), lambda n, rest: named(_power_of_two(n), lambda s: s * rest + s))


def expm1_of_negative(x: Expr) -> Expr:
    def finish(n: Expr, rest: Expr) -> Expr:
        return named(_power_of_two(n), lambda scale: scale * rest + (scale - 1.0))

    return _exponential(clamped(x, -88, math.inf), finish)


def exp(x: Expr) -> Expr:
    # 2^n in two factors, which reach the largest floats and the subnormal ones.
    return _exponential(
        clamped(x, -104, 89), lambda n, rest: (rest + 1.0) * _power_of_two(n >> 1) * _power_of_two(n - (n >> 1))
    )


def _twice_atanh(s: Expr) -> Expr:
    """ln((1 + s) / (1 - s)), for |s| up to 1/3."""
    return named(s, lambda s: s * _polynomial(s * s, [2 / k for k in range(1, 15, 2)]))


@_once
def log(x: Expr) -> Expr:
    # x = 2^n × m, with m from √½ to √2. Subnormals are scaled up first.
    is_tiny, root_half = x < 2.0**-126, 0x3F3504F3

    def split(bits: Expr) -> Expr:
        n = ((bits >> 23) - select(is_tiny, 24, 0)).astype("float32")
        m = bits_as((bits & 0x7FFFFF) + root_half, "float32")
        return with_named([n, m], lambda n, m: n * _LN2_HIGH + (n * _LN2_LOW + _twice_atanh((m - 1.0) / (m + 1.0))))

    # The clamp keeps the subtraction from overflowing for a negative x.
    ordinary = named(te.max(bits_as(select(is_tiny, x * 2.0**24, x), "int32"), 0) - root_half, split)
    # The square root is x itself for infinity and NaN, and NaN for a negative x.
    return select(te.all(x > 0.0, x < math.inf), ordinary, select(x.equal(0.0), single(-math.inf), sqrt(x)))


@_once
def log1p(x: Expr) -> Expr:
    return select(absolute(x) < 0.5, _twice_atanh(x / (x + 2.0)), log(x + 1.0))


@_once
def power(x: Expr, y: Expr) -> Expr:
    """Its relative error grows with |y ln x|, to about 1e-5 for results near the ends of float32's range."""
    size, is_whole = absolute(x), rint(y).equal(y)
    magnitude = select(te.any(y.equal(0.0), size.equal(1.0)), single(1), exp(y * log(size)))
    is_odd = te.all(is_whole, tirx.Not(rint(y * 0.5).equal(y * 0.5)))
    is_complex = te.all(x < 0.0, x > -math.inf, tirx.Not(is_whole))
    return named(magnitude, lambda m: select(is_complex, sqrt(x), select(is_odd, copysign(m, x), m)))


def gate(x: Expr, y: Expr, slope: float = 1) -> Expr:
    """x × logistic(slope × y), in few instructions. Its relative error is 2e-7, plus 1e-7 × |slope × y| below 0."""
    # 2^r for |r| <= 1/2, fitted for the least relative error.
    coefficients = [1, 0.693146978, 0.240222421, 0.0555073375, 0.00967151305, 0.00132647273]

    def power_of_two(t: Expr) -> Expr:
        return named(
            nearest_integer(t),
            lambda n: _power_of_two(n) * named(t - n.astype("float32"), lambda r: _polynomial(r, coefficients)),
        )

    # 2^128 is infinite, which closes the gate.
    return x / (named(clamped(y * single(-slope / _LN2), -64, 128), power_of_two) + 1.0)


@_once
def logistic(x: Expr) -> Expr:
    return named(exp_of_negative(-absolute(x)), lambda e: select(x < 0.0, e, single(1)) / (e + 1.0))


@_once
def tanh(x: Expr) -> Expr:
    magnitude = named(expm1_of_negative(absolute(x) * -2.0), lambda e: -e / (e + 2.0))
    return named(magnitude, lambda magnitude: select(x < 0.0, -magnitude, magnitude))


@_once
def _sinh(x: Expr) -> Expr:
    # e^|x| / 2 × (1 - e^(-2|x|)), which does not cancel near 0.
    return copysign(exp(absolute(x) - _LN2) * expm1_of_negative(absolute(x) * -2.0), x)


@_once
def soft_relu(x: Expr) -> Expr:
    # ln(1 + e) = 2 atanh(e / (2 + e))
    return clamped(x, 0, math.inf) + _twice_atanh(named(exp_of_negative(-absolute(x)), lambda e: e / (e + 2.0)))


def _half_erfc(x: Expr, scale: float) -> Expr:
    """Half of erfc(|x| × scale), by Abramowitz and Stegun's formula 7.1.26, whose error is below 1.5e-7."""
    coefficients = [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]
    t = single(1) / (absolute(x) * (0.3275911 * scale) + 1.0)
    return named(t, lambda t: t * _polynomial(t, [c / 2 for c in coefficients])) * exp_of_negative(x * x * -(scale**2))


@_once
def gelu(x: Expr) -> Expr:
    return x * named(_half_erfc(x, math.sqrt(0.5)), lambda tail: select(x < 0.0, tail, single(1) - tail))


@_once
def erf(x: Expr) -> Expr:
    # Near 0, Taylor's series keeps the error relative.
    series = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(6)]
    return select(absolute(x) < 0.5, x * _polynomial(x * x, series), copysign(1.0 - _half_erfc(x, 1) * 2.0, x))


@_once
def trunc(x: Expr) -> Expr:
    is_fractional = absolute(x) < _WHOLE
    return select(is_fractional, copysign(cast(cast(select(is_fractional, x, single(0)), "int32"), "float32"), x), x)


@_once
def floor(x: Expr) -> Expr:
    return named(trunc(x), lambda whole: select(whole > x, whole - 1.0, whole))


@_once
def ceil(x: Expr) -> Expr:
    return named(trunc(x), lambda whole: select(whole < x, whole + 1.0, whole))


@_once
def rint(x: Expr) -> Expr:
    """Ties go to the even integer."""
    # The sum has no bits left for a fraction. Taking its bits apart keeps compilers from cancelling the constant.
    whole = cast(bits_as(absolute(x) + _WHOLE, "int32") - 0x4B000000, "float32")
    return select(absolute(x) < _WHOLE, copysign(whole, x), x)


def _sine(x: Expr, quarters: int) -> Expr:
    """sin(x + quarters × π/2). The error is below 2e-7 for |x| up to 1e4, and 2e-6 up to 1e5. Beyond, it is NaN."""

    def reduced(x: Expr, n: Expr) -> Expr:
        # π/2 in three parts. A count of up to 13 bits times either of the first two is exact.
        count = n.astype("float32")
        r = x - count * 1.5703125 - count * 4.837512969970703e-4 - count * 7.549789954891882e-8
        return named(r, lambda r: named(series(r, n + quarters), lambda y: select((n + quarters & 2) > 0, -y, y)))

    def series(r: Expr, quadrant: Expr) -> Expr:
        sine, cosine = (
            _polynomial(r * r, [(-1) ** k / math.factorial(2 * k + odd) for k in range(5)]) for odd in (1, 0)
        )
        return select((quadrant & 1) > 0, cosine, r * sine)

    in_range = named(x, lambda x: select(absolute(x) <= 1e5, x, bits_as(bits_as(x, "int32") | 0x7FC00000, "float32")))
    return named(in_range, lambda x: named(nearest_integer(x * (2 / math.pi)), lambda n: reduced(x, n)))


@_once
def atan(x: Expr) -> Expr:
    # atan(a) = π/4 + atan((a - 1) / (a + 1)) = π/2 - atan(1 / a), which leaves an argument of at most tan(π/8).
    size = absolute(x)
    is_middle, is_large = size > math.tan(math.pi / 8), size > math.tan(3 * math.pi / 8)

    def by_range(small: Expr, middle: Expr, large: Expr) -> Expr:
        return select(is_large, large, select(is_middle, middle, small))

    t = by_range(size, size - 1.0, single(-1)) / by_range(single(1), size + 1.0, size)
    rest = named(t, lambda t: t * _polynomial(t * t, [(-1) ** k / (2 * k + 1) for k in range(9)]))
    return copysign(by_range(single(0), single(math.pi / 4), single(math.pi / 2)) + rest, x)


def equal(x: Expr, y: Expr) -> Expr:
    """Of any dtype. TVM would compare booleans as floats."""
    return tirx.EQ(*(select(side, 1, 0) if dtype_of(side) == "bool" else side for side in (x, y)))


def lesser(x: Expr, y: Expr) -> Expr:
    return -greater(-x, -y)


@_once
def sign(x: Expr) -> Expr:
    """Of an integer too."""
    zero, one = constant(0, x), constant(1, x)
    return select(x > zero, one, x if dtype_of(x).startswith("uint") else select(x < zero, -one, x))


@_once
def expm1(x: Expr) -> Expr:
    return select(x < 1.0, expm1_of_negative(at_most(x, single(1))), exp(x) - 1.0)


def _log_of_sum(size: Expr, rest: Expr) -> Expr:
    """ln(1 + rest), where 1 + rest tends to 2 × size. That is taken directly before the squares overflow."""
    return select(size > 1e9, log(size) + _LN2, log1p(rest))


@_once
def asinh(x: Expr) -> Expr:
    return copysign(_log_of_sum(absolute(x), absolute(x) + x * x / (sqrt(x * x + 1.0) + 1.0)), x)


@_once
def acosh(x: Expr) -> Expr:
    return _log_of_sum(x, x - 1.0 + sqrt(x - 1.0) * sqrt(x + 1.0))


@_once
def atanh(x: Expr) -> Expr:
    return (log1p(x) - log1p(-x)) * 0.5


INTRINSICS: dict[str, Callable[..., Expr]] = {
    "exp": exp,
    "exp2": lambda x: exp(x * _LN2),
    "exp10": lambda x: exp(x * math.log(10)),
    "log": log,
    "log2": lambda x: log(x) * (1 / _LN2),
    "log10": lambda x: log(x) * (1 / math.log(10)),
    "log1p": log1p,
    "pow": power,
    "sqrt": sqrt,
    "rsqrt": lambda x: 1.0 / sqrt(x),
    "sigmoid": logistic,
    "erf": erf,
    "tanh": tanh,
    "sinh": _sinh,
    "cosh": _once(lambda x: exp(x - _LN2) + exp(-x - _LN2)),
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 1),
    "tan": _once(lambda x: _sine(x, 0) / _sine(x, 1)),
    "atan": atan,
    "asin": _once(lambda x: atan(x / sqrt((1.0 - x) * (1.0 + x)))),
    "acos": _once(lambda x: atan(sqrt((1.0 - x) / (1.0 + x))) * 2.0),
    "fabs": absolute,
    "copysign": copysign,
    "trunc": trunc,
    "floor": floor,
    "ceil": ceil,
    "round": rint,
    "nearbyint": rint,
    "isnan": is_nan,
    "fma": lambda x, y, z: x * y + z,
}
