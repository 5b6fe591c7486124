"""From integer sums to outputs. Each rounding is defined on unbounded integers, and the result saturates."""

import numpy as np

from tvmops.ops import Activated, GlobalAvgPool, Quant
from tvmops.reference.activations import activate

# From this ratio up, every sum but 0 is out of an 8-bit output's range.
_SATURATING_RATIO = 1024


def to_integers(op: Activated, sums: np.ndarray) -> np.ndarray:
    """The output for sums whose last axis is the channel."""
    if isinstance(op.quant, Quant):
        sums = rescale(sums, scale_ratios(op), op.quant.rounding) + op.quant.output_zero_point
    return np.clip(sums, *output_range(op)).astype(op.dtype)


def scale_ratios(op: Activated) -> np.ndarray:
    """Output steps for one step of the sum: one value, or one for each channel."""
    assert isinstance(op.quant, Quant)
    precision = "float64" if op.quant.rounding in ("tflite", "fp64") else "float32"
    scales = (op.quant.input_scale, op.quant.weight_scale, op.quant.output_scale)
    x, w, y = (np.atleast_1d(scale).astype("float32").astype(precision) for scale in scales)
    with np.errstate(over="ignore", under="ignore"):
        return x / (y * np.array(op.input.pixels, precision)) if isinstance(op, GlobalAvgPool) else x * w / y


def output_range(op: Activated) -> tuple[int, int]:
    """The activation's clamp in output steps, intersected with qmin and qmax."""
    assert op.quant is not None
    quant = op.quant if isinstance(op.quant, Quant) else Quant(output_scale=0.5**op.quant.fractional_bits)
    limits = np.iinfo(op.dtype)
    with np.errstate(over="ignore"):
        bounds = activate(op.activation, np.array([-np.inf, np.inf])).astype("float32")
        steps = (bounds / np.float32(quant.output_scale)).astype("float64")
    low, high = np.clip(
        quant.output_zero_point + np.trunc(steps + np.copysign(0.5, steps)),
        limits.min if quant.qmin is None else quant.qmin,
        limits.max if quant.qmax is None else quant.qmax,
    )
    return int(low), int(high)


def rescale(sums: np.ndarray, ratios: np.ndarray, rounding: str) -> np.ndarray:
    """`sums × ratios` as int64. It is exact from -1024 to 1024, and beyond that range where the true value is."""
    ratios = np.minimum(ratios, _SATURATING_RATIO)
    if rounding == "fp32":
        return np.rint(sums.astype("float32") * ratios.astype("float32")).astype("int64")
    if rounding == "fp64":
        products = sums * ratios
        return (np.trunc(products) + np.trunc(2 * np.modf(products)[0])).astype("int64")
    multiplier, exponent = split_ratio(ratios)
    # Products of int32 sums fit int64. Larger sums, as in pooling, take Python's integers.
    wide = "int64" if np.abs(sums).max() < 2**31 else object
    products, exponent = sums.astype(wide) * multiplier.astype(wide), exponent.astype(wide)
    if rounding in ("rndnu", "rndna"):
        return shift_right(products, 31 - exponent, ties_away=rounding == "rndna").astype("int64")
    return rescale_twice(products, exponent)


def split_ratio(ratios: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(M, e), where the ratio is nearest to M × 2^(e - 31) and M has 31 bits."""
    fraction, exponent = np.frexp(ratios.astype("float64"))
    multiplier = np.floor(np.ldexp(fraction, 31) + 0.5).astype("int64")
    carry = multiplier >> 31
    return multiplier >> carry, exponent.astype("int64") + carry


def rescale_twice(products: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    """`products × 2^(exponent - 31)`, rounded first to the high half and then to the result."""
    high_half = shift_right(products, 31 - np.maximum(exponent, 0), ties_away=False)
    return shift_right(high_half, np.maximum(-exponent, 0), ties_away=True).astype("int64")


def shift_right(values: np.ndarray, bits: np.ndarray, ties_away: bool) -> np.ndarray:
    """`values / 2^bits` to the nearest integer. Ties go upward, or away from zero."""
    if ties_away:
        return np.sign(values) * shift_right(np.abs(values), bits, ties_away=False)
    # NumPy shifts by 64 or more as unbounded integers would.
    return np.where(bits == 0, values, ((values >> np.maximum(bits - 1, 0)) + 1) >> 1)


def round_ties_away(x: np.ndarray) -> np.ndarray:
    return np.trunc(x.astype("float64") + np.copysign(0.5, x))


def clamp_output(op: Activated, values: np.ndarray) -> np.ndarray:
    """From real floats, or from integers that have their zero point."""
    return (activate(op.activation, values) if op.is_float else np.clip(values, *output_range(op))).astype(op.dtype)
