"""Transposed convolutions whose output size is given, as both formats can give it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tvmops.frontends.builder import Builder
from tvmops.frontends.values import Constant, Value
from tvmops.graph.tensors import Number
from tvmops.ops.transposed.spec import Spread, padding_fields


class TransposedAxis(NamedTuple):
    outputs: int
    stride: int
    dilation: int
    before: int  # the padding, which a transposed convolution takes away from its output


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
    spreads = []
    for (outputs, *steps), taps, size in zip(axes, filters.shape[1:3], x.shape[1:3], strict=True):
        uncut = Spread(taps, *steps, after=0)  # type: ignore[misc]
        spreads.append(uncut._replace(after=uncut.outputs(size) - outputs))
    fields |= {"stride": [axis.stride for axis in axes], "dilation": [axis.dilation for axis in axes]}
    return builder.convolve(x, filters, bias, result, is_transposed=True, **fields | padding_fields(*spreads))
