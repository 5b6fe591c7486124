"""Lets the producers of a concatenation's parts write them where they belong, so that nothing is copied."""

import dataclasses

from tvmops.graph.nodes import Graph, Node
from tvmops.graph.passes.layout import copy_node
from tvmops.graph.passes.moving import Mover
from tvmops.graph.tensors import Tensor
from tvmops.ops import View
from tvmops.ops.movement.spec import Concatenate
from tvmops.ops.views import merge_axes

# Parts with shorter runs would be written in pieces of a vector, which costs more than joining them.
_LEAST_RUN_BYTES = 32


def concatenated_in_place(graph: Graph) -> Graph:
    """From the last concatenation to the first, so that nested ones all end up in the outermost's buffer."""
    mover, replaced = Mover(graph), dict[int, list[Node]]()
    nodes = mover.nodes
    joins = [index for index, node in enumerate(nodes) if isinstance(node.op, Concatenate) and not node.epilogue]
    for index in reversed(joins):
        for number in range(len(nodes[index].inputs)):
            part, place = _with_siblings(nodes[index], number)
            if _has_long_runs(place.view):
                mover.move(part, place)
    for index in joins:
        node = nodes[index]
        rest = [
            (x, place) for x, place in zip(node.inputs, _places_of_parts(node), strict=True) if not _is_at(x, place)
        ]
        if len(rest) < len(node.inputs):
            replaced[index] = [copy_node(node.name, *pair) for pair in rest]
    kept = [new for index, node in enumerate(nodes) for new in replaced.get(index, [node])]
    return dataclasses.replace(graph, nodes=kept, places=mover.places)


def _places_of_parts(node: Node) -> list[Tensor]:
    assert isinstance(node.op, Concatenate)
    ((buffer, view),), axis = node.outputs, node.op.axis
    return [Tensor(buffer, view.sliced(axis, part.start, len(part))) for part in node.op.ranges]


def _with_siblings(node: Node, first: int) -> tuple[Tensor, Tensor]:
    """A part and its place. Both take in the next parts, where a split has cut all of them from one tensor."""
    assert isinstance(node.op, Concatenate)
    axis, part = node.op.axis, node.inputs[first]
    count = part.shape[axis]
    for x in node.inputs[first + 1 :]:
        if not _is_at(x, Tensor(part.buffer, part.view.sliced(axis, count, x.shape[axis]))):
            break
        count += x.shape[axis]
    place = _places_of_parts(node)[first]
    return Tensor(part.buffer, part.view.sliced(axis, 0, count)), Tensor(
        place.buffer, place.view.sliced(axis, 0, count)
    )


def _is_at(x: Tensor, place: Tensor) -> bool:
    return (x.buffer, x.view.offset) == (place.buffer, place.view.offset) and x.view.lies_like(place.view)


def _has_long_runs(view: View) -> bool:
    (runs,) = merge_axes(view.transposed(view.order))
    return view.is_compact or (runs.strides[-1] == 1 and runs.shape[-1] * view.itemsize >= _LEAST_RUN_BYTES)
