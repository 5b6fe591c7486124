"""Operators that pick elements by their indices."""

from collections.abc import Sequence
from functools import cached_property

from tvmops.ops.base import operator
from tvmops.ops.fields import any_shape, axis_of, boolean, dtype_choice, each, integer, parsed, refuse
from tvmops.ops.geometry import with_extent
from tvmops.ops.typed import AnyTypedOperator
from tvmops.ops.views import MAX_RANK, View


@operator
class Remap(AnyTypedOperator):
    """Position i of an axis is the input's `sources[axis][i]`. An axis with no sources stays as it is.

    Tiling, broadcasting and padding by reflection are such maps. The schedule knows them while it compiles.
    """

    keeps_axes = True

    sources: tuple[tuple[int, ...], ...] = parsed(each(each(integer(0))))

    def _check(self) -> None:
        pairs = zip(self.sources, self.input_shape, strict=False)
        if len(self.sources) != len(self.input_shape) or any(max(own, default=0) >= extent for own, extent in pairs):
            raise refuse("sources", self.sources, f"positions on each axis of {self.input_shape}")
        super()._check()

    @cached_property
    def output_shape(self) -> tuple[int, ...]:
        return tuple(len(own) or extent for own, extent in zip(self.sources, self.input_shape, strict=True))


@operator
class Gather(AnyTypedOperator):
    """NumPy's `take` with indices from a second input, or if `by_element` its `take_along_axis`.

    A negative index counts from the end. One that is still outside the axis takes the nearest element.
    """

    axis: int = parsed(integer(-MAX_RANK, MAX_RANK))
    index_shape: tuple[int, ...] = parsed(any_shape)
    index_dtype: str = parsed(dtype_choice("int32", "int64"), "int64")
    by_element: bool = parsed(boolean, False)

    def _check(self) -> None:
        self._settle("axis", axis_of(self.input_shape, self.axis))
        if self.by_element and not _lies_within(self.index_shape, with_extent(self.input_shape, self.axis, 2**31)):
            raise refuse("index_shape", self.index_shape, f"one within {self.input_shape} on the other axes")
        any_shape("the output's shape", self.output_shape)
        super()._check()

    @cached_property
    def inputs(self) -> tuple[View, ...]:
        return View.dense(self.input_shape, self.dtype), View.dense(self.index_shape, self.index_dtype)

    @cached_property
    def output_shape(self) -> tuple[int, ...]:
        if self.by_element:
            return self.index_shape
        return (*self.input_shape[: self.axis], *self.index_shape, *self.input_shape[self.axis + 1 :])


def _lies_within(shape: Sequence[int], limits: Sequence[int]) -> bool:
    return len(shape) == len(limits) and all(extent <= limit for extent, limit in zip(shape, limits, strict=True))
