"""The elementwise operators in NumPy."""

import numpy as np

from tvmops.ops.elementwise.spec import Activate, Binary, Cast, Convert, Lookup, Map
from tvmops.ops.functions import DYADIC, PLAIN
from tvmops.ops.quantization import Quant
from tvmops.reference import implementation
from tvmops.reference.quantization import clamp_output, rescale, round_ties_away, to_integers


@implementation.register(Activate)
def activated(op: Activate, x: np.ndarray) -> np.ndarray:
    return clamp_output(op, x)


@implementation.register(Lookup)
def look_up(op: Lookup, x: np.ndarray) -> np.ndarray:
    return op.entries[x.view("uint8")]


@implementation.register(Convert)
def convert(op: Convert, x: np.ndarray) -> np.ndarray:
    if op.kind != "quantize":
        return ((x.astype("float32") - op.zero_point) * np.float32(op.scale)).astype(op.output_dtype)
    limits, steps = np.iinfo(op.output_dtype), x.astype("float32") / np.float32(op.scale)
    steps = (round_ties_away if op.ties_away else np.rint)(steps) + op.zero_point
    return np.fmin(np.fmax(steps, limits.min), limits.max).astype(op.output_dtype)


@implementation.register(Binary)
def binary(op: Binary, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    function, quant = DYADIC[op.function].reference, op.quant
    if not isinstance(quant, Quant):
        return clamp_output(op, function(x.astype("float64"), y))
    x, y = x.astype("int64"), y.astype("int64")
    if op.linear:
        a, b, c, shift = op.linear
        return clamp_output(op, ((a * x + b * y + c) >> shift) + quant.output_zero_point)
    x, y = x - quant.input_zero_point, y - quant.weight_zero_point
    if op.function == "multiply":
        return to_integers(op, x * y)
    first, second, result = np.array([quant.input_scale, quant.weight_scale, quant.output_scale], "float32").tolist()
    common = 2 * max(first, second)
    sides = (rescale(side << 20, np.array(scale / common), "tflite") for side, scale in ((x, first), (y, second)))
    total = rescale(function(*sides), np.array(common / (2**20 * result)), "tflite")
    return clamp_output(op, total + quant.output_zero_point)


@implementation.register(Map)
def plain(op: Map, *inputs: np.ndarray) -> np.ndarray:
    widened = (x.astype("float64") if x.dtype.kind == "f" else x for x in inputs)
    return np.asarray(PLAIN[op.function].reference(*widened)).astype(op.result_dtype)


@implementation.register(Cast)
def cast(op: Cast, x: np.ndarray) -> np.ndarray:
    if op.is_float and "int" in op.output_dtype:
        x = np.fmin(np.fmax(x.astype("float64"), op.limits[0]), op.limits[1])
    return np.asarray(x).astype(op.output_dtype)
