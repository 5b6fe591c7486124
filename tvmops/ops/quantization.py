"""What the integers of a quantized or fixed-point operator mean."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from tvmops.ops.fields import Fields, choice, integer, is_sequence, parsed, real, refuse, text_keys

ROUNDINGS = ("fp32", "rndnu", "rndna", "gemmlowp", "tflite")
# How TFLite's fully connected layers round: a float64 product, ties away from zero.
DENSE_ROUNDING = "fp64"
_FLOAT32 = np.finfo("float32")
_byte = integer(-128, 255)


def _scale(name: str, value: Any) -> float:
    if not float(_FLOAT32.smallest_subnormal) <= real(name, value) <= float(_FLOAT32.max):
        raise refuse(name, value, "a positive, finite float32")
    return float(value)


def _scales(name: str, value: Any) -> float | tuple[float, ...]:
    if not is_sequence(value):
        return _scale(name, value)
    return tuple(_scale(f"{name}[{channel}]", item) for channel, item in enumerate(value))


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Quant(Fields):
    """Affine quantization: real = scale × (integer - zero point). Scales count as float32.

    `weight_scale` is one number, or one for each output channel. `qmin` and `qmax` are values of the
    operator's dtype, and default to its range.
    """

    input_scale: float = parsed(_scale, 1.0)
    input_zero_point: int = parsed(_byte, 0)
    weight_scale: float | tuple[float, ...] = parsed(_scales, 1.0)
    weight_zero_point: int = parsed(_byte, 0)
    output_scale: float = parsed(_scale, 1.0)
    output_zero_point: int = parsed(_byte, 0)
    rounding: str = parsed(choice(*ROUNDINGS, DENSE_ROUNDING), "fp32")
    qmin: int | None = parsed(_byte, None)
    qmax: int | None = parsed(_byte, None)

    def _check(self) -> None:
        if self.qmin is not None and self.qmax is not None and self.qmin > self.qmax:
            raise refuse("qmin", self.qmin, f"at most qmax, {self.qmax}")

    @property
    def scale_dtype(self) -> str:
        """The precision in which the rounding mode combines the scales."""
        return "float64" if self.rounding in ("tflite", DENSE_ROUNDING) else "float32"

    def ratios(self) -> np.ndarray:
        """input_scale × weight_scale / output_scale: one value, or one for each output channel."""
        scales = (self.input_scale, self.weight_scale, self.output_scale)
        x, w, y = (np.array(scale, "float32", ndmin=1).astype(self.scale_dtype) for scale in scales)
        with np.errstate(over="ignore", under="ignore"):
            return x * w / y


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class FixedPoint(Fields):
    """Fixed point: real = integer / 2^fractional_bits, for input, weights, bias and output alike."""

    fractional_bits: int = parsed(integer(1, 15))

    def __init__(self, /, fractional_bits: int, **others: Any) -> None:
        super().__init__(fractional_bits=fractional_bits, **others)


def parse_quant(name: str, value: Any) -> Quant | FixedPoint:
    if isinstance(value, Mapping):
        value = (FixedPoint if "fractional_bits" in value else Quant)(**text_keys(name, value))
    if not isinstance(value, Quant | FixedPoint):
        raise refuse(name, value, "None, a Quant or a FixedPoint")
    return value
