"""The results of TFLite's 8-bit activations for every input, by the arithmetic of its reference kernels."""

from collections.abc import Callable

import numpy as np

from tvmops.frontends.integers import quantize, real_values
from tvmops.graph.tensors import Number
from tvmops.ops.elementwise.spec import codes
from tvmops.reference.quantization import rescale, round_ties_away, shift_right, split_ratio


def rescaled(source: Number, result: Number, ratio: float) -> np.ndarray:
    """Not yet saturated."""
    return rescale(codes(source.dtype) - source.zero_point, np.array(ratio), "tflite") + result.zero_point


def clamped(source: Number, result: Number, bounds: tuple[float, float]) -> np.ndarray:
    table = rescaled(source, result, float(np.float32(source.scale) / np.float32(result.scale)))
    return np.clip(table, *quantize(np.array(bounds), result, ties_away=True))


def leaky_relu(source: Number, result: Number, slope: float) -> np.ndarray:
    x, y = np.float32(source.scale), np.float32(result.scale)
    above, below = (rescaled(source, result, float(ratio)) for ratio in (x / y, x * np.float32(slope) / y))
    return saturated(np.where(codes(source.dtype) >= source.zero_point, above, below), result.dtype)


def _rounded_once(function: np.ufunc, x: np.ndarray) -> np.ndarray:
    """NumPy's float32 functions differ in the last bits from one CPU to the next."""
    with np.errstate(over="ignore"):
        return function(x.astype("float64")).astype("float32")


CURVES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "logistic": lambda x: 1 / (1 + _rounded_once(np.exp, -x)),
    "tanh": lambda x: _rounded_once(np.tanh, x),
    "elu": lambda x: np.where(x < 0, _rounded_once(np.expm1, x), x),
}


def curve(source: Number, result: Number, name: str) -> np.ndarray:
    """Every step rounds to float32, which decides the near ties that scales such as 1/256 give."""
    steps = CURVES[name](real_values(source)) * (1 / np.float32(result.scale))
    return saturated(round_ties_away(steps) + result.zero_point, result.dtype)


def concatenated(source: Number, result: Number) -> np.ndarray:
    """CONCATENATION rescales in float32, and rounds ties away from zero."""
    scale = np.float32(source.scale) * (1 / np.float32(result.scale))
    steps = codes(source.dtype).astype("float32") * scale + np.float32(-source.zero_point) * scale
    return saturated(round_ties_away(steps) + result.zero_point, result.dtype)


def saturated(values: np.ndarray, dtype: str) -> np.ndarray:
    return np.clip(values, np.iinfo(dtype).min, np.iinfo(dtype).max)


def hard_swish(source: Number, result: Number) -> np.ndarray:
    """In 16-bit fixed point: the input on the output's scale, times a gate from 0 to 1."""

    def multiplier_for(scale: float) -> tuple[int, int]:
        multiplier, exponent = split_ratio(np.array(np.float32(source.scale / 128) / np.float32(scale)))
        return min((int(multiplier) + 2**15) >> 16, 2**15 - 1), int(np.clip(exponent, -31, 31))

    def times(values: np.ndarray, multiplier: int) -> np.ndarray:
        return (values * multiplier + 2**14) >> 15

    def shifted(values: np.ndarray, left: int) -> np.ndarray:
        return saturated(values << left, "int16") if left > 0 else shift_right(values, np.array(-left), ties_away=True)

    x = (codes(source.dtype) - source.zero_point) * 128
    multiplier, exponent = multiplier_for(3 / 32768)
    gate = shifted(times(shifted(x, max(exponent - 1, 0)), multiplier), min(exponent, 1))
    multiplier, exponent = multiplier_for(result.scale)
    product = ((gate + 2**15) >> 1) * times(x, multiplier)
    return saturated(shifted(np.sign(product) * (np.abs(product) >> 15), exponent) + result.zero_point, result.dtype)
