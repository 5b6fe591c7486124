"""Operators. Each family is a folder: `spec.py` (frozen data, no TVM), `definition.py` (TE), `reference.py` (NumPy)."""

import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tvmops.ops.activation import Activation
from tvmops.ops.base import OPERATORS, Operator
from tvmops.ops.convolution.spec import AnyConvolution, Conv2d, Convolution, DepthwiseConv2d
from tvmops.ops.fields import choice, text_keys
from tvmops.ops.geometry import Image, Sweep
from tvmops.ops.im2col.spec import Im2Col
from tvmops.ops.image import ActivatedImage, ImageOperator, Windowed
from tvmops.ops.pooling.spec import GlobalAvgPool
from tvmops.ops.quantization import FixedPoint, Quant
from tvmops.ops.transposed.spec import ConvTranspose2d
from tvmops.ops.typed import Activated, TypedOperator
from tvmops.ops.views import View

__all__ = [
    "Activated",
    "ActivatedImage",
    "Activation",
    "AnyConvolution",
    "Conv2d",
    "ConvTranspose2d",
    "Convolution",
    "DepthwiseConv2d",
    "FixedPoint",
    "GlobalAvgPool",
    "Im2Col",
    "Image",
    "ImageOperator",
    "Operator",
    "Quant",
    "Sweep",
    "TypedOperator",
    "View",
    "Windowed",
    "operator_from_dict",
]


def operator_from_dict(data: Mapping[str, Any]) -> Operator:
    """The inverse of `Operator.to_dict`."""
    fields = text_keys("an operator", data)
    if str(fields.get("op")) not in OPERATORS:
        for spec in sorted(Path(__file__).parent.glob("*/spec.py")):
            importlib.import_module(f"{__name__}.{spec.parent.name}.spec")
    return OPERATORS[choice(*OPERATORS)("op", fields.pop("op", None))].from_dict(fields)
