"""Arithmetic and reductions on plain tensors: float32, or integers and booleans that have no scale."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tvmops.frontends.builder import Builder
from tvmops.frontends.values import Constant, Unsupported, Value
from tvmops.graph.tensors import FLOAT32, Number
from tvmops.ops import Activation
from tvmops.ops.elementwise.spec import Cast, Map
from tvmops.ops.fields import axes_of
from tvmops.ops.functions import DYADIC, UNARY
from tvmops.ops.reduction.spec import Normalize, Rank, Reduce


def calculate(builder: Builder, function: str, *operands: Any) -> Value:
    """Any function of `ops.functions`, with broadcasting. Numbers and arrays take the dtype of the first tensor."""
    dtype = next(x.number.dtype for x in operands if isinstance(x, Value))
    values = [x if isinstance(x, Value) else Constant(np.asarray(x).astype(dtype)).as_value() for x in operands]
    if len({x.number.dtype for x in values[:2]}) > 1:
        raise Unsupported(f"inputs of different dtypes, {values[0].number.dtype} and {values[1].number.dtype}")
    if dtype == "float32" and function in DYADIC:
        return builder.binary(function, values[0], values[1], FLOAT32)
    if dtype == "float32" and function in UNARY:
        return builder.activate(values[0], Activation(function), FLOAT32)
    values = builder.of_one_rank(values)
    shapes = dict(zip(("input_shape", "operand_shape", "condition_shape"), (x.shape for x in values), strict=False))
    op = Map(function=function, dtype=dtype, **shapes)
    return builder.emit(op, values, Number(op.result_dtype))


def cast(builder: Builder, x: Value, dtype: str) -> Value:
    if dtype == x.number.dtype:
        return x
    return builder.emit(Cast(x.shape, dtype=x.number.dtype, output_dtype=dtype), [x], Number(dtype))


def power(builder: Builder, x: Value, exponent: Value) -> Value:
    if not x.number.is_float:
        raise Unsupported("a base that is an integer")
    known = exponent.tensor.data
    is_scalar = known is not None and known.size == 1 and known.ndim <= len(x.shape)
    value = known.item() if known is not None and is_scalar else None
    if value == 3:
        return calculate(builder, "multiply", calculate(builder, "square", x), x)
    if value in (2, 0.5, -0.5):
        return calculate(builder, {2: "square", 0.5: "sqrt", -0.5: "rsqrt"}[value], x)
    return calculate(builder, "power", x, cast(builder, exponent, "float32"))


def _without(builder: Builder, y: Value, axes: Sequence[int]) -> Value:
    return builder.reshape(y, [extent for axis, extent in enumerate(y.shape) if axis not in axes_of(y.shape, axes)])


def reduce(builder: Builder, function: str, x: Value, axes: Sequence[int], keeps_axes: bool = True) -> Value:
    """Of booleans, "max" is any and "min" is all."""
    if not axes:
        return x
    if x.number.dtype == "bool":
        return cast(builder, reduce(builder, function, cast(builder, x, "uint8"), axes, keeps_axes), "bool")
    y = builder.move(Reduce, x, function=function, axes=list(axes))
    return y if keeps_axes else _without(builder, y, axes)


def rank(builder: Builder, x: Value, axis: int, keeps_axis: bool = True, **fields: Any) -> Value:
    """`fields` are Rank's. A scale does not change the order, so `x` may have one."""
    op = Rank(x.shape, dtype=x.number.dtype, axes=[axis], **fields)
    y = builder.emit(op, [x], Number(op.output_dtype))
    return y if keeps_axis else _without(builder, y, [axis])


def normalize(builder: Builder, x: Value, axes: Sequence[int], epsilon: float, is_centred: bool = True) -> Value:
    return builder.move(Normalize, x, axes=list(axes), epsilon=epsilon, is_centred=is_centred)
