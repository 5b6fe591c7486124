"""Lets the producers of a concatenation's parts write them where they belong, so that nothing is copied."""

import dataclasses
from collections import defaultdict

from tvmops.graph.nodes import Graph, Node
from tvmops.graph.passes.layout import copy_node
from tvmops.graph.tensors import Buffer, Tensor
from tvmops.ops import View
from tvmops.ops.movement.spec import Concatenate
from tvmops.ops.views import merge_axes

# Parts with shorter runs would be written in pieces of a vector, which costs more than joining them.
_LEAST_RUN_BYTES = 32


def concatenated_in_place(graph: Graph) -> Graph:
    """From the last concatenation to the first, so that nested ones all end up in the outermost's buffer."""
    nodes, places, replaced = list(graph.nodes), dict(graph.places), dict[int, list[Node]]()
    fixed = {port.buffer for port in graph.ports}
    users: dict[Buffer, set[int]] = defaultdict(set)
    for index, node in enumerate(nodes):
        for tensor in (*node.reads, *node.outputs):
            users[tensor.buffer].add(index)

    def move(part: Tensor, place: Tensor) -> None:
        """Moves the part's buffer, with every view of it, if all the nodes that use it can follow."""
        if part.buffer in fixed or part.data is not None or not part.fills_buffer or not _has_long_runs(place.view):
            return
        moved = {index: _moved_node(nodes[index], part, place) for index in users[part.buffer]}
        if all(moved.values()):
            fixed.add(place.buffer)
            users[place.buffer] |= moved.keys()
            for index, node in moved.items():
                nodes[index] = node or nodes[index]
            for key, tensor in list(places.items()):
                places[key] = _moved(tensor, part, place) or tensor

    joins = [index for index, node in enumerate(nodes) if isinstance(node.op, Concatenate) and not node.epilogue]
    for index in reversed(joins):
        for number, place in enumerate(_places_of_parts(nodes[index])):
            move(nodes[index].inputs[number], place)
    for index in joins:
        node = nodes[index]
        rest = [
            (x, place) for x, place in zip(node.inputs, _places_of_parts(node), strict=True) if not _is_at(x, place)
        ]
        if len(rest) < len(node.inputs):
            replaced[index] = [copy_node(node.name, *pair) for pair in rest]
    kept = [new for index, node in enumerate(nodes) for new in replaced.get(index, [node])]
    return dataclasses.replace(graph, nodes=kept, places=places)


def _places_of_parts(node: Node) -> list[Tensor]:
    assert isinstance(node.op, Concatenate)
    ((buffer, view),), axis = node.outputs, node.op.axis
    return [Tensor(buffer, view.sliced(axis, part.start, len(part))) for part in node.op.ranges]


def _is_at(x: Tensor, place: Tensor) -> bool:
    return (x.buffer, x.view.offset) == (place.buffer, place.view.offset) and x.view.lies_like(place.view)


def _has_long_runs(view: View) -> bool:
    (runs,) = merge_axes(view.transposed(view.order))
    return view.is_compact or (runs.strides[-1] == 1 and runs.shape[-1] * view.itemsize >= _LEAST_RUN_BYTES)


def _moved(tensor: Tensor, part: Tensor, place: Tensor) -> Tensor | None:
    """`tensor`, once `part` lies at `place`. None if strides cannot express that."""
    if tensor.buffer is not part.buffer:
        return tensor
    view = place.view.carried(part.view, tensor.view) if tensor.fills_buffer else None
    return view and Tensor(place.buffer, view)


def _moved_node(node: Node, part: Tensor, place: Tensor) -> Node | None:
    if not all(_moved(tensor, part, place) for tensor in (*node.reads, *node.outputs)):
        return None
    node = node.with_tensors(lambda tensor: _moved(tensor, part, place) or tensor)
    op = node.op.with_strides([x.view for x in node.inputs], [y.view for y in node.outputs])
    return node._replace(op=op) if op else None
