"""How far a kernel's output may be from the reference."""

import math
from dataclasses import dataclass

import numpy as np

from tvmops.ops import ActivatedImage, Activation, AnyConvolution
from tvmops.ops.convolution.spec import HALF_TERMS
from tvmops.reference import activate
from tvmops.reference.windows import bands

# Shares of the largest output before activation.
SIGNED_ERROR = {"float32": 3e-5, "float16": 2e-3}
WINOGRAD_ERROR = 2e-5
# A kernel evaluates a curved activation in float32. The error is absolute up to 1, and relative above.
ACTIVATION_ERROR = 4e-6


def half_sum_error(terms: int = HALF_TERMS) -> float:
    """Of a float16 sum, as a share of the largest output.

    Each addition rounds by up to 2^-11 of the sum so far. Such errors are independent and uniform, so their total
    deviates by less than 2^-11 × √(terms / 9) of a sum that grows steadily. The bound is six such deviations.
    """
    return 6 * 2.0**-11 * math.sqrt((terms + 1) / 9)


@dataclass(frozen=True)
class Tolerance:
    """An error passes if it meets `relative` or `absolute`, and also `of_largest`."""

    relative: float = 0.0
    absolute: float = 0.0
    of_largest: float = math.inf


class Exact:
    """Expects one value of each element."""

    def __init__(self, expected: np.ndarray) -> None:
        self.expected = expected

    def rejects(self, values: np.ndarray, winograd: bool) -> np.ndarray:
        bits = f"uint{8 * values.itemsize}"
        return values.view(bits) != self.expected.view(bits)

    def describe(self, index: tuple[int, ...], winograd: bool) -> str:
        return str(self.expected[index])


class Interval:
    """Expects the activation of any value within the tolerance of the reference's sum."""

    def __init__(self, op: ActivatedImage, sums: np.ndarray, tolerance: Tolerance) -> None:
        self.op, self.sums, self.tolerance = op, sums, tolerance
        self._largest = float(np.abs(sums).max(initial=0, where=np.isfinite(sums)))
        self._half_error = 0.0
        if isinstance(op, AnyConvolution) and op.accumulate == "float16":
            terms = min(op.reduction, HALF_TERMS)
            # Below 2^-14, each rounding errs by up to 2^-25, whatever the sum.
            self._half_error = half_sum_error(terms) * self._largest + op.reduction * 2.0**-25
        self._bounds: dict[bool, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}

    def rejects(self, values: np.ndarray, winograd: bool) -> np.ndarray:
        low, high, may_be_nan = self.bounds(winograd)
        return ~((low <= values) & (values <= high) | np.isnan(values) & may_be_nan)

    def describe(self, index: tuple[int, ...], winograd: bool) -> str:
        low, high, _ = self.bounds(winograd)
        expected = activate(self.op.activation, self.sums[index])
        return f"{expected:.8g} (accepted: {low[index]:.8g} to {high[index]:.8g})"

    def bounds(self, winograd: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The least and greatest accepted output, and whether NaN is accepted."""
        share = self.tolerance.of_largest
        if winograd and self.op.dtype == "float32":
            share = min(share, WINOGRAD_ERROR)
        if winograd not in self._bounds:
            low, high, may_be_nan = (np.empty(self.sums.shape, kind) for kind in (self.op.dtype, self.op.dtype, bool))
            ceiling = share * self._largest if share < math.inf else share
            with np.errstate(over="ignore", invalid="ignore"):
                for band in bands(self.sums.size, self.sums.size):
                    sums = self.sums.ravel()[band].astype("float64")
                    error = self._error(sums, ceiling) + self._half_error
                    if winograd:
                        # No relative bound can hold for an exact zero, since Winograd gets it as a difference.
                        error = np.where(sums == 0, np.maximum(error, WINOGRAD_ERROR * self._largest), error)
                    bounds = _image(self.op.activation, sums, error)
                    low.ravel()[band], high.ravel()[band], may_be_nan.ravel()[band] = bounds
            self._bounds[winograd] = low, high, may_be_nan
        return self._bounds[winograd]

    def _error(self, sums: np.ndarray, ceiling: float) -> np.ndarray:
        size = np.abs(sums)
        error = np.minimum(np.maximum(self.tolerance.relative * size, self.tolerance.absolute), ceiling)
        # Rounding the bounds to the dtype widens them by up to half a step, which counts against the tolerance.
        error -= np.minimum(size * float(np.finfo(self.op.dtype).eps) / 2, error * 0.75)
        return np.where(np.isfinite(sums), error, 0)


def _image(
    activation: Activation | None, x: np.ndarray, error: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The range of the activation over x ± error, and whether it holds NaN."""
    first, last = x - error, x + error
    low, high = activate(activation, first), activate(activation, last)
    may_be_nan = np.isnan(low)
    if activation is None or activation.bounds:
        return low, high, may_be_nan
    turn = activate(activation, np.clip(_turning_point(activation), first, last))
    low, high = np.fmin.reduce([low, turn, high]), np.fmax.reduce([low, turn, high])
    slack = ACTIVATION_ERROR * np.nan_to_num(np.maximum(np.abs(turn), 1))
    return low - slack, high + slack, may_be_nan


def _turning_point(activation: Activation) -> float:
    """The one place, if any, where the function stops falling or rising."""
    if activation.name == "swish" and activation.a:
        return -1.2784645428 / activation.a
    return {"hard_swish": -1.5, "gelu": -0.7517915247, "gelu_tanh": -0.7524614}.get(activation.name, 0.0)
