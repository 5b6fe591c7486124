"""Operators that only move elements. In a network, most become views and do no work."""

import itertools
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Self

from tvmops.errors import InputError
from tvmops.ops.base import operator
from tvmops.ops.fields import INT32_MAX, any_shape, axis_of, each, integer, parsed, real, refuse
from tvmops.ops.geometry import with_extent
from tvmops.ops.typed import AnyTypedOperator
from tvmops.ops.views import MAX_RANK, View


@operator
class Transpose(AnyTypedOperator):
    """Axis i of the output is axis `axes[i]` of the input."""

    axes: tuple[int, ...] = parsed(each(integer(0, MAX_RANK)))

    def _check(self) -> None:
        if sorted(self.axes) != list(range(len(self.input_shape))):
            raise refuse("axes", self.axes, f"a permutation of the axes of {self.input_shape}")
        super()._check()

    @cached_property
    def output_shape(self) -> tuple[int, ...]:
        return tuple(self.input_shape[axis] for axis in self.axes)

    @property
    def moves_last_axis(self) -> bool:
        return bool(self.axes) and self.axes[-1] != len(self.axes) - 1

    def as_view(self, x: View) -> View:
        return x.transposed(self.axes)

    def with_strides(self, inputs: Sequence[View], outputs: Sequence[View]) -> Self | None:
        """The fast algorithm needs contiguous rows on both sides."""
        has_rows = all(view.strides[-1] == 1 for view in (*inputs, *outputs) if self.moves_last_axis)
        return self if has_rows else None


@operator
class Reshape(AnyTypedOperator):
    """The same elements in the same order."""

    shape: tuple[int, ...] = parsed(any_shape)

    def _check(self) -> None:
        if math.prod(self.shape) != math.prod(self.input_shape):
            raise InputError(f"cannot reshape {self.input_shape} to {self.shape}")
        super()._check()

    @cached_property
    def output_shape(self) -> tuple[int, ...]:
        return self.shape

    def as_view(self, x: View) -> View | None:
        return x.reshaped(self.shape)


@operator
class Slice(AnyTypedOperator):
    """`count` positions of one axis, from `start`, a `step` apart."""

    keeps_axes = True

    axis: int = parsed(integer(-MAX_RANK, MAX_RANK))
    start: int = parsed(integer(0))
    count: int = parsed(integer(1))
    step: int = parsed(integer(-INT32_MAX), 1)

    def _check(self) -> None:
        self._settle("axis", axis_of(self.input_shape, self.axis))
        ends = self.start, self.start + (self.count - 1) * self.step
        if not self.step or not all(0 <= end < self.input_shape[self.axis] for end in ends):
            raise InputError(f"positions {ends[0]} to {ends[1]} are not on axis {self.axis} of {self.input_shape}")
        super()._check()

    @cached_property
    def output_shape(self) -> tuple[int, ...]:
        return with_extent(self.input_shape, self.axis, self.count)

    def as_view(self, x: View) -> View | None:
        return x.sliced(self.axis, self.start, self.count, self.step) if self.step > 0 else None


@operator
class Concatenate(AnyTypedOperator):
    """Joins the first input and further ones along an axis, on which those have the extents `others`."""

    keeps_axes = True

    axis: int = parsed(integer(-MAX_RANK, MAX_RANK), -1)
    others: tuple[int, ...] = parsed(each(integer(1)))

    def _check(self) -> None:
        self._settle("axis", axis_of(self.input_shape, self.axis))
        super()._check()

    @property
    def ranges(self) -> list[range]:
        """Where each input goes on the axis."""
        ends = itertools.accumulate((self.input_shape[self.axis], *self.others), initial=0)
        return [range(*pair) for pair in itertools.pairwise(ends)]

    @property
    def input_shapes(self) -> Sequence[tuple[int, ...]]:
        return [with_extent(self.input_shape, self.axis, len(part)) for part in self.ranges]

    @cached_property
    def output_shape(self) -> tuple[int, ...]:
        return with_extent(self.input_shape, self.axis, self.ranges[-1].stop)


@operator
class Pad(AnyTypedOperator):
    """Adds elements of `value` `before` and `after` each axis. A negative amount crops."""

    keeps_axes = True

    before: tuple[int, ...] = parsed(each(integer(-INT32_MAX)))
    after: tuple[int, ...] = parsed(each(integer(-INT32_MAX)))
    value: float = parsed(real, 0.0)

    def _check(self) -> None:
        fits = len(self.before) == len(self.after) == len(self.input_shape)
        if not fits or any(size + min(a, 0) + min(b, 0) < 1 for size, a, b in self.sides):
            raise refuse("(before, after)", (self.before, self.after), f"amounts that keep some of {self.input_shape}")
        super()._check()

    @property
    def sides(self) -> list[tuple[int, int, int]]:
        """(extent, before, after) of each axis."""
        return list(zip(self.input_shape, self.before, self.after, strict=True))

    @cached_property
    def output_shape(self) -> tuple[int, ...]:
        return tuple(map(sum, self.sides))
