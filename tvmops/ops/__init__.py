"""Operators: frozen data that validates itself. Nothing here imports TVM."""

from collections.abc import Mapping
from typing import Any

from tvmops.errors import InputError
from tvmops.ops.activation import Activation
from tvmops.ops.base import Activated, Operator, Windowed
from tvmops.ops.convolution import Conv2d, Convolution, DepthwiseConv2d
from tvmops.ops.fields import choice, text_keys
from tvmops.ops.geometry import Image, Sweep
from tvmops.ops.im2col import Im2Col
from tvmops.ops.pooling import GlobalAvgPool
from tvmops.ops.quantization import FixedPoint, Quant

__all__ = [
    "Activated",
    "Activation",
    "Conv2d",
    "Convolution",
    "DepthwiseConv2d",
    "FixedPoint",
    "GlobalAvgPool",
    "Im2Col",
    "Image",
    "Operator",
    "Quant",
    "Sweep",
    "Windowed",
    "operator_from_dict",
]

OPERATORS: dict[str, type[Operator]] = {
    kind.__name__: kind for kind in (Conv2d, DepthwiseConv2d, Im2Col, GlobalAvgPool)
}


def operator_from_dict(data: Mapping[str, Any]) -> Operator:
    """The inverse of `Operator.to_dict`."""
    fields = text_keys("an operator", data)
    if "op" not in fields:
        raise InputError(f"the field 'op' is missing; it is one of {', '.join(OPERATORS)}")
    return OPERATORS[choice(*OPERATORS)("op", fields.pop("op"))](**fields)
