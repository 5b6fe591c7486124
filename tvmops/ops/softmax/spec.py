"""Softmax."""

import math

from tvmops.ops.base import operator
from tvmops.ops.fields import axis_of, boolean, integer, parsed, refuse
from tvmops.ops.typed import TypedOperator
from tvmops.ops.views import MAX_RANK


@operator
class Softmax(TypedOperator):
    """Of floats along one axis, computed in float32."""

    keeps_axes = True

    axis: int = parsed(integer(-MAX_RANK, MAX_RANK), -1)
    is_logarithm: bool = parsed(boolean, False)

    def _check(self) -> None:
        self._settle("axis", axis_of(self.input_shape, self.axis))
        if not self.is_float:
            raise refuse("dtype", self.dtype, "a float for Softmax")
        super()._check()

    @property
    def flop(self) -> int:
        return 3 * math.prod(self.input_shape)
