"""Turns the operations of either file format into nodes.

An operation runs on integers if its inputs and its `result` are quantized, and otherwise in float32.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tvmops.frontends.arranger import Arranger
from tvmops.frontends.integers import linear_form, quantized_filters, real_table
from tvmops.frontends.values import Constant, Operand, Unsupported, Value, value_of
from tvmops.graph.tensors import FLOAT32, Number
from tvmops.ops import (
    Activation,
    Conv2d,
    ConvTranspose2d,
    DepthwiseConv2d,
    GlobalAvgPool,
    Quant,
    TypedOperator,
    Windowed,
)
from tvmops.ops.elementwise.spec import Activate, Binary, Convert, Lookup, codes
from tvmops.ops.fields import axis_of
from tvmops.ops.functions import DYADIC
from tvmops.ops.pooling.spec import Pool
from tvmops.ops.quantization import DENSE_ROUNDING
from tvmops.ops.softmax.spec import Softmax
from tvmops.ops.views import inverse


class Builder(Arranger):
    def __init__(self, rounding: str, ties_away: bool) -> None:
        """`rounding` is "tflite" or "fp32". `ties_away` is the format's rule for quantizing a float."""
        super().__init__()
        self.rounding, self._ties_away = rounding, ties_away
        self._converted: dict[tuple[Value, Number], Value] = {}

    def convert(self, x: Value, result: Number = FLOAT32) -> Value:
        if x.number == result:
            return x
        if (x, result) not in self._converted:
            self._converted[x, result] = self._convert(x, result)
        return self._converted[x, result]

    def _convert(self, x: Value, result: Number) -> Value:
        if not (x.number.is_float or result.is_float):
            return self.activate(x, None, result)
        _, scale, zero_point = result if x.number.is_float else x.number
        fields = {"scale": scale, "zero_point": zero_point, "ties_away": self._ties_away}
        op = Convert(x.shape, dtype=x.number.dtype, output_dtype=result.dtype, **fields)
        return self.emit(op, [x], result)

    def activate(self, x: Value, activation: Activation | None, result: Number) -> Value:
        if x.number.is_float or result.is_float:
            return self._finish(Activate(x.shape, activation=activation), [self.convert(x)], result)
        return self.look_up(x, real_table(x.number, activation, result, self._ties_away), result)

    def look_up(self, x: Value, table: np.ndarray, result: Number) -> Value:
        """`table` has the output for each of `integers.codes`."""
        if result.dtype == x.number.dtype and np.array_equal(table, codes(result.dtype)):
            return x._replace(number=result)
        op = Lookup(
            x.shape, dtype=x.number.dtype, output_dtype=result.dtype, table=table.astype(result.dtype).tobytes()
        )
        return self.emit(op, [x], result)

    def _finish(self, op: TypedOperator, inputs: Sequence[Value], result: Number, *weights: Any) -> Value:
        number = FLOAT32
        if isinstance(op.quant, Quant):
            number = Number(op.dtype, op.quant.output_scale, op.quant.output_zero_point)
        return self.convert(self.emit(op, inputs, number, *weights), result)

    def _typed(self, x: Value, result: Number, rounding: str = "", **quant: Any) -> tuple[Value, dict[str, Any]]:
        """The input of an operator, and its dtype and quantization."""
        if x.number.is_float or result.is_float:
            return self.convert(x), {}
        dtype, scale, zero_point = x.number
        shift = np.iinfo(dtype).min - np.iinfo(result.dtype).min
        sides = {"input_scale": scale, "input_zero_point": zero_point, "rounding": rounding or self.rounding}
        sides |= {"output_scale": result.scale, "output_zero_point": result.zero_point + shift}
        return x, {"dtype": dtype, "quant": Quant(**sides | quant)}

    def binary(self, function: str, a: Operand, b: Operand, result: Number, activation: Any = None) -> Value:
        sides = [value_of(a), value_of(b)]
        on_integers = DYADIC[function].takes_integers and all(side.number.dtype == result.dtype for side in sides)
        if result.is_float or not on_integers:
            sides = [Constant(o.real).as_value() if isinstance(o, Constant) else self.convert(o) for o in (a, b)]
        x, y = self.of_one_rank(sides)
        x, fields = self._typed(x, result, weight_scale=y.number.scale, weight_zero_point=y.number.zero_point)
        op = Binary(x.shape, operand_shape=y.shape, function=function, activation=activation, **fields)
        if fields and function != "multiply":
            linear = linear_form(op)
            op = op.replace(linear=linear) if linear else op.replace(quant=fields["quant"].replace(rounding="tflite"))
        return self._finish(op, [x, y], result)

    def convolve(
        self,
        x: Value,
        filters: Constant,
        bias: Constant | None,
        result: Number,
        rounding: str = "",
        is_transposed: bool = False,
        **fields: Any,
    ) -> Value:
        """`x` is NHWC and `filters` OHWI, with as many groups as their channels imply. `fields` are the operator's."""
        outputs, height, width, inputs = filters.shape
        integers = None if result.is_float else quantized_filters(x.number, filters, bias)
        if not integers and bias and bias.scale is None and bias.data.dtype.kind != "f":
            raise Unsupported("an integer bias with weights that an integer convolution cannot take")
        x, typing = self._typed(x, result, rounding, **integers.quant) if integers else (self.convert(x), {})
        weights, biases = integers[:2] if integers else (filters.real, bias and bias.real.ravel())
        groups, fields = x.shape[3] // inputs, fields | typing | {"kernel": (height, width)}
        if groups * inputs != x.shape[3] or outputs % groups or (biases is not None and biases.size != outputs):
            raise Unsupported(f"weights of shape {filters.shape} (OHWI), or their bias, on {x.shape[3]} channels")
        if is_transposed:
            fields |= {"out_channels": outputs, "groups": groups, "weight_dtype": weights.dtype}
            return self._finish(ConvTranspose2d(x.shape, **fields), [x], result, weights, biases)
        op: Windowed
        if groups > 1 and inputs == 1:
            op = DepthwiseConv2d(x.shape, multiplier=outputs // groups, weight_dtype=weights.dtype, **fields)
            weights = weights[..., 0].transpose(1, 2, 0)
        else:
            op = Conv2d(x.shape, out_channels=outputs, groups=groups, weight_dtype=weights.dtype, **fields)
        _check_fit(op)
        op = op.replace(padding=op.pads)
        return self._finish(op, [x], result, weights, biases)

    def dense(self, x: Value, filters: Constant, bias: Constant | None, result: Number, **fields: Any) -> Value:
        """Along the last axis. `filters` is (outputs, inputs)."""
        rows = self.reshape(x, (1, 1, -1, x.shape[-1]))
        if x.shape[-1] != filters.shape[1]:
            raise Unsupported(f"weights of shape {filters.shape} on an input of shape {x.shape}")
        rounding = DENSE_ROUNDING if self.rounding == "tflite" else ""
        y = self.convolve(rows, filters.with_axes(1, 2), bias, result, rounding, **fields)
        return self.reshape(y, (*x.shape[:-1], -1))

    def pool(self, function: str, x: Value, result: Number, rounding: str = "", **fields: Any) -> Value:
        """`x` is NHWC, and `fields` are Pool's."""
        keeps_number = function == "max" and not x.number.is_float
        x, typing = self._typed(x, x.number if keeps_number else result, rounding)
        op: TypedOperator = Pool(x.shape, function=function, **fields | typing)
        assert isinstance(op, Pool)
        _check_fit(op)
        is_global = x.shape[1:3] == op.kernel and not any(op.pads) and function != "max"
        if is_global and not (isinstance(op.quant, Quant) and op.quant.rounding == "tflite"):
            op = GlobalAvgPool(x.shape, activation=op.activation, **typing)
        return self._finish(op, [x], result)

    def mean(self, x: Value, axes: Sequence[int], keeps_axes: bool, result: Number, channels: int = -1) -> Value:
        """As global pooling. `channels` is the axis that is likeliest to be the fastest in memory."""
        order = sorted(range(len(x.shape)), key=lambda axis: axis == axis_of(x.shape, channels))
        reduced = [axis for axis in order if axis in {axis_of(x.shape, given) for given in axes}]
        kept = [axis for axis in order if axis not in reduced]
        last = max((order.index(axis) for axis in reduced if x.shape[axis] > 1), default=-1)
        outer = [axis for axis in kept if order.index(axis) < last]
        batch, count = (math.prod(x.shape[axis] for axis in part) for part in (outer, reduced))
        # A square keeps an image's own shape, under which it may have been tuned.
        height = math.isqrt(count) if math.isqrt(count) ** 2 == count else 1
        image = self.reshape(
            self.transpose(x, *outer, *reduced, *kept[len(outer) :]), (batch, height, count // height, -1)
        )
        y = self.pool("mean" if self.rounding == "tflite" else "average", image, result, kernel=image.shape[1:3])
        y = self.transpose(self.reshape(y, [x.shape[axis] for axis in kept]), *inverse(kept))
        return self.reshape(y, [1 if axis in reduced else n for axis, n in enumerate(x.shape)]) if keeps_axes else y

    def softmax(self, x: Value, axis: int, result: Number, is_logarithm: bool = False) -> Value:
        return self._finish(Softmax(x.shape, axis=axis, is_logarithm=is_logarithm), [self.convert(x)], result)


def _check_fit(op: Windowed) -> None:
    """An operator always has one window, where a model would have none."""
    if not isinstance(op.padding, str) and any(np.greater(op.pads[2:], op.padding[2:])):
        raise Unsupported(f"a window of {op.kernel} that is larger than its padded input, {op.input_shape[1:3]}")
