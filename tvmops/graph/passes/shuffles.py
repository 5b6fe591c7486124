"""Takes channel shuffles into the weights of the convolutions that read them, before tensors are laid out.

A convolution can read its channels in any order. So its input, however it was concatenated, shuffled and split, is
gathered as a few runs of the tensors that the channels come from. Channels that only pass by are never moved.
"""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tvmops.graph.nodes import Graph, Node
from tvmops.graph.passes.folding import before_transposes
from tvmops.graph.tensors import Tensor
from tvmops.ops import Convolution, Operator, Quant
from tvmops.ops.elementwise.spec import Activate, Lookup
from tvmops.ops.movement.spec import Concatenate, Reshape, Slice, Transpose

Channel = tuple[Tensor, int]  # a tensor, and a position on its axis of channels


def with_shuffles_absorbed(graph: Graph) -> Graph:
    """All or nothing: a shuffle that another reader still needs would make the gathering extra work."""
    rewrite = _Rewrite(graph)
    for node in graph.nodes:
        rewrite.absorb(node)
    nodes = [new for node in graph.nodes for new in rewrite.replaced.get(node.outputs[0], [node])]
    rewritten = dataclasses.replace(graph, nodes=nodes).pruned()
    return graph if any(node.outputs[0] in rewrite.shuffled for node in rewritten.nodes) else rewritten


class _Rewrite:
    def __init__(self, graph: Graph) -> None:
        self.replaced: dict[Tensor, list[Node]] = {}  # by the old node's output
        self.shuffled: set[Tensor] = set()
        self._mixed: set[Tensor] = set()  # those, and whatever is sliced or concatenated from them
        self._producers = {y: node for node in graph.nodes for y in node.outputs}
        self._uses, self._reader = graph.readers(), {x: node for node in graph.nodes for x in node.inputs}
        self._channels: dict[tuple[Tensor, int], list[Channel]] = {}
        self._gathered: dict[tuple[Tensor, tuple[int, ...]], Tensor] = {}

    def absorb(self, node: Node) -> None:
        if not (isinstance(node.op, Convolution) and node.op.layout == "NHWC" and (chain := self._up_to_dense(node))):
            return
        x, axes = before_transposes(node.inputs[0], self._producers)
        channels = self._channels_of(x, axes[-1])
        if x not in self._mixed:
            return
        runs: dict[Tensor, list[int]] = defaultdict(list)
        for position, (tensor, _) in sorted(enumerate(channels), key=lambda item: item[1][1]):
            runs[tensor].append(position)
        order = [position for run in runs.values() for position in run]
        nodes = []
        if (x, axes) not in self._gathered:
            nodes = _gather(node.name, [channels[position] for position in order], axes)
            self._gathered[x, axes] = nodes[-1].outputs[0]
        image = self._gathered[x, axes]
        for old in chain:
            # The tensors inside the chain hold other channels than the model's, so they are new ones.
            output = old.outputs[0] if old is chain[-1] else Tensor.new(old.outputs[0].view)
            new = _reordered(old, order)._replace(inputs=(image,), outputs=(output,))
            self.replaced[old.outputs[0]], nodes, image = [*nodes, new], [], output

    def _up_to_dense(self, node: Node) -> list[Node]:
        """The nodes from this one to a dense convolution, if those before it treat each channel by itself."""
        chain, axis = [node], 3
        while not (isinstance(op := chain[-1].op, Convolution) and op.group_count == 1 and axis == 3):
            is_depthwise = isinstance(op, Convolution) and op.group_inputs == op.group_outputs == 1 and axis == 3
            y = chain[-1].outputs[0]
            if not (is_depthwise or isinstance(op, Activate | Lookup | Transpose)):
                return []
            if self._uses[y.buffer] > 1 or y not in self._reader:
                return []
            chain.append(self._reader[y])
            axis = op.axes.index(axis) if isinstance(op, Transpose) else axis
        return chain

    def _channels_of(self, x: Tensor, axis: int) -> list[Channel]:
        """Where each channel of `x` was computed."""
        if (x, axis) not in self._channels:
            self._channels[x, axis] = self._traced(x, axis)
        return self._channels[x, axis]

    def _traced(self, x: Tensor, axis: int) -> list[Channel]:
        node = self._producers.get(x)
        if node and isinstance(op := node.op, Concatenate | Slice) and op.axis == axis:
            channels = [channel for part in node.inputs for channel in self._channels_of(part, axis)]
            if not self._mixed.isdisjoint(node.inputs):
                self._mixed.add(x)
            return channels[op.start :: op.step][: op.count] if isinstance(op, Slice) else channels
        if shuffle := self._as_shuffle(x, axis):
            self.shuffled.add(x)
            self._mixed.add(x)
            channels = self._channels_of(shuffle[0], axis)
            return [channels[position] for position in shuffle[1]]
        return [(x, position) for position in range(x.shape[axis])]

    def _as_shuffle(self, y: Tensor, axis: int) -> tuple[Tensor, list[int]] | None:
        """The tensor whose channels reshapes and transposes permute into `y`, and the permutation."""
        x, steps = y, list[Reshape | Transpose]()
        while (node := self._producers.get(x)) and isinstance(node.op, Reshape | Transpose):
            x, steps = node.inputs[0], [node.op, *steps]
            if x.shape == y.shape:
                moved = numbers = np.arange(x.view.elements, dtype="int32").reshape(x.shape)
                for op in steps:
                    moved = moved.transpose(op.axes) if isinstance(op, Transpose) else moved.reshape(op.shape)
                order = np.unravel_index(np.moveaxis(moved, axis, -1)[0, 0, 0], x.shape)[axis]
                if np.array_equal(moved, numbers.take(order, axis)):
                    return x, order.tolist()
        return None


def _gather(name: str, channels: Sequence[Channel], axes: tuple[int, ...]) -> list[Node]:
    """Nodes that join the channels, and transpose them by `axes` into NHWC."""
    nodes: list[Node] = []

    def add(op: Operator, *inputs: Tensor) -> Tensor:
        nodes.append(Node(name, op, inputs, (Tensor.new(op.outputs[0]),)))
        return nodes[-1].outputs[0]

    axis, parts = axes[-1], []
    for (x, _), group in itertools.groupby(enumerate(channels), lambda item: (item[1][0], item[1][1] - item[0])):
        run = [position for _, (_, position) in group]
        parts.append(add(Slice(x.shape, dtype=x.dtype, axis=axis, start=run[0], count=len(run)), x))
    x, *others = parts
    if others:
        x = add(Concatenate(x.shape, dtype=x.dtype, axis=axis, others=[y.shape[axis] for y in others]), *parts)
    add(Transpose(x.shape, dtype=x.dtype, axes=axes), x)
    return nodes


def _reordered(node: Node, order: list[int]) -> Node:
    """For an input whose channels come in that order. A depthwise layer's outputs then do too."""
    op = node.op
    if not isinstance(op, Convolution):
        return node
    assert node.weights is not None
    if op.group_count == 1:
        return node._replace(weights=node.weights.take(order, op.weight_axes.index("I")))
    if isinstance(op.quant, Quant) and np.size(op.quant.weight_scale) > 1:
        op = op.replace(quant=op.quant.replace(weight_scale=np.take(op.quant.weight_scale, order).tolist()))
    weights = node.weights.take(order, -1 if op.weight_axes[-1] == "O" else 0)
    return node._replace(op=op, weights=weights, bias=None if node.bias is None else node.bias[order])
