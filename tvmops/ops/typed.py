"""Operators whose fields start with the shape and the number format of their input."""

import dataclasses
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from tvmops.errors import InputError
from tvmops.ops.activation import Activation, parse_activation
from tvmops.ops.base import Operator
from tvmops.ops.fields import any_shape, dtype_choice, integer, parsed, refuse
from tvmops.ops.quantization import FixedPoint, Quant, parse_quant
from tvmops.ops.views import View

DTYPES = ("float32", "float16", "int8", "uint8", "int16")
ALL_DTYPES = (*DTYPES, "uint16", "int32", "uint32", "int64", "bool")


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class TypedOperator(Operator):
    """The first argument is the first input's shape. Unless a subclass says otherwise, the output is like it."""

    input_shape: tuple[int, ...] = parsed(any_shape)
    dtype: str = parsed(dtype_choice(*DTYPES), "float32")
    quant: Quant | FixedPoint | None = parsed(parse_quant, None)

    def __init__(self, /, input_shape: Any = dataclasses.MISSING, **fields: Any) -> None:
        super().__init__(input_shape=input_shape, **fields)

    def _check(self) -> None:
        self._check_quant()
        super()._check()

    def _check_quant(self) -> None:
        if self.quant is None and self.dtype in ("int8", "uint8"):
            self._settle("quant", Quant())
        if isinstance(self.quant, Quant):
            if self.dtype not in ("int8", "uint8"):
                raise refuse("dtype", self.dtype, "'int8' or 'uint8' under Quant")
            for name in ("input_zero_point", "output_zero_point", "qmin", "qmax"):
                self._check_representable(name, self.dtype)
        elif isinstance(self.quant, FixedPoint):
            if self.dtype not in ("int8", "int16"):
                raise refuse("dtype", self.dtype, "'int8' or 'int16' under FixedPoint")
            integer(1, np.iinfo(self.dtype).bits - 1)("fractional_bits", self.quant.fractional_bits)

    def _check_representable(self, name: str, dtype: str) -> None:
        value, limits = getattr(self.quant, name), np.iinfo(dtype)
        if value is not None and not limits.min <= value <= limits.max:
            raise refuse(name, value, f"from {limits.min} to {limits.max} for {dtype}")

    @cached_property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    @property
    def input_shapes(self) -> Sequence[tuple[int, ...]]:
        return (self.input_shape,)

    @cached_property
    def output_shape(self) -> tuple[int, ...]:
        return self.input_shape

    @property
    def result_dtype(self) -> str:
        return self.dtype

    @cached_property
    def inputs(self) -> tuple[View, ...]:
        return tuple(View.dense(shape, self.dtype) for shape in self.input_shapes)

    @cached_property
    def outputs(self) -> tuple[View, ...]:
        return (View.dense(self.output_shape, self.result_dtype),)

    def tuning_form(self) -> Self:
        return self.replace(**self._tuning_changes())

    def _tuning_changes(self) -> dict[str, Any]:
        if isinstance(self.quant, Quant):
            return {"quant": Quant(rounding=self.quant.rounding)}
        return {"quant": FixedPoint(4)} if self.quant else {}

    def _given(self) -> dict[str, Any]:
        return {name: value for name, value in super()._given().items() if value != Quant()}

    def __repr__(self) -> str:
        return super().__repr__().replace("input_shape=", "", 1)


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class AnyTypedOperator(TypedOperator):
    """One that also takes wide integers and booleans. It sees no scales."""

    dtype: str = parsed(dtype_choice(*ALL_DTYPES), "float32")


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Activated(TypedOperator):
    """An operator that computes new values and passes them through an activation."""

    activation: Activation | None = parsed(parse_activation, None)

    def _check(self) -> None:
        super()._check()
        if self.is_float:
            return
        if self.quant is None:
            raise refuse("quant", None, "a FixedPoint for dtype 'int16'")
        if self.activation and self.activation.bounds is None:
            raise refuse("activation", self.activation.name, f"a clamp, such as 'relu', for dtype {self.dtype!r}")
        low, high = self.integer_bounds
        if low > high:
            raise InputError(f"activation {self.activation} leaves no value between qmin and qmax")

    @property
    def integer_bounds(self) -> tuple[int, int]:
        """The least and greatest output of an integer operator: its activation, intersected with qmin and qmax."""
        limits = np.iinfo(self.dtype)
        qmin, qmax = limits.min, limits.max
        if isinstance(self.quant, Quant):
            scale, zero_point = self.quant.output_scale, self.quant.output_zero_point
            qmin = qmin if self.quant.qmin is None else self.quant.qmin
            qmax = qmax if self.quant.qmax is None else self.quant.qmax
        else:
            assert self.quant is not None
            scale, zero_point = 2.0**-self.quant.fractional_bits, 0

        def quantize(bound: float) -> int:
            with np.errstate(over="ignore"):
                steps = float(np.clip(np.float32(bound) / np.float32(scale), -(2**17), 2**17))
            rounded = int(math.copysign(math.floor(abs(steps) + 0.5), steps))
            return min(max(zero_point + rounded, limits.min), limits.max)

        low, high = (self.activation and self.activation.bounds) or (-math.inf, math.inf)
        return max(quantize(low), qmin), min(quantize(high), qmax)

    def _tuning_changes(self) -> dict[str, Any]:
        # A clamp costs next to nothing, so all clamps share the records of the bare operator.
        costly = self.activation and self.activation.bounds is None and self.activation.name
        return super()._tuning_changes() | {"activation": costly or None}
