"""Pads the pixels of inner tensors whose stride would make a depthwise layer's loads collide in the cache."""

import dataclasses

from tvmops.graph.nodes import Graph
from tvmops.graph.passes.moving import Mover
from tvmops.graph.tensors import Tensor
from tvmops.ops import Convolution, View
from tvmops.targets.cpu import CACHE_LINE_BYTES

# An L1 cache takes a line's set from the low 12 to 14 bits of its address. Pixels a multiple of this apart fall into
# so few sets that those of one register tile evict each other.
_COLLIDING_BYTES = 1024


def with_pixels_padded(graph: Graph) -> Graph:
    mover = Mover(graph)
    for node in graph.nodes:
        if isinstance(node.op, Convolution) and node.op.kind == "depthwise" and node.op.layout == "NHWC":
            (buffer, view), channels = node.inputs[0], node.op.input.channel_stride
            collides = channels * view.itemsize % _COLLIDING_BYTES == 0 and node.op.input.pixels > 1
            if collides and buffer.size % channels == 0:
                pixels = View.dense((buffer.size // channels, channels), buffer.dtype)
                padded = pixels._replace(strides=(channels + CACHE_LINE_BYTES // view.itemsize, 1))
                mover.move(Tensor(buffer, pixels), Tensor.new(padded))
    return dataclasses.replace(graph, nodes=mover.nodes, places=mover.places)
