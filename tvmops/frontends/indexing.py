"""Operations that pick, repeat or rearrange elements. Each keeps the meaning of its input's numbers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tvmops.errors import InputError
from tvmops.frontends.arithmetic import calculate, reduce
from tvmops.frontends.builder import Builder
from tvmops.frontends.values import Unsupported, Value, checked_shape
from tvmops.ops.fields import axis_of, integer
from tvmops.ops.gather.spec import Gather, Remap
from tvmops.ops.geometry import with_extent

# A map is compiled into the code, which takes time for each entry.
_LONGEST_MAP = 1 << 16


def remap(builder: Builder, x: Value, sources: Sequence[np.ndarray]) -> Value:
    """`sources` has the input's positions for each axis."""
    pairs = zip(sources, x.shape, strict=True)
    maps = [() if np.array_equal(own, np.arange(extent)) else own for own, extent in pairs]
    integer(0, _LONGEST_MAP)("the extent of an axis that is repeated or reflected", max(map(len, maps), default=0))
    return builder.move(Remap, x, sources=maps) if any(map(len, maps)) else x


def pad_from_inside(builder: Builder, x: Value, amounts: Sequence[Sequence[int]], mode: Any) -> Value:
    """`mode` is NumPy's: "reflect", "symmetric", "edge" or "wrap". Negative amounts crop first."""
    checked_shape(extent + sum(pair) for extent, pair in zip(x.shape, amounts, strict=True))
    kept = (np.arange(max(-before, 0), n - max(-after, 0)) for n, (before, after) in zip(x.shape, amounts, strict=True))
    return remap(builder, x, [np.pad(own, np.maximum(pair, 0), mode) for own, pair in zip(kept, amounts, strict=True)])


def tile(builder: Builder, x: Value, repeats: Sequence[int]) -> Value:
    shape = checked_shape(extent * count for extent, count in zip(x.shape, repeats, strict=True))
    return remap(builder, x, [np.arange(new) % old for new, old in zip(shape, x.shape, strict=True)])


def expand(builder: Builder, x: Value, shape: Sequence[int]) -> Value:
    shape = np.broadcast_shapes(x.shape, tuple(shape))
    x = builder.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    return tile(builder, x, [new // old for new, old in zip(shape, x.shape, strict=True)])


def gather(builder: Builder, x: Value, indices: Value, axis: int, by_element: bool = False) -> Value:
    axis, known = axis_of(x.shape, axis), indices.tensor.data
    extent = x.shape[axis]
    if known is not None and not -extent <= known.min() <= known.max() < extent:
        raise InputError(f"indices from {known.min()} to {known.max()} on an axis of {extent}")
    if known is None or by_element or known.size > _LONGEST_MAP:
        fields = {"index_shape": indices.shape, "index_dtype": indices.number.dtype, "by_element": by_element}
        return builder.move(Gather, x, indices, axis=axis, **fields)
    positions = known.ravel().astype("int64") % extent
    steps = set(np.diff(positions).tolist()) or {1}
    if len(steps) == 1 and (step := min(steps)):
        y = builder.take(x, axis, range(positions[0], positions[-1] + step, step))
    else:
        y = remap(builder, x, with_extent(list(map(np.arange, x.shape)), axis, positions))
    return builder.reshape(y, (*x.shape[:axis], *known.shape, *x.shape[axis + 1 :]))


def gather_nd(builder: Builder, x: Value, indices: Value, batch_axes: int = 0) -> Value:
    """The last axis of `indices` holds positions on the axes of `x` that follow the batch axes."""
    end = batch_axes + indices.shape[-1]
    extents = np.array(x.shape[batch_axes:end])
    wrapped = calculate(builder, "modulo", indices, extents)
    strides = [math.prod(extents[axis + 1 :]) for axis in range(len(extents))]
    flat = reduce(builder, "sum", calculate(builder, "multiply", wrapped, strides), [-1], keeps_axes=False)
    if batch_axes:
        starts = np.arange(math.prod(x.shape[:batch_axes])) * extents.prod()
        flat = calculate(
            builder, "add", flat, starts.reshape(x.shape[:batch_axes] + (1,) * (len(flat.shape) - batch_axes))
        )
    return gather(builder, builder.reshape(x, (-1, *x.shape[end:])), flat, 0)


def rearranged(builder: Builder, x: Value, split: Sequence[int], axes: Sequence[int], joined: Sequence[int]) -> Value:
    return builder.reshape(builder.transpose(builder.reshape(x, split), *axes), joined)


def depth_to_space(builder: Builder, x: Value, block: Sequence[int], channel_first: bool = False) -> Value:
    """Of NHWC. The channels are (row, column, channel), or (channel, row, column) if `channel_first`."""
    batch, height, width, _ = x.shape
    split, axes = ((-1, *block), (0, 1, 4, 2, 5, 3)) if channel_first else ((*block, -1), (0, 1, 3, 2, 4, 5))
    return rearranged(
        builder, x, (batch, height, width, *split), axes, (batch, height * block[0], width * block[1], -1)
    )


def space_to_depth(builder: Builder, x: Value, block: int, channel_first: bool = False) -> Value:
    """The inverse of `depth_to_space`."""
    batch, height, width, channels = x.shape
    if height % block or width % block:
        raise Unsupported(f"blocks of {block} on an image of {height}×{width}")
    rows, columns = height // block, width // block
    axes = (0, 1, 3, 5, 2, 4) if channel_first else (0, 1, 3, 2, 4, 5)
    return rearranged(builder, x, (batch, rows, block, columns, block, channels), axes, (batch, rows, columns, -1))


def stack(builder: Builder, parts: Sequence[Value], axis: int) -> Value:
    shape = np.expand_dims(np.broadcast_to(0, parts[0].shape), axis).shape
    return builder.concatenate([builder.reshape(part, shape) for part in parts], axis)


def unstack(builder: Builder, x: Value, axis: int) -> list[Value]:
    axis = axis_of(x.shape, axis)
    parts = builder.split(x, axis, [1] * x.shape[axis])
    return [builder.reshape(part, x.shape[:axis] + x.shape[axis + 1 :]) for part in parts]
