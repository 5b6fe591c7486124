"""The integer parameters of quantized nodes, worked out from the model's scales."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from tvmops.frontends.values import EIGHT_BITS, Constant
from tvmops.graph.reference import apply_to
from tvmops.graph.tensors import Number
from tvmops.ops import Activation, Quant
from tvmops.ops.elementwise.spec import Binary, Convert, codes
from tvmops.ops.fields import INT32_MAX
from tvmops.reference import activate, compute
from tvmops.reference.quantization import output_range


def real_values(source: Number) -> np.ndarray:
    """What each of `codes` stands for, in float32."""
    return (codes(source.dtype) - source.zero_point).astype("float32") * np.float32(source.scale)


def quantize(values: np.ndarray, number: Number, ties_away: bool = False) -> np.ndarray:
    fields = {"output_dtype": number.dtype, "scale": number.scale, "zero_point": number.zero_point}
    return compute(Convert((values.size,), ties_away=ties_away, **fields), values.astype("float32").ravel())


def real_table(source: Number, activation: Activation | None, result: Number, ties_away: bool) -> np.ndarray:
    return quantize(activate(activation, real_values(source)), result, ties_away)


class IntegerFilters(NamedTuple):
    weights: np.ndarray
    bias: np.ndarray | None
    quant: dict[str, Any]


def quantized_filters(source: Number, filters: Constant, bias: Constant | None) -> IntegerFilters | None:
    """None unless an integer convolution can take them. Their first axis is the output channel."""
    weights, scale, zero_points = filters
    if source.is_float or scale is None or zero_points is None or weights.dtype.name not in EIGHT_BITS:
        return None
    if scale.size != len(scale) or np.ptp(zero_points):
        return None
    zero_point, scale = int(zero_points.flat[0]), scale.ravel()
    if (source.dtype, weights.dtype) == ("int8", "uint8"):
        weights, zero_point = (weights ^ 128).view("int8"), zero_point - 128
    step, biases = scale * np.float32(source.scale), None
    if bias is not None:
        is_on_scale = bias.data.dtype == "int32" and (
            bias.scale is None or np.allclose(bias.scale.ravel(), step, 1e-5, 0)
        )
        steps = bias.data.ravel() if is_on_scale else np.rint(bias.real.ravel().astype("float64") / step)
        if steps.size != len(weights) or not (steps.astype("int32") == steps).all():
            return None
        weights, biases, scale = _with_headroom(weights, zero_point, steps.astype("int32"), scale)
    quant = {"weight_scale": scale.tolist() if scale.size > 1 else scale.item(), "weight_zero_point": zero_point}
    return IntegerFilters(weights, biases, quant)


def _with_headroom(weights: np.ndarray, zero_point: int, bias: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, ...]:
    """Doubles the scale of each channel whose bias leaves the sum no room in int32.

    Quantizers give a dead channel so small a scale that its bias nearly fills int32. An output step is then millions of
    the sum's, unless the output saturates, so the bit that the weights lose does not show.
    """
    size = np.abs(bias.astype("int64"))
    if size.max() < 2**30:
        return weights, bias, scale
    centred = weights.astype("int16") - zero_point
    is_full = (size >= 2**30) & (size + 255 * np.abs(centred).sum((1, 2, 3), "int64") > INT32_MAX)
    weights = np.where(is_full[:, None, None, None], np.rint(centred / 2) + zero_point, weights).astype(weights.dtype)
    return weights, np.where(is_full, bias // 2, bias), np.where(is_full, 2 * scale, scale)


def linear_form(op: Binary) -> tuple[int, int, int, int] | None:
    """`Binary.linear` for a sum or difference.

    For the rounding "fp32" it is XNNPACK's. For "tflite" it is one that gives TFLite's result for all 65,536 pairs of
    inputs at a fraction of the work. There may be none, as for extreme scales.
    """
    quant = op.quant
    assert isinstance(quant, Quant) and isinstance(quant.weight_scale, float)
    scales = np.array(
        [quant.input_scale, quant.weight_scale if op.function == "add" else -quant.weight_scale], "float32"
    )
    ratios = scales.astype(quant.scale_dtype) / np.float32(quant.output_scale)
    if not 2**-10 <= np.abs(ratios).max() < 2**18:
        return None
    shift = 21 - math.frexp(np.abs(ratios).max())[1]
    if quant.rounding == "fp32":
        a, b = np.rint(np.ldexp(ratios, shift)).astype("int64").tolist()
        return a, b, (1 << (shift - 1)) - a * quant.input_zero_point - b * quant.weight_zero_point, shift

    x, y = np.ix_(codes(op.dtype), codes(op.dtype))
    wanted = apply_to(op, x.astype(op.dtype), y.astype(op.dtype))
    # A clamped output bounds the sum on one side only.
    low, high = output_range(op)
    floors = (wanted.astype("int64") - quant.output_zero_point) << (shift + 1)
    nearest = np.rint(np.ldexp(ratios, shift + 1)).astype("int64")
    for nudges in itertools.product((0, 1, -1), repeat=2):
        a, b = (nearest + nudges).tolist()
        sums = a * x + b * y
        least = int((floors - sums).max(where=wanted > low, initial=-INT32_MAX))
        beyond = int((floors - sums).min(where=wanted < high, initial=INT32_MAX)) + (2 << shift)
        if least < beyond and max(np.abs(sums).max(), np.abs(sums + least).max(), abs(least)) < INT32_MAX:
            return a, b, least, shift + 1
    return None
