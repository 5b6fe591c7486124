"""The product of two computed matrices. With constant weights, it is a pointwise `Conv2d` instead."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Self

from tvmops.errors import InputError
from tvmops.ops.base import operator
from tvmops.ops.fields import any_shape, check_broadcast, parsed, refuse
from tvmops.ops.typed import AnyTypedOperator
from tvmops.ops.views import View


@operator
class MatMul(AnyTypedOperator):
    """(..., rows, depth) by (..., depth, columns). The leading axes broadcast."""

    operand_shape: tuple[int, ...] = parsed(any_shape)

    def _check(self) -> None:
        first, second = self.input_shapes
        if min(len(first), len(second)) < 2 or first[-1] != second[-2]:
            raise InputError(f"cannot multiply matrices of shapes {first} and {second}")
        if self.dtype not in ("float32", "float16", "int32", "int64"):
            raise refuse("dtype", self.dtype, "a float, int32 or int64 for MatMul")
        check_broadcast(first[:-2], second[:-2])
        super()._check()

    @property
    def input_shapes(self) -> tuple[tuple[int, ...], ...]:
        return self.input_shape, self.operand_shape

    @cached_property
    def output_shape(self) -> tuple[int, ...]:
        first, second = self.input_shapes
        return (*map(max, first[:-2], second[:-2]), first[-2], second[-1])

    def with_strides(self, inputs: Sequence[View], outputs: Sequence[View]) -> Self | None:
        """A register tile loads vectors of the second matrix's rows, and single elements of the first."""
        has_rows = all(view.strides[-1] == 1 or view.shape[-1] == 1 for view in (inputs[1], outputs[0]))
        return self if has_rows else None

    @property
    def flop(self) -> int:
        return 2 * math.prod(self.output_shape) * self.input_shape[-1]
