"""ONNX's products that have no constant matrix of weights, or that are of plain integers."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tvmops.errors import InputError
from tvmops.frontends.arithmetic import cast
from tvmops.frontends.onnx import windows
from tvmops.frontends.onnx.node import Handler, OnnxNode
from tvmops.frontends.products import einsum, matmul
from tvmops.frontends.values import Constant, Unsupported, Value
from tvmops.graph.tensors import FLOAT32


def plain_product(node: OnnxNode) -> Value:
    """Gemm or MatMul."""
    builder, settings = node.builder, node.attributes
    a, b = (
        builder.transpose(x, 1, 0) if settings.get(f"trans{side}") else x
        for x, side in ((node.plain(0), "A"), (node.plain(1), "B"))
    )

    def scaled(x: Value, name: str) -> Value:
        return x if settings.get(name, 1) == 1 else node.calculate("multiply", x, settings[name])

    y = scaled(matmul(builder, a, b), "alpha")
    settings.ignore("beta")  # It is read below wherever it counts.
    return node.calculate("add", y, scaled(node.plain(2), "beta")) if node.given(2) else y


def _centred(node: OnnxNode, position: int, dtype: str) -> Value:
    """An operand of MatMulInteger or ConvInteger, less its zero point."""
    x = cast(node.builder, node.plain(position), dtype)
    if not node.given(position + 2):
        return x
    zero_point = cast(node.builder, node.plain(position + 2), dtype)
    is_by_row = position == 0 and zero_point.shape not in ((), (1,)) and len(zero_point.shape) == 1 < len(x.shape)
    return node.calculate("subtract", x, node.builder.reshape(zero_point, (-1, 1)) if is_by_row else zero_point)


def _centred_weights(node: OnnxNode, zero_point_shape: Sequence[int]) -> np.ndarray:
    weights, zero_point = node.constant(1, "weights").data, node.optional_constant(3, "zero points")
    return weights.astype("float32") - (
        zero_point.data.astype("float32").reshape(zero_point_shape) if zero_point else 0
    )


def _exact_sums(node: OnnxNode, x: Value, filters: np.ndarray, **window: Any) -> Value:
    """The int32 convolution of centred bytes, NHWC by OHWI.

    It runs in float32, which is exact below 2^24, on as many channels at a time as stay below that.
    """
    builder, inputs = node.builder, filters.shape[3]
    bounds = 255 * np.abs(filters).sum((1, 2), "float64")
    if bounds.max() > 2**24:
        raise Unsupported(f"a kernel of {filters.shape[1:3]}, whose sum over one channel can pass 2^24")
    grouped, first, parts = builder.reshape(x, (*x.shape[:3], -1, inputs)), 0, []
    while first < inputs:
        end = first + int((bounds[:, first:].cumsum(1).max(0) <= 2**24).sum())
        image = builder.reshape(builder.take(grouped, 4, range(first, end)), (*x.shape[:3], -1))
        is_depthwise = end - first == 1 < image.shape[3]
        fields = window if is_depthwise else window | {"winograd": False}
        sums = builder.convolve(image, Constant(filters[..., first:end]), None, FLOAT32, **fields)
        parts.append(cast(builder, sums, "int32"))
        first = end
    return functools.reduce(functools.partial(node.calculate, "add"), parts)


def _integer_product(node: OnnxNode) -> Value:
    builder, weights = node.builder, node.operand(1)
    if isinstance(weights, Value) or len(weights.shape) != 2 or isinstance(node.given(3), Value):
        return matmul(builder, _centred(node, 0, "int32"), _centred(node, 1, "int32"))
    x, filters = _centred(node, 0, "float32"), _centred_weights(node, (1, -1)).T[:, None, None]
    if x.shape[-1] != filters.shape[3]:
        raise InputError(f"cannot multiply matrices of shapes {x.shape} and {weights.shape}")
    y = _exact_sums(node, builder.reshape(x, (1, 1, -1, x.shape[-1])), filters)
    return builder.reshape(y, (*x.shape[:-1], -1))


def _integer_convolution(node: OnnxNode) -> Value:
    x, rank = windows.image(node.builder, _centred(node, 0, "float32")), len(node.x.shape)
    filters, window = windows.convolution(node.attributes, x, Constant(_centred_weights(node, (-1, *[1] * (rank - 1)))))
    return windows.restored(node.builder, _exact_sums(node, x, filters.data, **window), node.x)


HANDLERS: dict[str, Handler] = {
    "Einsum": lambda node: einsum(
        node.builder, node.attributes["equation"].decode(errors="replace"), node.plain_inputs
    ),
    "ConvInteger": _integer_convolution,
    "MatMulInteger": _integer_product,
}
