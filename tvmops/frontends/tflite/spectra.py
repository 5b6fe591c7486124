"""TFLite's operators on complex numbers. A complex tensor is kept as floats, with a last axis of two."""

import numpy as np

from tvmops.frontends.indexing import (
    unstack,
)
from tvmops.frontends.tflite.node import Handler, TfliteNode
from tvmops.frontends.values import Constant, Unsupported, Value
from tvmops.graph.tensors import FLOAT32
from tvmops.ops.fields import integer

# The transform is a product with a matrix, whose size is the square of this.
_LONGEST_TRANSFORM = 2048


def _real_transform(node: TfliteNode) -> Value:
    x, (rows, length) = node.plain(0), node.integers(1, "lengths")
    if (rows, x.shape[-2]) != (1, 1):
        raise Unsupported("more than one row")
    bins = integer(1, _LONGEST_TRANSFORM)("the transform's length", length) // 2 + 1
    x = node.builder.take(x, -1, range(min(length, x.shape[-1])))
    angles = np.outer(np.arange(bins), np.arange(x.shape[-1])) % length * (-2 * np.pi / length)
    # All real parts and then all imaginary ones, so that each lies together.
    y = node.builder.dense(x, Constant(np.concatenate([np.cos(angles), np.sin(angles)])), None, FLOAT32)
    axes = range(len(x.shape) + 1)
    return node.builder.transpose(node.builder.reshape(y, (*x.shape[:-1], 2, bins)), *axes[:-2], axes[-1], axes[-2])


def _magnitude(node: TfliteNode) -> Value:
    squares = (node.calculate("square", part) for part in unstack(node.builder, node.x, -1))
    return node.calculate("sqrt", node.calculate("add", *squares))


def _reshape(node: TfliteNode) -> Value:
    node.attributes.ignore("newShape")  # The input takes its place.
    return node.builder.reshape(node.x, (*node.integers(1, "shapes"), 2))


HANDLERS: dict[str, Handler] = {
    "RFFT2D": _real_transform,
    "RESHAPE": _reshape,
    "COMPLEX_ABS": _magnitude,
    "REAL": lambda node: unstack(node.builder, node.x, -1)[0],
    "IMAG": lambda node: unstack(node.builder, node.x, -1)[1],
}
