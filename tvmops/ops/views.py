"""A tensor's shape, and the index map that says where its elements lie in a flat buffer."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tvmops.errors import InputError
from tvmops.ops.geometry import Extent

# Kernels index with int32. The margin leaves room for tiles that are rounded up.
MAX_ELEMENTS = 2**31 - 2**24
MAX_RANK = 8


def check_size(what: str, elements: int) -> None:
    if elements > MAX_ELEMENTS:
        raise InputError(f"{what} would have {elements:,} elements; the limit is {MAX_ELEMENTS:,}")


class View(NamedTuple):
    """Element `i` lies at `offset + Σ strides × i`, counted in elements. A stride of 0 repeats it along that axis."""

    shape: tuple[Extent, ...]
    dtype: str
    strides: tuple[Extent, ...]
    offset: int = 0

    @classmethod
    def dense(cls, shape: Sequence[Extent], dtype: str, order: Sequence[int] | None = None) -> "View":
        """Without gaps. `order` lists the axes from the slowest to the fastest."""
        strides, step = [0] * len(shape), 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis], step = step, step * shape[axis]
        return cls(tuple(shape), dtype, tuple(strides))

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def elements(self) -> Extent:
        return math.prod(self.shape)

    @property
    def span(self) -> Extent:
        """Elements from the first to the last, gaps included."""
        return sum((extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True)) + 1

    @property
    def order(self) -> tuple[int, ...]:
        """The axes from the slowest to the fastest. Those of extent 1 come first."""
        return tuple(sorted(range(len(self.shape)), key=lambda axis: (self.shape[axis] > 1, -self.strides[axis])))

    @property
    def is_compact(self) -> bool:
        """Whether it has neither gaps nor repeats, in whatever order."""
        return self.lies_like(View.dense(self.shape, self.dtype, self.order))

    @property
    def is_dense(self) -> bool:
        """Whether it is a C-contiguous array."""
        return self.lies_like(View.dense(self.shape, self.dtype))

    def lies_like(self, other: "View") -> bool:
        """Whether the strides that matter are the same."""
        return all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, other.strides, strict=True))

    def address(self, index: Sequence[Extent]) -> Extent:
        return sum((i * stride for i, stride in zip(index, self.strides, strict=True)), self.offset)

    def array(self, storage: np.ndarray) -> np.ndarray:
        """The tensor inside a contiguous array, without a copy."""
        strides = [stride * storage.itemsize for stride in self.strides]
        return np.ndarray(self.shape, storage.dtype, storage, self.offset * storage.itemsize, strides)

    def transposed(self, axes: Sequence[int]) -> "View":
        return self._replace(shape=tuple(self.shape[a] for a in axes), strides=tuple(self.strides[a] for a in axes))

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> "View":
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * step
        return View(tuple(shape), self.dtype, tuple(strides), self.offset + start * self.strides[axis])

    def broadcast_to(self, shape: Sequence[int]) -> "View":
        strides = (stride * (own > 1) for own, stride in zip(self.shape, self.strides, strict=True))
        return self._replace(shape=tuple(shape), strides=tuple(strides))

    def reshaped(self, shape: Sequence[int]) -> "View | None":
        """The same elements in the same logical order. None if axes would have to merge that do not lie together."""
        (merged,) = merge_axes(self)
        runs = list(zip(merged.shape, merged.strides, strict=True))
        strides, left, stride = [], 1, 1
        for extent in reversed(shape):
            if left == 1 and extent > 1:
                left, stride = runs.pop()
            if left % extent:
                return None
            strides.append(stride)
            left, stride = left // extent, stride * extent
        return self._replace(shape=tuple(shape), strides=tuple(strides[::-1]))

    def carried(self, source: "View", destination: "View") -> "View | None":
        """This view in the axes of `destination`, if strides can express that.

        It has the shape of `source`. That and `destination` are compact views of the same elements, and the result
        pairs each element of `destination` with what this view paired with it in `source`.
        """
        in_memory_order = self.transposed(source.order).reshaped(destination.transposed(destination.order).shape)
        return in_memory_order and in_memory_order.transposed(inverse(destination.order))

    def moved(self, source: "View", destination: "View") -> "View | None":
        """This view of the buffer that `source` fills, once those elements lie as in `destination`.

        None if one of its axes would run across a gap.
        """
        old, new = merge_axes(source.transposed(source.order), destination.transposed(source.order))

        def position(address: int) -> np.ndarray:
            return np.array([address // stride % extent for extent, stride in zip(old.shape, old.strides, strict=True)])

        axes = list(zip(self.shape, self.strides, strict=True))
        last = position(self.offset) + sum((extent - 1) * position(stride) for extent, stride in axes)
        if (last >= old.shape).any():
            return None
        strides = (stride if extent == 1 else int(position(stride) @ new.strides) for extent, stride in axes)
        return View(self.shape, self.dtype, tuple(strides), new.address(position(self.offset).tolist()))


def inverse(axes: Sequence[int]) -> tuple[int, ...]:
    """Of a permutation."""
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def merge_axes(*views: View) -> list[View]:
    """Views of one shape, without their axes of 1, and with the neighbours merged that lie together in all."""
    shape: list[int] = []
    columns: list[list[int]] = []
    for axis, extent in enumerate(views[0].shape):
        strides = [view.strides[axis] for view in views]
        if extent > 1 and columns and columns[-1] == [stride * extent for stride in strides]:
            shape[-1], columns[-1] = shape[-1] * extent, strides
        elif extent > 1:
            shape.append(extent)
            columns.append(strides)
    return [v._replace(shape=tuple(shape), strides=tuple(c[i] for c in columns)) for i, v in enumerate(views)]
