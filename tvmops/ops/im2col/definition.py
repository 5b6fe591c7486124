"""Im2col in TE."""

import numpy as np
from tvm import te, tirx

from tvmops.definition import definition
from tvmops.definition.primitives import Expr, TeTensor
from tvmops.definition.windows import image_of, padding_of, window_reader
from tvmops.ops.geometry import unravel
from tvmops.ops.im2col.spec import Im2Col
from tvmops.ops.quantization import FixedPoint


@definition.register(Im2Col)
def im2col(op: Im2Col, x: TeTensor) -> TeTensor:
    image, read = image_of(op, x), window_reader(op, x, padding_of(op))
    width = op.sweeps_for(image)[1].outputs

    def element(n: Expr, group: Expr, window: Expr, column: Expr) -> Expr:
        if op.layout == "NHWC":
            ky, kx, c = unravel(column, *op.kernel, op.group_inputs)
        else:
            c, ky, kx = unravel(column, op.group_inputs, *op.kernel)
        value = read(n, window // width, window % width, ky, kx, group * op.group_inputs + c)
        return te.if_then_else(column < op.row_length - 1, value, bias_element(op)) if op.has_bias else value

    return te.compute(op.output_for(image).shape, element, name="im2col")


def bias_element(op: Im2Col) -> Expr:
    """The 1 that ends a row. Fixed point has a real 1, or its largest value if it lacks that."""
    one = min(1 << op.quant.fractional_bits, np.iinfo(op.dtype).max) if isinstance(op.quant, FixedPoint) else 1
    return tirx.const(one, op.dtype)
