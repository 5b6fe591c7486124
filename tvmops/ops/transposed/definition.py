"""Transposed convolution in TE. Each output gathers over the taps that can reach it, which are one in each period."""

from tvm import te

from tvmops.definition import definition
from tvmops.definition.primitives import Expr, TeTensor, reduce_axes
from tvmops.definition.windows import image_of, padding_of
from tvmops.ops.convolution.definition import convolved
from tvmops.ops.geometry import Extent, ceil_div
from tvmops.ops.transposed.spec import ConvTranspose2d, Spread


@definition.register(ConvTranspose2d)
def transposed_convolution(op: ConvTranspose2d, x: TeTensor, weights: TeTensor, bias: TeTensor) -> TeTensor:
    image, (rows, columns) = image_of(op, x), op.spreads
    turns = {"ky": ceil_div(rows.taps, rows.period), "kx": ceil_div(columns.taps, columns.period)}
    axes = reduce_axes(**turns, c=op.group_inputs)

    def under_tap(n: Expr, oy: Expr, ox: Expr, channel: Expr) -> tuple[Expr, Expr, Expr]:
        ky, y, has_row = _source(rows, image.height, oy, axes[0])
        kx, column, has_column = _source(columns, image.width, ox, axes[1])
        element = x(*image.in_layout_order(n, y, column, channel))
        return te.if_then_else(te.all(has_row, has_column), element, padding_of(op)), ky, kx

    return convolved(op, op.output_for(image), under_tap, axes, weights, bias)


def _source(axis: Spread, size: Extent, output: Expr, turn: Expr) -> tuple[Expr, Expr, Expr]:
    """One of an output's taps, its input, and whether both exist.

    The first tap solves tap × dilation = output + before, modulo the stride.
    """
    position, common = output + axis.before, axis.stride // axis.period
    first = position // common % axis.period * pow(axis.dilation // common, -1, axis.period) % axis.period
    tap = first + turn * axis.period
    source = (position - tap * axis.dilation) // axis.stride
    return (
        te.min(tap, axis.taps - 1),
        source,
        te.all(position % common == 0, tap < axis.taps, source >= 0, source < size),
    )
