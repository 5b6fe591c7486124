"""Gathers each convolution of a graph with what PyTorch can compute in the same call."""

import dataclasses
from collections import defaultdict

from tvmops.graph.nodes import EpilogueStep, Graph, Node
from tvmops.graph.passes.folding import with_gates_joined, with_padding_absorbed
from tvmops.graph.passes.fusion import into_weights
from tvmops.graph.passes.normalization import with_normalizations_joined
from tvmops.graph.tensors import Tensor
from tvmops.ops import AnyConvolution
from tvmops.ops.elementwise.spec import Activate, Binary
from tvmops.ops.movement.spec import Transpose
from tvmops.ops.views import inverse


def with_layers_gathered(graph: Graph) -> Graph:
    """`graph` is as it was read. In the result, a convolution has its batch normalization in its weights, and the
    activation after it. A second input is a residual, which is added before the activation."""
    for rewrite in (with_padding_absorbed, with_gates_joined, with_normalizations_joined):
        graph = rewrite(graph).pruned()
    readers: dict[Tensor, list[int | None]] = defaultdict(list, {port.tensor: [None] for port in graph.outputs})
    for index, node in enumerate(graph.nodes):
        for x in node.inputs:
            readers[x].append(index)
    replaced: dict[int, list[Node]] = {}
    for index, node in enumerate(graph.nodes):
        if not (isinstance(node.op, AnyConvolution) and node.op.is_float):
            continue
        layer, chain = _Layer(node), [index]
        while len(own := readers[layer.result]) == 1 and (reader := own[0]) is not None:
            if reader in replaced or not layer.absorb(graph.nodes[reader]):
                break
            chain.append(reader)
        replaced |= {absorbed: [] for absorbed in chain} | {chain[-1]: layer.nodes()}
    nodes = [new for index, node in enumerate(graph.nodes) for new in replaced.get(index, [node])]
    return dataclasses.replace(graph, nodes=nodes)


class _Layer:
    """`result` is the convolution's output so far, with its axes in the order `axes`."""

    def __init__(self, node: Node) -> None:
        self._node, self._before = node, list[Node]()
        self.result, self._axes = node.outputs[0], tuple(range(4))

    def absorb(self, reader: Node) -> bool:
        op, conv = reader.op, self._node.op
        assert isinstance(conv, AnyConvolution)
        if isinstance(op, Transpose):
            self._axes = tuple(self._axes[axis] for axis in op.axes)
        elif isinstance(op, Activate) and not conv.activation:
            self._node = self._node._replace(op=conv.replace(activation=op.activation))
        elif not isinstance(op, Binary) or conv.activation or self._before or not self._absorb_binary(reader, op):
            return False
        self.result = reader.outputs[0]
        return True

    def _absorb_binary(self, reader: Node, op: Binary) -> bool:
        (other,), back = (x for x in reader.inputs if x != self.result), inverse(self._axes)
        if op.output_shape != self.result.shape:
            return False
        operand = Tensor(other.buffer, other.view.broadcast_to(op.output_shape).transposed(back))
        step = EpilogueStep(op, tuple(operand if x == other else None for x in reader.inputs))
        if folded := into_weights(self._node, step):
            self._node = folded
        elif op.function == "add" and other.shape == op.output_shape:
            self._before.append(_transposed(other, back))
            inputs = (*self._node.inputs, *self._before[0].outputs)
            self._node = self._node._replace(op=self._node.op.replace(activation=op.activation), inputs=inputs)
        return bool(folded or self._before)

    def nodes(self) -> list[Node]:
        node = self._node._replace(outputs=(Tensor.new(self._node.outputs[0].view),))
        return [*self._before, node, _transposed(node.outputs[0], self._axes)._replace(outputs=(self.result,))]


def _transposed(x: Tensor, axes: tuple[int, ...]) -> Node:
    op = Transpose(x.shape, dtype=x.dtype, axes=axes)
    return Node("", op, (x,), (Tensor.new(op.outputs[0]),))
