"""Turns the operations of either file format into nodes.

An operation runs on integers if its inputs and its `result` are quantized, and otherwise in float32.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tvmops.models.arranger import Arranger
from tvmops.models.integers import codes, linear_form, quantized_filters, real_table
from tvmops.models.values import Constant, Operand, Unsupported, Value, value_of
from tvmops.ops import Activation, Conv2d, DepthwiseConv2d, GlobalAvgPool, Operator, Quant, Windowed
from tvmops.ops.elementwise import Activate, Binary, Convert, Lookup
from tvmops.ops.graph import FLOAT32, Buffer, Number
from tvmops.ops.layers import Pool, Softmax
from tvmops.ops.quantization import DENSE_ROUNDING

# A constant operand is repeated up to this length, so that few channels still fill the vectors.
_LEAST_RUN = 64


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
        op = Convert(_flat(x), dtype=x.number.dtype, output_dtype=result.dtype, **fields)
        return self.emit(op, [x], x._replace(number=result))

    def activate(self, x: Value, activation: Activation | None, result: Number) -> Value:
        if x.number.is_float or result.is_float:
            return self._finish(Activate(_flat(x), activation=activation), [self.convert(x)], x, result)
        return self.look_up(x, real_table(x.number, activation, result, self._ties_away), result)

    def look_up(self, x: Value, table: np.ndarray, result: Number) -> Value:
        """`table` has the output for each of `integers.codes`."""
        if result.dtype == x.number.dtype and np.array_equal(table, codes(result.dtype)):
            return x._replace(number=result)
        op = Lookup(
            _flat(x), dtype=x.number.dtype, output_dtype=result.dtype, table=table.astype(result.dtype).tobytes()
        )
        return self.emit(op, [x], x._replace(number=result))

    def _finish(self, op: Operator, inputs: Sequence[Value], like: Value, result: Number, *weights: Any) -> Value:
        number = FLOAT32
        if isinstance(op.quant, Quant):
            number = Number(op.dtype, op.quant.output_scale, op.quant.output_zero_point)
        return self.convert(self.emit(op, inputs, like._replace(number=number), *weights), result)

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
        if result.is_float or any(side.number.dtype != result.dtype for side in sides):
            sides = [Constant(o.real).as_value() if isinstance(o, Constant) else self.convert(o) for o in (a, b)]
        shape = np.broadcast_shapes(*(side.shape for side in sides))
        sides = [self.reshape(side, (1,) * (len(shape) - len(side.shape)) + side.shape) for side in sides]
        lead = max(sides, key=lambda side: (side.buffer.data is None, side.buffer.size))
        sides = sides[::-1] if lead is sides[1] and function != "subtract" else sides
        like = lead._replace(shape=shape)
        x, y = (_lengthened(self.arrange(side, lead.order), like) for side in sides)
        x, fields = self._typed(x, result, weight_scale=y.number.scale, weight_zero_point=y.number.zero_point)
        if fields and function == "multiply" and self.rounding == "tflite":
            # TFLite takes this ratio in float32.
            fields["quant"] = fields["quant"].replace(rounding="gemmlowp")
        first, second = _merged(x.stored_shape, y.stored_shape)
        op = Binary(first, operand_shape=second, function=function, activation=activation, **fields)
        if fields and function != "multiply":
            linear = linear_form(op)
            op = op.replace(linear=linear) if linear else op.replace(quant=fields["quant"].replace(rounding="tflite"))
        return self._finish(op, [x, y], like, result)

    def convolve(
        self, x: Value, filters: Constant, bias: Constant | None, result: Number, rounding: str = "", **fields: Any
    ) -> Value:
        """`x` is NHWC and `filters` OHWI, with as many groups as their channels imply. `fields` are Conv2d's."""
        outputs, height, width, inputs = filters.shape
        integers = None if result.is_float else quantized_filters(x.number, filters, bias)
        if not integers and bias and bias.scale is None and bias.data.dtype.kind != "f":
            raise Unsupported("an integer bias with weights that an integer convolution cannot take")
        x, typing = self._typed(x, result, rounding, **integers.quant) if integers else (self.convert(x), {})
        weights, biases = integers[:2] if integers else (filters.real, bias and bias.real.ravel())
        groups, fields = x.shape[3] // inputs, fields | typing | {"kernel": (height, width)}
        if groups * inputs != x.shape[3] or outputs % groups or (biases is not None and biases.size != outputs):
            raise Unsupported(f"weights of shape {filters.shape} (OHWI), or their bias, on {x.shape[3]} channels")
        op: Windowed
        if groups > 1 and inputs == 1:
            op = DepthwiseConv2d(x.shape, multiplier=outputs // groups, weight_dtype=weights.dtype, **fields)
            weights = weights[..., 0].transpose(1, 2, 0)
        else:
            op = Conv2d(x.shape, out_channels=outputs, groups=groups, weight_dtype=weights.dtype, **fields)
        x, pads = self.without_padding(self.arrange(_fitting(op, x)))
        op = op.replace(input_shape=x.shape, padding=tuple(np.add(op.pads, pads)))
        return self._finish(op, [x], x._replace(shape=op.output_shape), result, weights, biases)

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
        x, typing = self._typed(self.arrange(x), x.number if keeps_number else result, rounding)
        op: Operator = Pool(x.shape, function=function, **fields | typing)
        assert isinstance(op, Pool)
        is_global = _fitting(op, x).shape[1:3] == op.kernel and not any(op.pads) and function != "max"
        if is_global and not (isinstance(op.quant, Quant) and op.quant.rounding == "tflite"):
            op = GlobalAvgPool(x.shape, activation=op.activation, **typing)
        return self._finish(op, [x], x._replace(shape=op.output_shape), result)

    def mean(self, x: Value, axes: Sequence[int], keeps_axes: bool, result: Number) -> Value:
        reduced = [axis for axis in x.order if axis in {range(len(x.shape))[given] for given in axes}]
        kept = [axis for axis in x.order if axis not in reduced]
        last = max((x.order.index(axis) for axis in reduced if x.shape[axis] > 1), default=-1)
        outer = [axis for axis in kept if x.order.index(axis) < last]
        batch, count = (math.prod(x.shape[axis] for axis in part) for part in (outer, reduced))
        order = (*outer, *reduced, *kept[len(outer) :])
        # A square keeps an image's own shape, under which it may have been tuned.
        height = math.isqrt(count) if math.isqrt(count) ** 2 == count else 1
        image = self.reshape(self.arrange(x, order).transposed(*order), (batch, height, count // height, -1))
        function = "mean" if self.rounding == "tflite" else "average"
        y = self.pool(function, image, result, kernel=image.shape[1:3])
        y = y._replace(shape=tuple(1 if axis in reduced else n for axis, n in enumerate(x.shape)), order=order)
        return y if keeps_axes else self.reshape(y, [x.shape[axis] for axis in sorted(kept)])

    def softmax(self, x: Value, axis: int, result: Number) -> Value:
        axis = range(len(x.shape))[axis]
        x = self.arrange(self.convert(x), [*(other for other in x.order if other != axis), axis])
        return self._finish(Softmax((1, 1, x.buffer.size // x.shape[axis], x.shape[axis])), [x], x, result)


def _flat(x: Value) -> tuple[int, ...]:
    return 1, 1, 1, x.buffer.size


def _fitting(op: Windowed, x: Value) -> Value:
    """An operator always has one window, where a model would have none."""
    if not isinstance(op.padding, str) and any(np.greater(op.pads[2:], op.padding[2:])):
        raise Unsupported(f"a window of {op.kernel} that is larger than its padded input, {x.shape[1:3]}")
    return x


def _lengthened(x: Value, like: Value) -> Value:
    if x.buffer.data is None or x.buffer.size == 1:
        return x
    stored, whole = list(x.stored_shape), like.stored_shape
    for axis in reversed(range(len(stored))):
        if 1 < math.prod(stored[axis + 1 :]) < _LEAST_RUN and x.buffer.size * whole[axis] <= _LEAST_RUN**3:
            stored[axis] = whole[axis]
    data = np.broadcast_to(x.buffer.data.reshape(x.stored_shape), stored).ravel()
    shape = tuple(stored[x.order.index(axis)] for axis in range(len(stored)))
    return x._replace(buffer=Buffer(data.size, x.buffer.dtype, data), shape=shape)


def _merged(first: Sequence[int], second: Sequence[int]) -> list[tuple[int, ...]]:
    """Both shapes on four axes. Neighbouring axes merge if each side is repeated along both or neither."""
    axes = [(1, 1)] * 4
    for a, b in zip(first, second, strict=True):
        if (a > 1, b > 1) == (axes[-1][0] > 1, axes[-1][1] > 1):
            axes[-1] = axes[-1][0] * a, axes[-1][1] * b
        elif a * b > 1:
            axes.append((a, b))
    if len(axes) > 8:
        raise Unsupported(f"broadcasting {tuple(first)} with {tuple(second)}, which needs more than four axes")
    return list(zip(*axes[-4:], strict=True))
