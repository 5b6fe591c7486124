"""Which cases an operator is checked with."""

import math
from collections.abc import Sequence
from typing import Any

from tvmops.ops import (
    ActivatedImage,
    AnyConvolution,
    Conv2d,
    ConvTranspose2d,
    DepthwiseConv2d,
    GlobalAvgPool,
    Im2Col,
    Operator,
    Quant,
)
from tvmops.testing import fills
from tvmops.testing.calibration import Calibration, with_upstream_zero_point
from tvmops.testing.case import Case
from tvmops.testing.image_case import ImageCase
from tvmops.testing.tensor_case import TensorCase

# Those that `ImageCase` has data and tolerances for.
IMAGE_OPERATORS = (Conv2d, ConvTranspose2d, DepthwiseConv2d, GlobalAvgPool, Im2Col)


def case_for(op: Operator, **options: Any) -> Case:
    """With typical data. `options` are `weights`, `bias` and `has_bias`."""
    return ImageCase(op, **options) if isinstance(op, IMAGE_OPERATORS) else TensorCase(op, **options)


def trial_cases(op: Operator) -> Sequence[Case]:
    """What a tuning candidate must pass. They share one `op` of the same tuning form. The first is typical data."""
    if not isinstance(op, IMAGE_OPERATORS):
        return [TensorCase(op)]
    if isinstance(op, AnyConvolution) and isinstance(op.quant, Quant):
        form: AnyConvolution = op.tuning_form()
        assert isinstance(form.quant, Quant)
        form = with_upstream_zero_point(form.replace(quant=form.quant.replace(weight_scale=op.quant.weight_scale)))
        return [ImageCase(form, fill=fills.full_range(op), calibration=Calibration(scales=True))]
    if not isinstance(op, ActivatedImage):
        return [ImageCase(op)]
    if not op.is_float:
        op = op.tuning_form() if isinstance(op.quant, Quant) else op
    elif op.activation is None:
        # Most layers that share this form have a clamp, so one is timed. No output comes near it.
        op = op.replace(activation=(-60000, math.inf))
    return [ImageCase(op), ImageCase(op, fill=fills.positive(op) if op.is_float else fills.full_range(op))]
