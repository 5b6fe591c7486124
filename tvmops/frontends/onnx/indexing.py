"""ONNX's operators that take indices."""

from functools import partial

import numpy as np

from tvmops.frontends.arithmetic import cast
from tvmops.frontends.indexing import gather, gather_nd
from tvmops.frontends.onnx.node import Handler, OnnxNode
from tvmops.frontends.values import Constant, Value, checked_shape
from tvmops.ops.fields import axis_of
from tvmops.ops.geometry import with_extent


def _gather(by_element: bool, node: OnnxNode) -> Value:
    return gather(node.builder, node.plain(0), node.plain(1), node.attributes.get("axis", 0), by_element)


def _one_hot(node: OnnxNode) -> Value:
    indices, depth = cast(node.builder, node.plain(0), "int64"), int(np.ravel(node.setting("depth", 1)).item())
    axis = axis_of((1, *indices.shape), node.attributes.get("axis", -1))
    shape = checked_shape((*indices.shape[:axis], depth, *indices.shape[axis:]))
    indices = node.builder.reshape(indices, with_extent(shape, axis, 1))
    positions = np.arange(depth).reshape(with_extent([1] * len(shape), axis, depth))
    is_on = node.calculate("or", *(node.calculate("equal", indices, own) for own in (positions, positions - depth)))
    off, on = (node.builder.take(node.plain(2), 0, range(side, side + 1)) for side in range(2))
    return node.calculate("where", on, off, is_on)


def _triangle(node: OnnxNode) -> Value:
    x, diagonal = node.plain(0), np.ravel(node.setting("k", 1, 0)).item()
    rows, columns = (Constant(np.arange(n, dtype="int32")).as_value() for n in x.shape[-2:])
    limit = max(x.shape)
    edge = node.calculate("add", node.builder.reshape(rows, (-1, 1)), min(max(diagonal, -limit), limit))
    is_kept = node.calculate("greater_equal" if node.attributes.get("upper", 1) else "less_equal", columns, edge)
    return node.calculate("where", x, 0, is_kept)


HANDLERS: dict[str, Handler] = {
    "Gather": partial(_gather, False),
    "GatherElements": partial(_gather, True),
    "GatherND": lambda node: gather_nd(
        node.builder, node.plain(0), node.plain(1), node.attributes.get("batch_dims", 0)
    ),
    "OneHot": _one_hot,
    "Trilu": _triangle,
}
