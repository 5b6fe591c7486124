"""Operators that compute each output from the inputs at the same place. They run alone, or fused into a producer."""

import dataclasses
import math
from functools import cached_property
from typing import Any

import numpy as np

from tvmops.errors import InputError
from tvmops.ops.base import operator
from tvmops.ops.fields import (
    INT32_MAX,
    any_shape,
    boolean,
    check_broadcast,
    choice,
    dtype_choice,
    integer,
    integers,
    parsed,
    real,
    refuse,
)
from tvmops.ops.functions import DYADIC, PLAIN
from tvmops.ops.typed import ALL_DTYPES, DTYPES, Activated, AnyTypedOperator, TypedOperator
from tvmops.ops.views import View


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Elementwise(TypedOperator):
    keeps_axes = True

    @cached_property
    def output_shape(self) -> tuple[int, ...]:
        return tuple(max(extents) for extents in zip(*self.input_shapes, strict=True))

    @property
    def flop(self) -> int:
        return math.prod(self.output_shape)


@operator
class Activate(Elementwise, Activated):
    """The activation alone, of floats. `Lookup` is its 8-bit form."""

    @property
    def kind(self) -> str:
        return self.activation.name if self.activation else "copy"


@operator
class Binary(Elementwise, Activated):
    """A function of `functions.DYADIC` on the input and an operand, each repeated along its axes of 1.

    Under Quant, the operand has the weights' scale and zero point, and a product is requantized like a convolution's
    sum. A sum or difference is `(a × input + b × operand + c) >> shift`, given as `linear`, plus the output's zero
    point. Without `linear` it follows TFLite, which rescales both sides to 20 more bits, and then their sum.
    """

    function: str = parsed(choice(*DYADIC))
    operand_shape: tuple[int, ...] = parsed(any_shape)
    linear: tuple[int, int, int, int] | None = parsed(integers(-INT32_MAX, (4,), "(a, b, c, shift)"), None)

    def _check(self) -> None:
        if not (self.is_float or DYADIC[self.function].takes_integers):
            raise refuse("dtype", self.dtype, f"a float for {self.function!r}")
        check_broadcast(*self.input_shapes)
        super()._check()

    @property
    def input_shapes(self) -> tuple[tuple[int, ...], ...]:
        return self.input_shape, self.operand_shape

    @property
    def kind(self) -> str:
        return self.function


@operator
class Map(AnyTypedOperator, Elementwise):
    """A function of `functions.PLAIN`. Its inputs are each repeated along their axes of 1."""

    function: str = parsed(choice(*PLAIN))
    operand_shape: tuple[int, ...] | None = parsed(any_shape, None)
    condition_shape: tuple[int, ...] | None = parsed(any_shape, None)

    def _check(self) -> None:
        if np.dtype(self.dtype).kind not in PLAIN[self.function].kinds:
            raise InputError(f"{self.function!r} does not take {self.dtype}")
        if len(self.input_shapes) != PLAIN[self.function].arity:
            raise InputError(f"{self.function!r} takes {PLAIN[self.function].arity} inputs")
        check_broadcast(*self.input_shapes)
        super()._check()

    @property
    def input_shapes(self) -> list[tuple[int, ...]]:
        return [shape for shape in (self.input_shape, self.operand_shape, self.condition_shape) if shape is not None]

    @cached_property
    def inputs(self) -> tuple[View, ...]:
        return tuple(map(View.dense, self.input_shapes, (self.dtype, self.dtype, "bool")))

    @property
    def result_dtype(self) -> str:
        return "bool" if PLAIN[self.function].gives_bool else self.dtype

    @property
    def kind(self) -> str:
        return self.function


@operator
class Cast(AnyTypedOperator, Elementwise):
    """Integers wrap. A float is cut towards zero and saturates, and NaN gives the least integer."""

    output_dtype: str = parsed(dtype_choice(*ALL_DTYPES))

    @property
    def result_dtype(self) -> str:
        return self.output_dtype

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest float32 in an integer output's range."""
        limits = np.iinfo(self.output_dtype)
        return float(limits.min), float(np.nextafter(np.float32(limits.max + 1), np.float32(0)))


def _table(name: str, value: Any) -> bytes:
    if not isinstance(value, bytes) or len(value) != 256:
        raise refuse(name, value, "256 bytes")
    return value


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Retyping(Elementwise):
    output_dtype: str = parsed(dtype_choice(*DTYPES))

    @property
    def result_dtype(self) -> str:
        return self.output_dtype


@operator
class Lookup(Retyping):
    """Any function from 8 bits to 8 bits. `table` has the output's byte for each input byte, from 0 to 255."""

    table: bytes = parsed(_table)

    @property
    def entries(self) -> np.ndarray:
        return np.frombuffer(self.table, self.output_dtype)


@operator
class Convert(Retyping):
    """Quantizes, dequantizes, or changes a float's width. `scale` and `zero_point` are those of the integer side.

    Quantizing divides in float32, rounds ties to even unless `ties_away`, and saturates. NaN gives the least integer.
    """

    scale: float = parsed(real, 1.0)
    zero_point: int = parsed(integer(-128, 255), 0)
    ties_away: bool = parsed(boolean, False)

    @property
    def kind(self) -> str:
        return "dequantize" if not self.is_float else "cast" if self.output_dtype.startswith("float") else "quantize"


def codes(dtype: str) -> np.ndarray:
    """Every 8-bit value, in the order of a `Lookup`'s table."""
    return np.arange(256, dtype="uint8").view(dtype).astype("int64")
