"""Pooling in NumPy."""

import math
from collections.abc import Iterator

import numpy as np

from tvmops.ops.pooling.spec import GlobalAvgPool, Pool
from tvmops.ops.quantization import Quant
from tvmops.reference import banded_sums, from_sums, implementation
from tvmops.reference.quantization import clamp_output, rescale, rescale_twice, round_ties_away, split_ratio
from tvmops.reference.windows import taps

implementation.register(GlobalAvgPool)(from_sums)


@banded_sums.register(GlobalAvgPool)
def global_sums(op: GlobalAvgPool, x: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    if isinstance(op.quant, Quant):
        yield slice(1), x.sum((1, 2), "int64", keepdims=True) - op.quant.input_zero_point * op.input.pixels
    else:
        yield slice(1), x.mean((1, 2), "float64", keepdims=True)


@implementation.register(Pool)
def pool(op: Pool, x: np.ndarray) -> np.ndarray:
    is_max = op.function == "max"
    totals, inside = np.full(op.output_shape, -np.inf if is_max else 0.0), np.zeros((*op.output_shape[:3], 1))
    for tap in taps(op, slice(0, op.output.height)):
        totals[tap.outputs] = (np.maximum if is_max else np.add)(totals[tap.outputs], x[tap.inputs])
        inside[tap.outputs] += 1
    if is_max:
        return clamp_output(op, totals)
    counts = []
    for axis, before, after in zip(op.sweeps, op.counted_padding[:2], op.counted_padding[2:], strict=True):
        positions = axis.position(np.arange(axis.outputs)[:, None], np.arange(axis.taps))
        counts.append(((positions >= -before) & (positions < axis.size + after)).sum(1))
    divisors, quant = np.outer(*counts)[..., None], op.quant
    if not isinstance(quant, Quant):
        return clamp_output(op, totals / divisors)
    if (op.function, quant.rounding) == ("average", "tflite"):
        return clamp_output(op, round_ties_away(totals / divisors))
    centred = (totals - inside * quant.input_zero_point).astype("int64")
    source, result = np.float32(quant.input_scale), np.float32(quant.output_scale)
    if op.function == "average":
        steps = rescale(centred, source / (result * divisors.astype("float32")), "fp32")
    else:
        multiplier, exponent = split_ratio(np.array(float(source) / float(result)))
        bits = min(math.prod(op.kernel).bit_length() - 1, 31 + exponent)
        steps = rescale_twice(centred * ((multiplier << bits) // math.prod(op.kernel)), exponent - bits)
    return clamp_output(op, steps + quant.output_zero_point)
