"""Scales an integer sum by a real ratio, bit-exactly for each rounding mode.

The integer modes write the ratio as M × 2^(e - 31), with M from 2^30 to 2^31. Each takes the high half of
sum × 2^left × M and shifts it right, so all but that one product stays within the sum's own width.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from tvm import te, tirx

from tvmops.definition.evaluation import evaluate
from tvmops.definition.primitives import (
    Expr,
    at_most,
    bits_as,
    bits_of,
    cast,
    constant,
    double_halves,
    dtype_of,
    high_product,
    named,
    nearest_integer,
    rounding_shift,
    saturating_shift,
    select,
)

# A result of 2^9 or more saturates any 8-bit output, whatever its zero point.
_SATURATING_BITS = 9


class Requantizer(NamedTuple):
    rounding: str
    # What the result is clamped to, before the zero point is added.
    high: int
    # No ratio is larger. Ratios from 1/2 need a left shift, which the code has only if some channel may need it.
    largest_ratio: float
    # Whether negative results are all clamped, so that their ties may fall either way.
    drops_negatives: bool = False
    # Whether `apply` may leave its last rounding to `results.to_output`, which NEON does for free as it narrows.
    may_round_late: bool = False

    @property
    def rounds_late(self) -> bool:
        """Whether `apply` gives twice the result, rounded down, in the high half of its int32."""
        return self.may_round_late and not self.rounding.startswith("fp") and self._ends_in_one_shift(32)

    @property
    def _rounds_twice(self) -> bool:
        return self.rounding in ("gemmlowp", "tflite")

    @property
    def _shifts_left(self) -> bool:
        return self.largest_ratio >= 0.49

    def _ends_in_one_shift(self, sum_bits: int) -> bool:
        """Whether the last step is a `rounding_shift`, which takes at least one bit."""
        return sum_bits == 32 and not (self._rounds_twice and self._shifts_left)

    def parameters(self, ratio: Expr, sum_bits: int = 32) -> list[Expr]:
        """What `apply` needs to know of a float64 ratio, as int32 values."""
        if self.rounding == "fp32":
            return [bits_as(cast(ratio, "float32"), "int32")]
        bits = bits_as(ratio, "int64")
        if self.rounding == "fp64":
            return [cast(bits, "int32"), cast(bits >> 32, "int32")]
        significand = (bits & constant((1 << 52) - 1, bits)) | constant(1 << 52, bits)
        rounded = (significand + constant(1 << 21, bits)) >> 22
        carry = rounded >> 31
        multiplier, exponent = cast(rounded >> carry, "int32"), cast((bits >> 52) + carry, "int32") - 1022
        # Rounding once needs a right shift of at least 1, which holds the rounding bit.
        left = te.max(exponent + (0 if self._rounds_twice else 1), 0)
        right = left - exponent
        vanishes = right > sum_bits - (1 if self._rounds_twice else 0)
        shift = te.min(right - (0 if self._rounds_twice else 1), sum_bits - 1)
        if self._ends_in_one_shift(sum_bits):
            shift = (0 if self._rounds_twice else -1) + 17 * self.rounds_late - shift
        parameters = [select(vanishes, constant(0, multiplier), multiplier), shift]
        return [*parameters, te.min(left, _SATURATING_BITS + 2)] if self._shifts_left else parameters

    def known_parameters(self, ratios: np.ndarray) -> list[np.ndarray]:
        """`parameters` for float64 ratios that are known while compiling, as an array each."""
        ratio = tirx.Var("ratio", "float64")
        return [evaluate(parameter, {"ratio": ratios}) for parameter in self.parameters(ratio)]

    def apply(self, total: Expr, parameters: Sequence[Expr]) -> Expr:
        """The rounded product as int32, exact where it is within ±2^9 and beyond that on the right side of it.

        `total` is int32 or int64, or a float32 that stands for one.
        """
        if self.rounding == "fp32":
            scaled = cast(total, "float32") * bits_as(parameters[0], "float32")
            stays_small = self.largest_ratio < 0.99 and dtype_of(total) != "int64"
            return nearest_integer(scaled if stays_small else at_most(scaled, constant(self.high, scaled)))
        if self.rounding == "fp64":
            return _divide_ties_away(double_halves(total, *parameters), tirx.const(1, "int32"))
        multiplier, shift = parameters[0], cast(parameters[1], dtype_of(total))
        if self._shifts_left:
            left = cast(parameters[2], dtype_of(total))
            limit = constant(1 << (_SATURATING_BITS + 2), total)
            total = select(left > 0, te.max(te.min(total, limit), -limit) << left, total)
        nudge = tirx.const(self._rounds_twice << 30, "int32")
        if self.rounding == "rndna":
            nudge = cast(te.max(te.min(total, 0), -1), "int32")
        high = _high_product(total, multiplier, nudge)
        if self._ends_in_one_shift(bits_of(total)):
            # One less takes a negative tie away from zero, and changes no other result.
            is_signed = self._rounds_twice and not self.drops_negatives
            high = named(high, lambda x: x + (x >> 31)) if is_signed else high
            return (saturating_shift if self.rounds_late else rounding_shift)(high, shift)
        result = _divide_ties_away(high, shift) if self._rounds_twice else ((high >> shift) + 1) >> 1
        if dtype_of(result) == "int64":
            result = cast(te.max(te.min(result, 1 << _SATURATING_BITS), -(1 << _SATURATING_BITS)), "int32")
        return result


def _high_product(total: Expr, multiplier: Expr, nudge: Expr) -> Expr:
    if dtype_of(total) == "int32":
        return high_product(total, multiplier, nudge)
    low = cast(total & constant((1 << 31) - 1, total), "int32")
    return (total >> 31) * cast(multiplier, "int64") + cast(high_product(low, multiplier, nudge), "int64")


def _divide_ties_away(value: Expr, shift: Expr) -> Expr:
    # Unsigned, since the magnitude plus a half may not fit the signed type.
    signed = dtype_of(value)
    magnitude, shift = cast(te.max(value, -value), "u" + signed), cast(shift, "u" + signed)
    one = constant(1, shift)
    rounded = cast((magnitude + ((one << shift) >> one)) >> shift, signed)
    return select(value < 0, -rounded, rounded)
