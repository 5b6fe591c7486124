"""Random inputs, weights and biases."""

import math
from dataclasses import dataclass, field

import numpy as np

from tvmops.ops import ActivatedImage, AnyConvolution, FixedPoint, ImageOperator, Quant
from tvmops.reference.quantization import output_range, scale_ratios
from tvmops.reference.windows import filters_last
from tvmops.testing.tolerance import SIGNED_ERROR, Tolerance

Rng = np.random.Generator
Range = tuple[float, float]
# The weights and the bias each keep their worst case below this, so that no accumulator can pass int32.
_HEADROOM = 2**29


@dataclass(frozen=True)
class Fill:
    """Uniform data. Subclasses adapt it to the operator, so that outputs do not all saturate."""

    name: str
    values: Range = (-math.inf, math.inf)  # of inputs and weights; cut to the dtype's range
    biases: Range | None = None  # if they differ from the values
    tolerance: Tolerance = field(default_factory=Tolerance)

    def weights(self, op: AnyConvolution, rng: Rng) -> np.ndarray:
        low, high = self.values
        if isinstance(op.quant, Quant):
            centre, reach = op.quant.weight_zero_point, _safe_reach(op)
            low, high = np.clip(self.values, centre - reach, centre + reach)
        return _uniform(rng, op.weight_shape, op.weights_dtype, low, high)

    def bias(self, op: AnyConvolution, rng: Rng, weights: np.ndarray) -> np.ndarray:
        return _uniform(rng, (op.filters,), op.bias_dtype, *(self.biases or self.values))

    def input(self, op: ImageOperator, rng: Rng, weights: np.ndarray | None) -> np.ndarray:
        return _uniform(rng, op.input_shape, op.dtype, *self.values)


class FloatFill(Fill):
    """Shrinks weights and bias by a power of two where sums would overshoot the activation's working range."""

    def weights(self, op: AnyConvolution, rng: Rng) -> np.ndarray:
        return super().weights(op, rng) * self._shrink(op)

    def bias(self, op: AnyConvolution, rng: Rng, weights: np.ndarray) -> np.ndarray:
        low, high = _working_range(op)
        out_of_reach = max(low, -high) > 1
        return super().bias(op, rng, weights) * self._shrink(op) + ((low + high) / 2 if out_of_reach else 0)

    def _shrink(self, op: AnyConvolution) -> float:
        low, high = self.values
        typical_sum = op.reduction * (low + high) ** 2 / 4 + math.sqrt(op.reduction) * (high - low) ** 2 / 12
        room = max(float(np.ptp(_working_range(op))), 2**-6)
        return min(2.0 ** math.floor(math.log2(room / typical_sum)), 1.0)


class FittedFill(Fill):
    """Integers whose sums spread over the output's range, under the operator's own quantization."""

    def weights(self, op: AnyConvolution, rng: Rng) -> np.ndarray:
        quant, _, spread = _goal(op)
        # A sum of n products of values within ±a and ±b deviates by a × b × √n / 3.
        products = 3 * spread / math.sqrt(op.reduction)
        reach = np.maximum(products / math.sqrt(np.median(products)), 1)
        reach = np.minimum(reach, _safe_reach(op) / 2) if isinstance(op.quant, Quant) else reach
        shape = [n if axis in "GO" and reach.size > 1 else 1 for axis, n in op.weight_extents.items()]
        low, high = _window(quant.weight_zero_point, reach.reshape(shape), op.weights_dtype)
        return rng.integers(low, high, tuple(op.weight_extents.values()), op.weights_dtype, True).reshape(
            op.weight_shape
        )

    def bias(self, op: AnyConvolution, rng: Rng, weights: np.ndarray) -> np.ndarray:
        quant, centre, spread = _goal(op)
        low, high, density = _input_window(op, weights)
        mean = ((low + high) / 2 - quant.input_zero_point) * density * _centred(op, weights).sum(0)
        bias = centre - mean + spread * rng.uniform(-0.5, 0.5, op.filters)
        if isinstance(op.quant, FixedPoint):
            bias = np.clip(bias * 0.5**op.quant.fractional_bits, np.iinfo(op.dtype).min, np.iinfo(op.dtype).max)
        return np.clip(bias, -_HEADROOM, _HEADROOM).astype(op.bias_dtype)

    def input(self, op: ImageOperator, rng: Rng, weights: np.ndarray | None) -> np.ndarray:
        if not isinstance(op, ActivatedImage):
            return super().input(op, rng, weights)
        quant, centre, spread = _goal(op)
        if isinstance(op, AnyConvolution):
            assert weights is not None
            low, high, density = _input_window(op, weights)
            x = _uniform(rng, op.input_shape, op.dtype, low, high)
            if density < 1:
                x[rng.random(x.shape, "float32") > density] = quant.input_zero_point
            return x
        # Means of many uniform values are all alike, so each channel of each image gets its own range.
        limits, step = np.iinfo(op.dtype), 1 / op.input.pixels
        ends = quant.input_zero_point + step * (centre + 2 * spread * np.array([-1, 1]))
        least, greatest = np.clip(ends, limits.min, limits.max)
        means = rng.uniform(least, greatest, op.output_shape)
        lows, highs = _window(means, np.clip(spread * step, 1, 32), op.dtype)
        return rng.integers(lows, highs, op.input_shape, op.dtype, endpoint=True)


FITTED = FittedFill("fitted")


def signed(op: ImageOperator, relative: float = 0.0, absolute: float = math.inf) -> Fill:
    """Floats from -1 to 1. The error is bounded by a share of the largest output, and further by the arguments."""
    return FloatFill("signed", (-1, 1), tolerance=Tolerance(relative, absolute, SIGNED_ERROR[op.dtype]))


def positive(op: ImageOperator) -> Fill:
    """XNNPACK's floats, whose sums do not cancel and so can meet a relative tolerance."""
    if op.dtype == "float16":
        return FloatFill("positive", (0, 1), tolerance=Tolerance(relative=0.01, absolute=1e-4))
    low, relative = (0.1, 1e-4) if isinstance(op, AnyConvolution) else (0, 1e-6)
    return FloatFill("positive", (low, 1), tolerance=Tolerance(relative))


def full_range(op: ImageOperator) -> Fill:
    return Fill("full-range", biases=(-10_000, 10_000) if isinstance(op.quant, Quant) else None)


def default_fill(op: ImageOperator) -> Fill:
    return signed(op) if op.is_float else FITTED


def _uniform(rng: Rng, shape: tuple[int, ...], dtype: str, low: float, high: float) -> np.ndarray:
    if dtype.startswith("float"):
        return (rng.random(shape, "float32") * (high - low) + low).astype(dtype, copy=False)
    limits = np.iinfo(dtype)
    return rng.integers(int(max(low, limits.min)), int(min(high, limits.max)), shape, dtype, endpoint=True)


def _safe_reach(op: AnyConvolution) -> int:
    return max(_HEADROOM // (255 * op.reduction), 2)


def _working_range(op: ActivatedImage) -> Range:
    """Sums for which the activation is not flat, and that are far from overflowing float16."""
    low, high = (op.activation.bounds or (-4, 4)) if op.activation else (-math.inf, math.inf)
    return min(max(low, -(2**13)), 2**13), min(max(high, -(2**13)), 2**13)


def _goal(op: ActivatedImage) -> tuple[Quant, np.ndarray, np.ndarray]:
    """The zero points, then the mean and deviation of sums that would fill the output's range."""
    if isinstance(op.quant, FixedPoint):
        quant, ratios = Quant(), np.array([0.5**op.quant.fractional_bits])
    else:
        assert op.quant is not None
        quant, ratios = op.quant, np.clip(scale_ratios(op).astype("float64"), 2.0**-64, 2.0**16)
    low, high = output_range(op)
    return quant, ((low + high) / 2 - quant.output_zero_point) / ratios, (high - low + 1) / 5 / ratios


def _window(centre: np.ndarray | int, reach: np.ndarray, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    limits = np.iinfo(dtype)
    low, high = (np.rint(np.clip(centre + way * reach, limits.min, limits.max)).astype("int64") for way in (-1, 1))
    return low, high


def _centred(op: AnyConvolution, weights: np.ndarray) -> np.ndarray:
    """The weights less their zero point, with a column for each output channel."""
    return filters_last(op, weights).reshape(-1, op.filters).astype("float64") - _goal(op)[0].weight_zero_point


def _input_window(op: AnyConvolution, weights: np.ndarray) -> tuple[int, int, float]:
    """The inputs' range, and the share of them to draw from it. The rest stay at the zero point."""
    quant, _, spread = _goal(op)
    norms = np.maximum(np.linalg.norm(_centred(op, weights), axis=0), 1)
    reach = math.sqrt(3) * float(np.median(spread / norms))
    low, high = _window(quant.input_zero_point, np.array(max(reach, 1)), op.dtype)
    return int(low), int(high), min(max(reach**2, 1 / op.reduction), 1)
