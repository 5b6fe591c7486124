"""Pooling in TE."""

import math

import numpy as np
from tvm import te, tirx

from tvmops.definition import definition
from tvmops.definition.primitives import Expr, TeTensor, cast, constant, greatest, least, reduce_axes, select
from tvmops.definition.results import activate, requantizer, to_output
from tvmops.definition.windows import compute_image, image_of, taps_inside, window_reader
from tvmops.ops.geometry import Extent
from tvmops.ops.pooling.spec import GlobalAvgPool, Pool
from tvmops.ops.quantization import Quant

# Sums of 8-bit values less their zero point fit int32 up to this many rows.
INT32_ROWS = (2**31 - 1) // 255


@definition.register(GlobalAvgPool)
def global_average(op: GlobalAvgPool, x: TeTensor) -> TeTensor:
    image = image_of(op, x)
    output, wide = op.output_for(image), total_dtype(op, image.pixels)
    row, column = reduce_axes(row=image.height, column=image.width)

    def total(n: Expr, c: Expr) -> Expr:
        return te.sum(cast(x(*image.in_layout_order(n, row, column, c)), wide), axis=[row, column])

    sums = te.compute((image.batch, image.channels), total, name="sums")
    return compute_image(output, lambda n, _y, _x, c: to_output(op, mean(op, sums(n, c), image.pixels, wide)), "means")


def total_dtype(op: GlobalAvgPool, pixels: Extent) -> str:
    """One in which the sum of so many pixels stays accurate."""
    return "float64" if op.is_float else "int32" if isinstance(pixels, int) and pixels <= INT32_ROWS else "int64"


def mean(op: GlobalAvgPool, total: Expr, pixels: Extent, wide: str) -> Expr:
    """What `to_output` takes, from the plain sum of so many pixels."""
    pixels = tirx.convert(pixels)
    if op.is_float:
        return activate(
            op.activation, cast(total * (constant(1, total) / cast(pixels, str(total.ty.dtype))), "float32")
        )
    assert isinstance(op.quant, Quant)
    quant = op.quant
    x, y = (cast(tirx.const(scale, "float32"), quant.scale_dtype) for scale in (quant.input_scale, quant.output_scale))
    ratio = cast(x / (y * cast(pixels, quant.scale_dtype)), "float64")
    fewest = pixels.value if isinstance(pixels, tirx.IntImm) else 1
    scaling = requantizer(op, quant.input_scale / quant.output_scale / fewest)
    centred = cast(total, wide) - cast(pixels, wide) * quant.input_zero_point
    return scaling.apply(centred, scaling.parameters(ratio, int(wide.removeprefix("int"))))


@definition.register(Pool)
def pool(op: Pool, x: TeTensor) -> TeTensor:
    image, is_max = image_of(op, x), op.function == "max"
    output, read = op.output_for(image), window_reader(op, x, least(op.dtype) if is_max else tirx.const(0, op.dtype))
    (rows, columns), (ky, kx) = op.sweeps_for(image), reduce_axes(ky=op.kernel[0], kx=op.kernel[1])

    def total(n: Expr, oy: Expr, ox: Expr, c: Expr) -> Expr:
        value = cast(read(n, oy, ox, ky, kx, c), "float32" if op.is_float else op.dtype if is_max else "int32")
        return greatest(value, [ky, kx]) if is_max else te.sum(value, axis=[ky, kx])

    def taps(oy: Expr, ox: Expr, top: int = 0, left: int = 0, bottom: int = 0, right: int = 0) -> Expr:
        ranges = taps_inside(rows, oy, top, bottom), taps_inside(columns, ox, left, right)
        return tirx.convert(math.prod(end - first for first, end in ranges))

    def result(n: Expr, oy: Expr, ox: Expr, c: Expr) -> Expr:
        return to_output(op, _finish(op, totals(n, oy, ox, c), taps(oy, ox), taps(oy, ox, *op.counted_padding)))

    totals = compute_image(output, total, "totals")
    return compute_image(output, result, "pooled")


def _finish(op: Pool, total: Expr, inside: Expr, divisor: Expr) -> Expr:
    quant = op.quant
    if not isinstance(quant, Quant):
        return activate(op.activation, total if op.function == "max" else total * (1.0 / cast(divisor, "float32")))
    if op.function == "max":
        return cast(total, "int32") - quant.output_zero_point
    if (op.function, quant.rounding) == ("average", "tflite"):
        # No vector unit divides integers. `MAX_QUANTIZED_WINDOW` keeps this exact.
        size = cast(cast(te.abs(total) + (divisor >> 1), "float32") / cast(divisor, "float32"), "int32")
        return select(total < 0, -size, size) - quant.output_zero_point
    centred = total - inside * quant.input_zero_point
    source, result = (
        tirx.const(float(np.float32(scale)), "float32") for scale in (quant.input_scale, quant.output_scale)
    )
    scaling = requantizer(op, source.value / result.value)
    if op.function == "average":
        return scaling.apply(centred, scaling.parameters(source / (result * cast(divisor, "float32"))))
    fraction, exponent = math.frexp(source.value / result.value)
    count = math.prod(op.kernel)
    bits = min(count.bit_length() - 1, 31 + exponent)
    multiplier = (min(round(fraction * 2**31), 2**31 - 1) << bits) // count
    parameters = (multiplier, max(bits - exponent, 0), max(exponent - bits, 0))
    return scaling.apply(centred, [tirx.const(parameter, "int32") for parameter in parameters])
