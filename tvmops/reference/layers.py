"""What the operators around a network's convolutions compute."""

import math

import numpy as np

from tvmops.errors import InputError
from tvmops.ops import Activated, Operator, Quant
from tvmops.ops.elementwise import Binary, Convert, Elementwise, Lookup
from tvmops.ops.graph import operand_shapes
from tvmops.ops.layers import Concatenate, Pad, Pool, Softmax, Transpose
from tvmops.reference.activations import activate
from tvmops.reference.quantization import output_range, rescale, rescale_twice, split_ratio, to_integers
from tvmops.reference.windows import taps

_FUNCTIONS = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply}


def compute_layer(op: Operator, x: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """The output for arrays of any shape with the right elements. Floats are computed in float64 and rounded once."""
    if len(others) != len(operand_shapes(op)):
        raise InputError(f"{op} takes {len(operand_shapes(op)) + 1} inputs, but was given {len(others) + 1}")
    x = x.reshape(op.input_shape)
    with np.errstate(all="ignore"):
        if isinstance(op, Elementwise):
            return _elementwise(op, x, *others)
        if isinstance(op, Pool):
            return _pool(op, x)
        if isinstance(op, Softmax):
            powers = np.exp(x.astype("float64") - x.max(-1, keepdims=True))
            return (powers / powers.sum(-1, keepdims=True)).astype(op.dtype)
    if isinstance(op, Transpose):
        return np.ascontiguousarray(x.swapaxes(1, 2))
    if isinstance(op, Pad):
        amounts = np.array([op.before, op.after]).T
        kept = tuple(slice(max(-a, 0), size - max(-b, 0)) for size, (a, b) in zip(x.shape, amounts, strict=True))
        return np.pad(x[kept], np.maximum(amounts, 0), constant_values=op.value)
    if isinstance(op, Concatenate):
        return np.concatenate([x, *(other.reshape(*x.shape[:3], -1) for other in others)], -1)
    raise InputError(f"the reference has no layer {op}")


def round_ties_away(x: np.ndarray) -> np.ndarray:
    return np.trunc(x.astype("float64") + np.copysign(0.5, x))


def _finish(op: Activated, values: np.ndarray) -> np.ndarray:
    """From real floats, or from integers that have their zero point."""
    return (activate(op.activation, values) if op.is_float else np.clip(values, *output_range(op))).astype(op.dtype)


def _elementwise(op: Elementwise, x: np.ndarray, *others: np.ndarray) -> np.ndarray:
    if isinstance(op, Lookup):
        return op.entries[x.view("uint8")]
    if isinstance(op, Convert):
        if op.kind != "quantize":
            return ((x.astype("float32") - op.zero_point) * np.float32(op.scale)).astype(op.output_dtype)
        limits, steps = np.iinfo(op.output_dtype), x.astype("float32") / np.float32(op.scale)
        steps = (round_ties_away if op.ties_away else np.rint)(steps) + op.zero_point
        return np.fmin(np.fmax(steps, limits.min), limits.max).astype(op.output_dtype)
    assert isinstance(op, Activated)
    if not isinstance(op, Binary):
        return _finish(op, x)
    y, quant = others[0].reshape(op.operand_shape), op.quant
    if not isinstance(quant, Quant):
        return _finish(op, _FUNCTIONS[op.function](x.astype("float64"), y))
    x, y = x.astype("int64"), y.astype("int64")
    if op.linear:
        a, b, c, shift = op.linear
        return _finish(op, ((a * x + b * y + c) >> shift) + quant.output_zero_point)
    x, y = x - quant.input_zero_point, y - quant.weight_zero_point
    if op.function == "multiply":
        return to_integers(op, x * y)
    first, second, result = np.array([quant.input_scale, quant.weight_scale, quant.output_scale], "float32").tolist()
    common = 2 * max(first, second)
    sides = (rescale(side << 20, np.array(scale / common), "tflite") for side, scale in ((x, first), (y, second)))
    total = rescale(_FUNCTIONS[op.function](*sides), np.array(common / (2**20 * result)), "tflite")
    return _finish(op, total + quant.output_zero_point)


def _pool(op: Pool, x: np.ndarray) -> np.ndarray:
    is_max = op.function == "max"
    totals, inside = np.full(op.output_shape, -np.inf if is_max else 0.0), np.zeros((*op.output_shape[:3], 1))
    for tap in taps(op, slice(0, op.output.height)):
        totals[tap.outputs] = (np.maximum if is_max else np.add)(totals[tap.outputs], x[tap.inputs])
        inside[tap.outputs] += 1
    if is_max:
        return _finish(op, totals)
    counts = []
    for axis, before, after in zip(op.sweeps, op.counted_padding[:2], op.counted_padding[2:], strict=True):
        positions = axis.position(np.arange(axis.outputs)[:, None], np.arange(axis.taps))
        counts.append(((positions >= -before) & (positions < axis.size + after)).sum(1))
    divisors, quant = np.outer(*counts)[..., None], op.quant
    if not isinstance(quant, Quant):
        return _finish(op, totals / divisors)
    if (op.function, quant.rounding) == ("average", "tflite"):
        return _finish(op, round_ties_away(totals / divisors))
    centred = (totals - inside * quant.input_zero_point).astype("int64")
    source, result = np.float32(quant.input_scale), np.float32(quant.output_scale)
    if op.function == "average":
        steps = rescale(centred, source / (result * divisors.astype("float32")), "fp32")
    else:
        multiplier, exponent = split_ratio(np.array(float(source) / float(result)))
        bits = min(math.prod(op.kernel).bit_length() - 1, 31 + exponent)
        steps = rescale_twice(centred * ((multiplier << bits) // math.prod(op.kernel)), exponent - bits)
    return _finish(op, steps + quant.output_zero_point)
