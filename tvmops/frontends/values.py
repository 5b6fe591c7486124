"""A model's tensors while it is read."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tvmops.errors import InputError
from tvmops.graph.tensors import FLOAT32, Number, Tensor
from tvmops.ops import View
from tvmops.ops.fields import integer
from tvmops.ops.quantization import Quant
from tvmops.ops.typed import ALL_DTYPES
from tvmops.ops.views import MAX_RANK, check_size

EIGHT_BITS = ("int8", "uint8")


class Unsupported(InputError):
    """A node, or a form of one, that tvmops does not have."""


def checked_shape(extents: object) -> tuple[int, ...]:
    shape = tuple(integer(0)("an extent", extent) for extent in extents)  # type: ignore[attr-defined]
    if 0 in shape:
        raise Unsupported(f"an empty tensor, of shape {shape}")
    integer(0, MAX_RANK)("a tensor's rank", len(shape))
    check_size(f"a tensor of shape {shape}", math.prod(shape))
    return shape


def plain_number(dtype: str) -> Number:
    if dtype not in ALL_DTYPES:
        raise Unsupported(f"{dtype} tensors")
    return Number(dtype)


def quantized(dtype: str, scale: float, zero_point: int) -> Number:
    if dtype not in EIGHT_BITS:
        raise Unsupported(f"{dtype} tensors")
    limits = np.iinfo(dtype)
    return Number(
        dtype, Quant(input_scale=scale).input_scale, integer(limits.min, limits.max)("zero point", zero_point)
    )


class Value(NamedTuple):
    """A tensor of the graph, and what its elements mean."""

    tensor: Tensor
    number: Number

    @classmethod
    def new(cls, shape: Sequence[int], number: Number) -> "Value":
        return cls(Tensor.new(View.dense(checked_shape(shape), number.dtype)), number)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape


class Constant(NamedTuple):
    """With a `scale`, it is quantized. That and `zero_point` broadcast with the data."""

    data: np.ndarray
    scale: np.ndarray | None = None
    zero_point: np.ndarray | None = None

    @classmethod
    def quantized(cls, data: np.ndarray, scale: np.ndarray, zero_point: np.ndarray, axis: int) -> "Constant":
        def along_axis(values: np.ndarray) -> np.ndarray:
            shape = [1] * data.ndim
            if values.size > 1:
                shape[axis] = data.shape[axis]
            return values.reshape(shape)

        return cls(data, along_axis(scale.astype("float32")), along_axis(zero_point.astype("int64")))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def real(self) -> np.ndarray:
        if self.scale is None:
            return self.data.astype("float32", copy=False)
        return (self.data - self.zero_point).astype("float32") * self.scale

    def transposed(self, *axes: int) -> "Constant":
        return Constant(*(part if part is None else part.transpose(axes) for part in self))  # type: ignore[arg-type]

    def with_axes(self, *axes: int) -> "Constant":
        """With new axes of 1 at these positions."""
        return Constant(*(part if part is None else np.expand_dims(part, axes) for part in self))  # type: ignore[arg-type]

    def as_value(self) -> Value:
        checked_shape(self.shape)
        if self.scale is None and self.data.dtype.kind in "iub":
            return Value(Tensor.constant(self.data), plain_number(self.data.dtype.name))
        if self.scale is None or self.zero_point is None or self.scale.size * self.zero_point.size > 1:
            return Value(Tensor.constant(np.asarray(self.real)), FLOAT32)
        number = quantized(self.data.dtype.name, self.scale.item(), self.zero_point.item())
        return Value(Tensor.constant(self.data), number)


Operand = Value | Constant


def value_of(operand: Operand) -> Value:
    return operand.as_value() if isinstance(operand, Constant) else operand


def constant_of(operand: Operand, what: str) -> Constant:
    if not isinstance(operand, Constant):
        raise Unsupported(f"{what} that the model computes; only constant ones")
    return operand
