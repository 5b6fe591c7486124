"""Operators that combine the elements along some axes. Those axes stay, so that a result broadcasts with the input."""

import dataclasses
import math
from functools import cached_property

from tvmops.ops.base import operator
from tvmops.ops.fields import axes_of, boolean, choice, dtype_choice, each, integer, parsed, real, refuse
from tvmops.ops.typed import AnyTypedOperator
from tvmops.ops.views import MAX_RANK

# Ranking takes time in proportion to the square of this.
_MOST_RANKED = 1 << 16


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class AlongAxes(AnyTypedOperator):
    keeps_axes = True

    axes: tuple[int, ...] = parsed(each(integer(-MAX_RANK, MAX_RANK)))

    def _check(self) -> None:
        self._settle("axes", axes_of(self.input_shape, self.axes))
        if not self.axes:
            raise refuse("axes", self.axes, "at least one axis")
        if self.dtype == "bool":
            raise refuse("dtype", self.dtype, f"a number for {type(self).__name__}")
        super()._check()

    @property
    def count(self) -> int:
        """Of the elements that are combined."""
        return math.prod(self.input_shape[axis] for axis in self.axes)

    def shape_with(self, extent: int) -> tuple[int, ...]:
        return tuple(extent if axis in self.axes else own for axis, own in enumerate(self.input_shape))

    @property
    def flop(self) -> int:
        return math.prod(self.input_shape)


@operator
class Reduce(AlongAxes):
    """Integers wrap. NaN passes through every function."""

    function: str = parsed(choice("sum", "mean", "product", "max", "min"))

    def _check(self) -> None:
        if self.function == "mean" and not self.is_float:
            raise refuse("dtype", self.dtype, "a float for a mean")
        super()._check()

    @cached_property
    def output_shape(self) -> tuple[int, ...]:
        return self.shape_with(1)

    @property
    def kind(self) -> str:
        return f"reduce {self.function}"


@operator
class Rank(AlongAxes):
    """The positions of the `best` greatest elements of one axis, in order, or of the least. One is argmax or argmin.

    NaN ranks first. Of equal elements the first ranks higher, unless `prefers_last`.
    """

    best: int = parsed(integer(1), 1)
    takes_least: bool = parsed(boolean, False)
    prefers_last: bool = parsed(boolean, False)
    output_dtype: str = parsed(dtype_choice("int32", "int64"), "int64")

    def _check(self) -> None:
        super()._check()
        if len(self.axes) != 1:
            raise refuse("axes", self.axes, "a single axis")
        integer(1, self.count)("the number of best elements", self.best)
        integer(1, _MOST_RANKED)(
            "the length of an axis whose top elements are sought", self.count if self.best > 1 else 1
        )

    @cached_property
    def output_shape(self) -> tuple[int, ...]:
        return self.shape_with(self.best)

    @property
    def result_dtype(self) -> str:
        return self.output_dtype

    @property
    def kind(self) -> str:
        return "top k" if self.best > 1 else "argmin" if self.takes_least else "argmax"


@operator
class Normalize(AlongAxes):
    """(x - mean) / √(variance + epsilon). Unless `is_centred`, the mean counts as 0, which is RMS normalization."""

    epsilon: float = parsed(real)
    is_centred: bool = parsed(boolean, True)

    def _check(self) -> None:
        if not self.is_float:
            raise refuse("dtype", self.dtype, "a float for Normalize")
        super()._check()
