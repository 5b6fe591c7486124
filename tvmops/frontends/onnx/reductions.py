"""ONNX's reductions, rankings and normalizations."""

import math
from functools import partial
from typing import Any

import numpy as np

from tvmops.frontends.arithmetic import cast, normalize, rank, reduce
from tvmops.frontends.indexing import gather
from tvmops.frontends.onnx.node import Handler, OnnxNode
from tvmops.frontends.values import Value
from tvmops.ops.fields import axis_of, integer
from tvmops.ops.geometry import with_extent


def _reduction(before: str | None, function: str, after: str | None, node: OnnxNode) -> Value:
    x, axes = node.plain(0), node.setting("axes", 1)
    skips_empty = node.attributes.get("noop_with_empty_axes")
    axes, keeps_axes = axes or range(0 if skips_empty else len(x.shape)), node.attributes.get("keepdims", 1)
    if function == "log_sum_exp":
        # An infinite peak would turn the differences into NaN.
        peak = reduce(node.builder, "max", x, axes)
        peak = node.calculate("where", peak, 0, node.calculate("less", node.calculate("abs", peak), math.inf))
        total = reduce(
            node.builder, "sum", node.calculate("exp", node.calculate("subtract", x, peak)), axes, keeps_axes
        )
        return node.calculate("add", node.calculate("log", total), node.builder.reshape(peak, total.shape))
    y = reduce(node.builder, function, node.calculate(before, x) if before else x, axes, keeps_axes)
    return node.calculate(after, y) if after else y


def _position_of_best(takes_least: bool, node: OnnxNode) -> Value:
    settings = node.attributes
    fields = {"takes_least": takes_least, "prefers_last": bool(settings.get("select_last_index"))}
    return rank(node.builder, node.x, settings.get("axis", 0), settings.get("keepdims", 1), **fields)


def _top_k(node: OnnxNode) -> list[Value]:
    node.attributes.ignore("sorted")  # They always are.
    x, axis, best = node.plain(0), node.attributes.get("axis", -1), np.ravel(node.setting("k", 1)).item()
    positions = rank(node.builder, x, axis, best=best, takes_least=not node.attributes.get("largest", 1))
    return [gather(node.builder, x, positions, axis, by_element=True), positions]


def _hardmax(node: OnnxNode) -> Value:
    x, axis = node.x, node.attributes.get("axis", -1 if node.opset >= 13 else 1)
    if node.opset < 13:
        x, axis = node.builder.reshape(x, (math.prod(x.shape[:axis]), -1)), 1
    positions = np.arange(x.shape[axis]).reshape(with_extent([1] * len(x.shape), axis_of(x.shape, axis), -1))
    is_best = node.calculate("equal", rank(node.builder, x, axis), positions)
    return node.builder.reshape(cast(node.builder, is_best, "float32"), node.x.shape)


def _epsilon(node: OnnxNode) -> float:
    node.attributes.ignore("stash_type")  # Statistics are always in float32.
    return node.attributes.get("epsilon", 1e-5)


def _scaled(node: OnnxNode, y: Value, shape: Any = None) -> Value:
    """By the second input, and shifted by the third, each in `shape` if that is given."""
    for position, function in (1, "multiply"), (2, "add"):
        if node.given(position):
            operand = node.plain(position)
            y = node.calculate(function, y, node.builder.reshape(operand, shape or operand.shape))
    return y


def _layer_normalization(is_centred: bool, node: OnnxNode) -> list[Value]:
    x, epsilon = node.plain(0), _epsilon(node)
    axes = range(axis_of(x.shape, node.attributes.get("axis", -1)), len(x.shape))
    outputs = [_scaled(node, normalize(node.builder, x, axes, epsilon, is_centred))]
    if node.output_count > 1:
        mean = reduce(node.builder, "mean", x, axes)
        variance = reduce(node.builder, "mean", node.calculate("square", node.calculate("subtract", x, mean)), axes)
        outputs += [mean, node.calculate("rsqrt", node.calculate("add", variance, epsilon))]
    return outputs[: node.output_count]


def _group_normalization(node: OnnxNode) -> Value:
    """Instance normalization has a group for each channel. Before opset 21, scales are for groups."""
    x, builder = node.plain(0), node.builder
    groups = integer(1)("num_groups", node.attributes.get("num_groups", x.shape[1]))
    y = builder.reshape(x, (x.shape[0], groups, -1, *x.shape[2:]))
    y = normalize(builder, y, range(2, len(y.shape)), _epsilon(node))
    return builder.reshape(_scaled(node, y, (groups, -1, *[1] * (len(x.shape) - 2))), x.shape)


def _lp_normalization(node: OnnxNode) -> Value:
    x, is_l2 = node.plain(0), integer(1, 2)("p", node.attributes.get("p", 2)) == 2
    total = reduce(
        node.builder, "sum", node.calculate("square" if is_l2 else "abs", x), [node.attributes.get("axis", -1)]
    )
    norm = node.calculate("sqrt", total) if is_l2 else total
    return node.calculate("divide", x, node.calculate("where", 1, norm, node.calculate("equal", norm, 0)))


# What is done to each element, how they are combined, and what is done to the result.
_REDUCTIONS = {
    "ReduceSum": (None, "sum", None),
    "ReduceProd": (None, "product", None),
    "ReduceMax": (None, "max", None),
    "ReduceMin": (None, "min", None),
    "ReduceL1": ("abs", "sum", None),
    "ReduceL2": ("square", "sum", "sqrt"),
    "ReduceSumSquare": ("square", "sum", None),
    "ReduceLogSum": (None, "sum", "log"),
    "ReduceLogSumExp": (None, "log_sum_exp", None),
}

HANDLERS: dict[str, Handler] = {
    **{kind: partial(_reduction, *steps) for kind, steps in _REDUCTIONS.items()},
    "ArgMax": partial(_position_of_best, False),
    "ArgMin": partial(_position_of_best, True),
    "TopK": _top_k,
    "Hardmax": _hardmax,
    "LayerNormalization": partial(_layer_normalization, True),
    "RMSNormalization": partial(_layer_normalization, False),
    "GroupNormalization": _group_normalization,
    "InstanceNormalization": _group_normalization,
    "LpNormalization": _lp_normalization,
}
