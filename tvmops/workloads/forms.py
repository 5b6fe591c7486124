"""The same operator in another dtype or layout, or kept to the direct sum."""

import math

import numpy as np

from tvmops.ops import AnyConvolution, FixedPoint, ImageOperator, Quant


def in_layout(op: ImageOperator, layout: str) -> ImageOperator:
    image = op.input._replace(layout=layout)
    return op.replace(input_shape=image.shape, layout=layout)


def in_dtype(op: ImageOperator, dtype: str) -> ImageOperator:
    """An operator that changes to an integer dtype gets typical quantization parameters."""
    if dtype == op.dtype:
        return op
    weights = {"weight_dtype": None, "accumulate": "float32"} if isinstance(op, AnyConvolution) else {}
    return op.replace(dtype=dtype, quant=_typical_quant(op, dtype), **weights)


def in_halves(op: ImageOperator) -> ImageOperator:
    """An integer operator stays as it is."""
    sums = {"accumulate": "float16"} if isinstance(op, AnyConvolution) else {}
    return op.replace(dtype="float16", **sums) if op.is_float else op


def _typical_quant(op: ImageOperator, dtype: str) -> Quant | FixedPoint | None:
    if dtype.startswith("float"):
        return None
    if dtype == "int16":
        return FixedPoint(8)
    # As after ReLU6, the output's range is 0 to 6.
    scale, lowest = 6 / 255, int(np.iinfo(dtype).min)
    quant = Quant(input_scale=scale, input_zero_point=lowest + 127, output_scale=scale, output_zero_point=lowest)
    if not isinstance(op, AnyConvolution):
        return quant.replace(output_zero_point=quant.input_zero_point)
    # A product of full-range values deviates by about 74², so this spreads the outputs over their range.
    return quant.replace(weight_scale=0.016 / math.sqrt(op.reduction), weight_zero_point=lowest + 128)
