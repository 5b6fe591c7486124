"""What a convolution does to single numbers, for each dtype. The tile computations are written over this."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from tvm import tirx

from tvmops.definition.primitives import (
    Expr,
    at_least,
    at_most,
    bits_as,
    bits_of,
    cast,
    constant,
    dot,
    saturating_add,
    widening_product,
)
from tvmops.definition.results import activate, fixed_point_product, requantizer
from tvmops.ops import Convolution, FixedPoint, Quant
from tvmops.schedules.tile.formats import FLOAT, HALF, Format

# Gives the int32 values that `Arithmetic.parameters` made for one output channel.
Parameters = Callable[[int], Expr]


class Conversion(NamedTuple):
    """How input elements become operands, and which operand stands for padding."""

    dtype: str
    offset: int = 0
    zero_point: int = 0

    def __call__(self, element: Expr) -> Expr:
        if not self.offset:
            return cast(element, self.dtype)
        return cast(cast(element, "int16") - tirx.const(self.offset, "int16"), self.dtype)

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def padding(self) -> Expr:
        return tirx.const(self.zero_point - self.offset, self.dtype)


class Arithmetic:
    """The float dtypes: multiply and add in float32, starting from the bias."""

    # Whether sums need the plain sum of their inputs too, which is then computed as one more filter, of ones.
    needs_input_sums = False
    parameter_dtype = "int32"
    rounds_late = False  # for `to_output`

    def __init__(self, op: Convolution, format: Format) -> None:
        self.op, self.format = op, format
        self.conversion = Conversion(format.operand)

    def weight(self, element: Expr) -> Expr:
        return cast(element, self.format.weight)

    def word(self, elements: Sequence[Expr]) -> Expr:
        """`depth` operands or weights as one word, the first in the lowest bits."""
        if len(elements) == 1:
            return elements[0]
        bits = bits_of(elements[0])
        wide = "int64" if bits * len(elements) > 32 else "int32"
        top, *low = (cast(cast(element, wide) & ((1 << bits) - 1), "u" + wide) for element in elements[::-1])
        for element in low:
            top = (top << constant(bits, top)) | element
        return cast(top, f"int{bits * len(elements)}")

    def product(self, operand: Expr, weight: Expr) -> Expr:
        return operand * weight

    def add(self, total: Expr, product: Expr) -> Expr:
        return total + product

    @property
    def zero(self) -> Expr:
        return tirx.const(0, self.format.accumulator)

    def parameters(self, bias: Expr, weight_sum: Expr, ratio: Expr) -> list[Expr]:
        """The int32 values that `start` and `finish` need of one output channel.

        Quantized operators also give the sum of its weights, less their zero point, and its scale ratio.
        """
        return [bits_as(cast(bias, "float32"), "int32")]

    def start(self, parameters: Parameters) -> Expr:
        return bits_as(parameters(0), self.format.accumulator)

    def finish(self, total: Expr, parameters: Parameters, input_sum: Expr = None) -> Expr:
        """What `to_output` takes."""
        return activate(self.op.activation, total)


class _Half(Arithmetic):
    """Multiplies and adds in float16. A long sum arrives in float32."""

    parameter_dtype = "float16"

    def parameters(self, bias: Expr, weight_sum: Expr, ratio: Expr) -> list[Expr]:
        return [bias]

    def start(self, parameters: Parameters) -> Expr:
        return parameters(0)

    def finish(self, total: Expr, parameters: Parameters, input_sum: Expr = None) -> Expr:
        activation = self.op.activation
        if activation and not activation.bounds:
            return activate(activation, cast(total, "float32"))
        total = cast(total, "float16")
        # Rounding keeps the order of numbers, so it may come before a clamp.
        with np.errstate(over="ignore"):
            low, high = np.array(activation.bounds if activation else (-np.inf, np.inf), "float16").tolist()
        total = total if low == -np.inf else at_least(total, constant(low, total))
        return total if high == np.inf else at_most(total, constant(high, total))


class _FixedPoint(Arithmetic):
    def product(self, operand: Expr, weight: Expr) -> Expr:
        assert isinstance(self.op.quant, FixedPoint)
        return fixed_point_product(self.op.quant, operand, weight)

    def add(self, total: Expr, product: Expr) -> Expr:
        return saturating_add(total, product)

    def parameters(self, bias: Expr, weight_sum: Expr, ratio: Expr) -> list[Expr]:
        return [cast(bias, "int32")]

    def start(self, parameters: Parameters) -> Expr:
        return self.zero

    def finish(self, total: Expr, parameters: Parameters, input_sum: Expr = None) -> Expr:
        return saturating_add(total, cast(parameters(0), self.format.accumulator))


class _Quantized(Arithmetic):
    """Operands keep their zero point, which is folded into the bias. Bytes shift by 128 to fit their signedness."""

    def __init__(self, op: Convolution, format: Format, centred_inputs: bool, may_round_late: bool) -> None:
        super().__init__(op, format)
        assert isinstance(op.quant, Quant)
        self.quant = op.quant
        drops_negatives = op.integer_bounds[0] >= op.quant.output_zero_point
        self.requantizer = requantizer(op, float(op.quant.ratios().max()))._replace(
            drops_negatives=drops_negatives, may_round_late=may_round_late
        )
        self.rounds_late = self.requantizer.rounds_late
        is_bytes = format.operand_bytes == 1
        offset = np.iinfo(op.dtype).min - np.iinfo(format.operand).min if is_bytes else 0
        zero_point = op.quant.input_zero_point
        self.conversion = Conversion(format.operand, zero_point if centred_inputs else offset, zero_point)
        self.weight_offset = np.iinfo(op.weights_dtype).min + 128 if is_bytes else op.quant.weight_zero_point
        self.needs_input_sums = self.weight_offset != op.quant.weight_zero_point

    def weight(self, element: Expr) -> Expr:
        return cast(cast(element, "int32") - self.weight_offset, self.format.weight)

    def product(self, operand: Expr, weight: Expr) -> Expr:
        if self.format == FLOAT:
            return operand * weight
        if self.format.depth > 1:
            return dot(self.format.operand, operand, weight)
        return widening_product(operand, weight)

    def parameters(self, bias: Expr, weight_sum: Expr, ratio: Expr) -> list[Expr]:
        kept_zero_point = self.conversion.zero_point - self.conversion.offset
        bias = cast(cast(bias, "int64") - weight_sum * kept_zero_point, "int32")
        scaling = self.requantizer.parameters(ratio)
        if self.format != FLOAT:
            return [bias, *scaling]
        # Both parts are exact in float32, so their final sum is rounded once, as the integer sum would be.
        low, high = bias & 255, bias & -256
        high = bits_as(cast(high, "float32"), "int32") if self.quant.rounding == "fp32" else high
        return [bits_as(cast(low, "float32"), "int32"), high, *scaling]

    def finish(self, total: Expr, parameters: Parameters, input_sum: Expr = None) -> Expr:
        if self.format != FLOAT:
            if self.needs_input_sums:
                excess = self.weight_offset - self.quant.weight_zero_point
                total += input_sum * constant(excess % 2**32, input_sum)
            total = cast(total, "int32")
        elif self.quant.rounding == "fp32":
            total += bits_as(parameters(1), "float32")
        else:
            total = cast(total, "int32") + parameters(1)
        first = 2 if self.format == FLOAT else 1
        count = len(self.requantizer.parameters(tirx.const(1, "float64")))
        return self.requantizer.apply(total, [parameters(first + i) for i in range(count)])


def arithmetic_for(
    op: Convolution, format: Format, centred_inputs: bool = False, may_round_late: bool = False
) -> Arithmetic:
    """With `centred_inputs`, operands have no zero point left, so padding is 0. `Requantizer` has `may_round_late`."""
    if isinstance(op.quant, Quant):
        return _Quantized(op, format, centred_inputs, may_round_late)
    return _FixedPoint(op, format) if op.quant else (_Half if format == HALF else Arithmetic)(op, format)
