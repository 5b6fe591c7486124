"""A model's tensors while it is read."""

import math
from typing import NamedTuple

import numpy as np

from tvmops.errors import InputError
from tvmops.ops.base import check_size
from tvmops.ops.fields import integer
from tvmops.ops.graph import FLOAT32, Buffer, Number
from tvmops.ops.quantization import Quant

MAX_RANK = 8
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


def quantized(dtype: str, scale: float, zero_point: int) -> Number:
    if dtype not in EIGHT_BITS:
        raise Unsupported(f"{dtype} tensors")
    limits = np.iinfo(dtype)
    return Number(
        dtype, Quant(input_scale=scale).input_scale, integer(limits.min, limits.max)("zero point", zero_point)
    )


class Value(NamedTuple):
    """A tensor that is computed. It has the model's shape, and lies in memory with its axes in `order`.

    So a transposition only changes `order`, and data moves when an operator needs it in another.
    """

    buffer: Buffer
    shape: tuple[int, ...]
    order: tuple[int, ...]
    number: Number

    @classmethod
    def new(cls, shape: tuple[int, ...], number: Number, data: np.ndarray | None = None) -> "Value":
        shape = checked_shape(shape)
        return cls(Buffer(math.prod(shape), number.dtype, data), shape, tuple(range(len(shape))), number)

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.order)

    def transposed(self, *axes: int) -> "Value":
        if sorted(axes) != sorted(self.order):
            raise Unsupported(f"the permutation {list(axes)} of a tensor of shape {self.shape}")
        return self._replace(shape=tuple(self.shape[axis] for axis in axes), order=tuple(map(axes.index, self.order)))

    def stored(self, array: np.ndarray) -> np.ndarray:
        """The buffer's content, for an array in the model's form."""
        return array.reshape(self.shape).transpose(self.order).ravel()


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
        if self.scale is None or self.zero_point is None or self.scale.size * self.zero_point.size > 1:
            if self.scale is None and self.data.dtype.name in EIGHT_BITS:
                return Value.new(self.shape, Number(self.data.dtype.name), self.data.ravel())
            return Value.new(self.shape, FLOAT32, self.real.ravel())
        number = quantized(self.data.dtype.name, self.scale.item(), self.zero_point.item())
        return Value.new(self.shape, number, self.data.ravel())


Operand = Value | Constant


def value_of(operand: Operand) -> Value:
    return operand.as_value() if isinstance(operand, Constant) else operand


def constant_of(operand: Operand, what: str) -> Constant:
    if not isinstance(operand, Constant):
        raise Unsupported(f"{what} that the model computes; only constant ones")
    return operand
