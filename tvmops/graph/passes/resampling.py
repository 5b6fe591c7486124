"""Moves a float pointwise convolution to the side of a resize or an average that has fewer pixels.

The convolution mixes channels and the other mixes pixels, both linearly, so their order changes only the rounding.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from tvmops.graph.nodes import Graph, Node
from tvmops.graph.tensors import Tensor
from tvmops.ops import Conv2d, GlobalAvgPool, Operator
from tvmops.ops.elementwise.spec import Activate, Binary
from tvmops.ops.movement.spec import Concatenate, Transpose
from tvmops.ops.pooling.spec import Pool
from tvmops.ops.resize.spec import Resize

# With fewer input channels, a convolution takes less time than resampling its output does.
_LEAST_CHANNELS = 32
_LEAST_RATIO = 2


def with_convolutions_on_fewer_pixels(graph: Graph) -> Graph:
    rewrite = _Rewrite(graph)
    for node in graph.nodes:
        rewrite.add(node)
    return dataclasses.replace(graph, nodes=rewrite.nodes)


def _mixes_channels(op: Operator) -> bool:
    is_dense = isinstance(op, Conv2d) and op.groups == 1 and op.is_pointwise and op.input.channels >= _LEAST_CHANNELS
    return isinstance(op, Conv2d) and is_dense and op.is_float and op.layout == op.output.layout == "NHWC"


def _averages(op: Operator) -> bool:
    """Padding that counts would take a share of the bias too."""
    if not isinstance(op, GlobalAvgPool | Pool) or op.layout != "NHWC":
        return False
    is_mean = isinstance(op, GlobalAvgPool) or (op.function == "average" and not any(op.counted_padding))
    return is_mean and op.input.pixels >= _LEAST_RATIO * op.output.pixels


class _Rewrite:
    """Replaces the last node of each pattern. Nothing reads the others then."""

    def __init__(self, graph: Graph) -> None:
        self.nodes: list[Node] = []
        self._producers, self._uses = dict[Tensor, Node](), graph.readers()

    def add(self, node: Node) -> None:
        if not (self._convolve_before_resize(node) or self._convolve_after_average(node)):
            self.nodes.append(node)
        else:
            self.nodes[-1] = self.nodes[-1]._replace(outputs=node.outputs)
        self._producers |= dict.fromkeys(node.outputs, self.nodes[-1])

    def _source(self, x: Tensor, axes: tuple[int, ...] = (0, 1, 2, 3)) -> tuple[Node | None, tuple[int, ...]]:
        """The node behind any transposes, if `x` is all that its result becomes; and where it has `x`'s `axes`."""
        while (node := self._producers.get(x) if self._uses[x.buffer] <= 1 else None) and isinstance(
            node.op, Transpose
        ):
            x, axes = node.inputs[0], tuple(node.op.axes[axis] for axis in axes)
        return node, axes

    def _new(self, like: Node, op: Operator, *inputs: Tensor) -> Tensor:
        self.nodes.append(Node(like.name, op, inputs, (Tensor.new(op.outputs[0]),)))
        return self.nodes[-1].outputs[0]

    def _transposed(self, like: Node, x: Tensor, axes: Sequence[int]) -> Tensor:
        return self._new(like, Transpose(x.shape, dtype=x.dtype, axes=tuple(axes)), x)

    def _convolved(self, node: Node, x: Tensor, channels: Sequence[int], bias: np.ndarray | None) -> Tensor:
        """By the node's weights for some of its input channels, with no activation."""
        assert isinstance(node.op, Conv2d) and node.weights is not None
        y = self._new(node, node.op.replace(input_shape=x.shape, activation=None), x)
        self.nodes[-1] = self.nodes[-1]._replace(
            weights=node.weights.take(channels, node.op.weight_axes.index("I")), bias=bias
        )
        return y

    def _convolve_after_average(self, node: Node) -> bool:
        if not _averages(pool := node.op):
            return False
        source, axes = self._source(node.inputs[0])
        if not (source and isinstance(conv := source.op, Conv2d) and _mixes_channels(conv)):
            return False
        if conv.activation or axes != (0, 1, 2, 3):
            return False
        assert isinstance(pool, GlobalAvgPool | Pool)
        x = self._new(node, pool.replace(input_shape=conv.input_shape, activation=None), *source.inputs)
        self.nodes.append(
            source._replace(op=conv.replace(input_shape=x.shape, activation=pool.activation), inputs=(x,))
        )
        return True

    def _enlargement(self, x: Tensor, axes: tuple[int, ...]) -> tuple[Node, tuple[int, ...]] | None:
        """The resize of rows and columns that gives `x`, if it is worth going before; and where it has NHWC's axes."""
        node, axes = self._source(x, axes)
        if not (node and isinstance(op := node.op, Resize) and set(op.resized_axes) <= set(axes[1:3])):
            return None
        is_larger = math.prod(op.shape) >= _LEAST_RATIO * math.prod(op.input_shape)
        return (node, axes) if is_larger and op.shape[axes[3]] >= _LEAST_CHANNELS else None

    def _convolve_before_resize(self, node: Node) -> bool:
        """Of a concatenation, each resized part is convolved apart, and added to the rest's result."""
        if not (isinstance(conv := node.op, Conv2d) and _mixes_channels(conv)):
            return False
        source, axes = self._source(node.inputs[0])
        if source and isinstance(source.op, Concatenate) and source.op.axis == axes[3]:
            parts = list(zip(source.inputs, source.op.ranges, strict=True))
        else:
            parts, axes = [(node.inputs[0], range(conv.input.channels))], (0, 1, 2, 3)
        resizes = [self._enlargement(x, axes) for x, _ in parts]
        if not any(resizes):
            return False
        terms: list[Tensor] = []
        for (_, channels), resize in zip(parts, resizes, strict=True):
            if resize:
                terms.append(self._resized(node, *resize, channels, None if terms else node.bias))
        if rest := [part for part, resize in zip(parts, resizes, strict=True) if not resize]:
            x, *others = tensors = [x for x, _ in rest]
            if others:
                joined = Concatenate(x.shape, dtype=x.dtype, axis=axes[3], others=[y.shape[axes[3]] for y in others])
                x = self._new(node, joined, *tensors)
            terms.append(
                self._convolved(node, self._transposed(node, x, axes), [c for _, own in rest for c in own], None)
            )
        # The last term comes first, so that the sums join its epilogue.
        total = terms.pop()
        for term in terms:
            total = self._new(
                node, Binary(total.shape, dtype=total.dtype, function="add", operand_shape=term.shape), total, term
            )
        if conv.activation:
            self._new(node, Activate(total.shape, dtype=total.dtype, activation=conv.activation), total)
        return True

    def _resized(
        self, node: Node, resize: Node, axes: tuple[int, ...], channels: range, bias: np.ndarray | None
    ) -> Tensor:
        op = resize.op
        assert isinstance(op, Resize)
        x = self._convolved(node, self._transposed(node, resize.inputs[0], axes), channels, bias)
        shape, scales = (
            (*(op.shape[axis] for axis in axes[:3]), x.shape[3]),
            op.scales and [op.scales[axis] for axis in axes],
        )
        return self._new(resize, op.replace(input_shape=x.shape, shape=shape, scales=scales), x)
