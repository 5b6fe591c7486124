"""Im2col in NumPy."""

import numpy as np

from tvmops.ops import FixedPoint, Im2Col, Quant
from tvmops.reference import implementation
from tvmops.reference.windows import channels_last, taps


@implementation.register(Im2Col)
def im2col(op: Im2Col, x: np.ndarray) -> np.ndarray:
    x = channels_last(x, op.layout)
    down, along = op.sweeps
    output = np.full(op.output_shape, op.quant.input_zero_point if isinstance(op.quant, Quant) else 0, op.dtype)
    if op.has_bias:
        fixed = isinstance(op.quant, FixedPoint) and min(1 << op.quant.fractional_bits, np.iinfo(op.dtype).max)
        output[..., -1] = fixed or 1
    # Splitting an axis never copies, so `windows` is a view of the output: (N, OH, OW, group, channel, ky, kx).
    values = output[..., : op.row_length - op.has_bias]
    pixels = (op.input.batch, op.groups, down.outputs, along.outputs)
    if op.layout == "NHWC":
        windows = values.reshape(*pixels, *op.kernel, op.group_inputs).transpose(0, 2, 3, 1, 6, 4, 5)
    else:
        windows = values.reshape(*pixels, op.group_inputs, *op.kernel).transpose(0, 2, 3, 1, 4, 5, 6)
    x = x.reshape(*x.shape[:3], op.groups, op.group_inputs)
    for tap in taps(op, slice(0, down.outputs)):
        windows[tap.outputs][..., tap.ky, tap.kx] = x[tap.inputs]
    return output
