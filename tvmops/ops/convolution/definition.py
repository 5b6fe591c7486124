"""Convolution in TE, for every dtype and layout. A depthwise convolution is one with a group for each channel."""

from collections.abc import Callable, Sequence

from tvm import te, tirx

from tvmops.definition import definition
from tvmops.definition.primitives import (
    Expr,
    TeTensor,
    bits_of,
    cast,
    dtype_of,
    entry,
    fold,
    reduce_axes,
    saturating_add,
    with_named,
)
from tvmops.definition.results import activate, fixed_point_product, requantizer, to_output
from tvmops.definition.windows import compute_image, image_of, padding_of, window_reader
from tvmops.ops.convolution.spec import AnyConvolution, Conv2d, Convolution, DepthwiseConv2d
from tvmops.ops.geometry import Image
from tvmops.ops.quantization import FixedPoint, Quant


@definition.register(Conv2d, DepthwiseConv2d)
def convolution(op: Convolution, x: TeTensor, weights: TeTensor, bias: TeTensor) -> TeTensor:
    read, axes = window_reader(op, x, padding_of(op)), reduce_axes(ky=op.kernel[0], kx=op.kernel[1], c=op.group_inputs)
    ky, kx, _ = axes

    def under_tap(n: Expr, oy: Expr, ox: Expr, channel: Expr) -> tuple[Expr, Expr, Expr]:
        return read(n, oy, ox, ky, kx, channel), ky, kx

    return convolved(op, op.output_for(image_of(op, x)), under_tap, axes, weights, bias)


def convolved(
    op: AnyConvolution,
    output: Image,
    under_tap: Callable[..., tuple[Expr, Expr, Expr]],
    axes: Sequence[Expr],
    weights: TeTensor,
    bias: TeTensor,
) -> TeTensor:
    """The sums run over `axes`: rows, columns and a group's inputs.

    `under_tap(n, oy, ox, channel)` is the input element of one term, with the row and column of its tap.
    """

    def total(n: Expr, oy: Expr, ox: Expr, k: Expr) -> Expr:
        first_channel = k // op.group_outputs * op.group_inputs if op.group_count > 1 else 0
        element, ky, kx = under_tap(n, oy, ox, first_channel + axes[2])
        return _sum_of_products(op, element, weights(*op.weight_index(k, ky, kx, axes[2])), *axes)

    def result(n: Expr, oy: Expr, ox: Expr, k: Expr) -> Expr:
        return to_output(op, _finish(op, sums(*output.in_layout_order(n, oy, ox, k)), bias(k), k))

    sums = compute_image(output, total, "sums")
    return compute_image(output, result, "convolution")


def _sum_of_products(op: AnyConvolution, element: Expr, weight: Expr, ky: Expr, kx: Expr, c: Expr) -> Expr:
    if isinstance(op.quant, Quant):
        element = cast(element, "int32") - op.quant.input_zero_point
        return te.sum(element * (cast(weight, "int32") - op.quant.weight_zero_point), axis=[ky, kx, c])
    if isinstance(op.quant, FixedPoint):
        # The sum saturates after each product, so its order is part of the definition.
        wide = f"int{2 * bits_of(element)}"
        product = fixed_point_product(op.quant, cast(element, wide), cast(weight, wide))
        return fold(saturating_add, tirx.const(0, wide), product, [c, ky, kx])
    return te.sum(cast(element, "float32") * cast(weight, "float32"), axis=[ky, kx, c])


def _finish(op: AnyConvolution, total: Expr, bias: Expr, k: Expr) -> Expr:
    if isinstance(op.quant, Quant):
        ratios = op.quant.ratios().astype("float64")
        scaling = requantizer(op, float(ratios.max()))
        parameters = [entry(values, k) for values in scaling.known_parameters(ratios)]
        return with_named([total + bias, *parameters], lambda total, *parameters: scaling.apply(total, parameters))
    if isinstance(op.quant, FixedPoint):
        return saturating_add(total, cast(bias, dtype_of(total)))
    return activate(op.activation, total + cast(bias, "float32"))
