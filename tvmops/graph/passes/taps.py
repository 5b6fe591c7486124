"""Shrinks kernels that reach further than their input, as a dilated one on a small map does."""

import dataclasses

import numpy as np

from tvmops.graph.nodes import Graph, Node
from tvmops.ops import Convolution, Sweep


def with_idle_taps_dropped(graph: Graph) -> Graph:
    """A tap is idle if it falls on padding for every output."""
    return dataclasses.replace(graph, nodes=list(map(_trimmed, graph.nodes)))


def _trimmed(node: Node) -> Node:
    op = node.op
    if not isinstance(op, Convolution) or node.weights is None:
        return node
    (top, bottom), (left, right) = idle = [_idle_taps(axis) for axis in op.sweeps]
    if not np.any(idle):
        return node
    kernel = tuple(taps - sum(ends) for taps, ends in zip(op.kernel, idle, strict=True))
    padding = np.maximum(op.pads - np.multiply((top, left, bottom, right), op.dilation * 2), 0)
    dilation = np.where(np.equal(kernel, 1), 1, op.dilation)
    kept = op.weight_index(slice(None), slice(top, top + kernel[0]), slice(left, left + kernel[1]), slice(None))
    smaller = op.replace(kernel=kernel, dilation=tuple(dilation), padding=tuple(padding), ceil_mode=False)
    if smaller.output_shape != op.output_shape:
        return node
    return node._replace(op=smaller, weights=np.ascontiguousarray(node.weights[kept]))


def _idle_taps(axis: Sweep) -> tuple[int, int]:
    """How many go from the start and from the end. One tap stays, and the padding cannot get negative."""
    leading = sum(axis.position(axis.outputs - 1, tap) < 0 for tap in range(axis.taps))
    trailing = sum(axis.position(0, tap) >= axis.size for tap in range(axis.taps))
    leading = min(leading, axis.before // axis.dilation, axis.taps - 1)
    return leading, min(trailing, axis.taps - 1 - leading)
