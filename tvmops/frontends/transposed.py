"""A transposed convolution as ordinary ones, with no products of inserted zeros.

Output `o` gets input `i` through tap `t` where `o = i × stride + t × dilation - padding`. The outputs that are equal
modulo the stride form a phase. Each phase uses its own taps, on neighbouring inputs, and so is a convolution.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tvmops.frontends.builder import Builder
from tvmops.frontends.indexing import depth_to_space
from tvmops.frontends.values import Constant, Value, checked_shape
from tvmops.graph.tensors import Number
from tvmops.ops.fields import integer
from tvmops.ops.geometry import ceil_div

_LARGEST_STRIDE = 64


class TransposedAxis(NamedTuple):
    outputs: int
    stride: int
    dilation: int
    before: int  # the padding, which a transposed convolution takes away from its output


class _Phase(NamedTuple):
    taps: list[int]  # in the order of the inputs that they read
    first: int  # the input under the first tap, for the phase's first output
    dilation: int


def _phases(axis: TransposedAxis, size: int) -> list[_Phase]:
    phases = []
    for phase in range(integer(1, _LARGEST_STRIDE)("a transposed convolution's stride", axis.stride)):
        reach = {tap: phase + axis.before - tap * axis.dilation for tap in reversed(range(size))}
        taps = [tap for tap, distance in reach.items() if distance % axis.stride == 0]
        first = reach[taps[0]] // axis.stride if taps else 0
        phases.append(_Phase(taps, first, axis.dilation // math.gcd(axis.dilation, axis.stride)))
    return phases


def _taps_of(filters: Constant, down: _Phase, across: _Phase) -> np.ndarray:
    """A phase that no tap reaches has its bias alone."""
    if down.taps and across.taps:
        return filters.data[:, down.taps][:, :, across.taps]
    zero = 0 if filters.zero_point is None else filters.zero_point
    shape = len(filters.data), len(down.taps) or 1, len(across.taps) or 1, filters.shape[3]
    return np.broadcast_to(zero, shape).astype(filters.data.dtype)


def _repeated(constant: Constant, data: np.ndarray) -> Constant:
    """With `data` that holds the output channels several times."""
    count = len(data) // len(constant.data)
    return Constant(data, *(x if x is None or len(x) == 1 else np.concatenate([x] * count) for x in constant[1:]))


def convolve_transposed(
    builder: Builder,
    x: Value,
    filters: Constant,
    bias: Constant | None,
    result: Number,
    axes: Sequence[TransposedAxis],
    **fields: Any,
) -> Value:
    """`x` is NHWC and `filters` OHWI, as for `Builder.convolve`."""
    checked_shape((x.shape[0], axes[0].outputs, axes[1].outputs, len(filters.data)))
    counts = [ceil_div(axis.outputs, axis.stride) for axis in axes]
    pairs = itertools.product(*map(_phases, axes, filters.shape[1:3]))
    is_grouped, parts = filters.shape[3] != x.shape[3], []

    def window(pair: Sequence[_Phase]) -> object:
        """Neighbours that read the same inputs become one convolution, unless its channels must stay in groups."""
        return object() if is_grouped else [(len(phase.taps), phase.first) for phase in pair]

    for _, neighbours in itertools.groupby(pairs, window):
        joined = list(neighbours)
        weights = _repeated(filters, np.concatenate([_taps_of(filters, *pair) for pair in joined]))
        biases = bias and _repeated(bias, np.concatenate([bias.data] * len(joined)))
        amounts = [
            (-phase.first, phase.first + count + (taps - 1) * phase.dilation - size)
            for phase, count, taps, size in zip(joined[0], counts, weights.shape[1:3], x.shape[1:3], strict=True)
        ]
        # Zero padding joins the convolution later.
        source = builder.pad(x, [(0, 0), *np.maximum(amounts, 0).tolist(), (0, 0)], x.number.zero_point)
        for axis, (before, after) in enumerate(amounts, 1):
            source = builder.take(source, axis, range(max(-before, 0), source.shape[axis] - max(-after, 0)))
        dilation = [phase.dilation for phase in joined[0]]
        parts.append(builder.convolve(source, weights, biases, result, dilation=dilation, **fields))
    y = depth_to_space(builder, builder.concatenate(parts, 3), [axis.stride for axis in axes])
    return builder.take(builder.take(y, 1, range(axes[0].outputs)), 2, range(axes[1].outputs))
