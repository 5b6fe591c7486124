"""Moves the buffers of a laid-out graph to places with gaps, where every node that uses them can follow."""

from collections import defaultdict

from tvmops.graph.nodes import Graph, Node
from tvmops.graph.tensors import Buffer, Tensor


class Mover:
    """`nodes` and `places` are the graph's, as the moves so far have left them."""

    def __init__(self, graph: Graph) -> None:
        self.nodes, self.places = list(graph.nodes), dict(graph.places)
        self._fixed = {port.buffer for port in graph.ports}
        self._users: dict[Buffer, set[int]] = defaultdict(set)
        for index, node in enumerate(self.nodes):
            for tensor in (*node.reads, *node.outputs):
                self._users[tensor.buffer].add(index)

    def move(self, whole: Tensor, place: Tensor) -> None:
        """Puts a tensor that fills its buffer at `place`, with every other view of that buffer; or does nothing."""
        if whole.buffer in self._fixed or whole.data is not None or not whole.fills_buffer:
            return
        moved = {index: _moved_node(self.nodes[index], whole, place) for index in self._users[whole.buffer]}
        if all(moved.values()):
            self._fixed |= {whole.buffer, place.buffer}
            self._users[place.buffer] |= moved.keys()
            for index, node in moved.items():
                self.nodes[index] = node or self.nodes[index]
            for key, tensor in self.places.items():
                self.places[key] = _moved(tensor, whole, place) or tensor


def _moved(tensor: Tensor, whole: Tensor, place: Tensor) -> Tensor | None:
    """`tensor`, once `whole` lies at `place`. None if strides cannot express that."""
    if tensor.buffer is not whole.buffer:
        return tensor
    view = tensor.view.moved(whole.view, place.view)
    return view and Tensor(place.buffer, view)


def _moved_node(node: Node, whole: Tensor, place: Tensor) -> Node | None:
    if not all(_moved(tensor, whole, place) for tensor in (*node.reads, *node.outputs)):
        return None
    node = node.with_tensors(lambda tensor: _moved(tensor, whole, place) or tensor)
    op = node.op.with_strides([x.view for x in node.inputs], [y.view for y in node.outputs])
    return node._replace(op=op) if op else None
