"""Recognizes a normalization that the model has written out in pieces."""

import dataclasses
from collections.abc import Mapping

from tvmops.graph.nodes import Graph, Node
from tvmops.graph.tensors import Tensor
from tvmops.ops.elementwise.spec import Activate, Binary, Map
from tvmops.ops.reduction.spec import Normalize, Reduce


def with_normalizations_joined(graph: Graph) -> Graph:
    """d / √(mean(d²) + ε), or d times the reciprocal root, where d is x - mean(x) or any other tensor."""
    producers = {y: node for node in graph.nodes for y in node.outputs}
    return dataclasses.replace(graph, nodes=[_joined(node, producers) or node for node in graph.nodes])


def _function_of(node: Node) -> str | None:
    op = node.op
    if isinstance(op, Activate):
        return op.kind
    if isinstance(op, Binary):
        return op.function if op.is_float and not op.activation else None
    return op.function if isinstance(op, Map | Reduce) else None


def _joined(last: Node, producers: Mapping[Tensor, Node]) -> Node | None:
    def made_by(function: str, tensor: Tensor) -> tuple[Tensor, ...]:
        """The inputs of the tensor's producer, if it is that function."""
        node = producers.get(tensor)
        return node.inputs if node and _function_of(node) == function else ()

    root = {"divide": "sqrt", "multiply": "rsqrt"}.get(_function_of(last) or "")
    if not root or not isinstance(last.op, Binary):
        return None
    deviations, scale = last.inputs[::-1] if root == "rsqrt" and made_by(root, last.inputs[0]) else last.inputs
    terms = [term for total in made_by(root, scale) for term in made_by("add", total)]
    if len(terms) != 2:
        return None
    variance, epsilon = sorted(terms, key=lambda term: term.data is not None)
    squared = [
        x for squares in made_by("mean", variance) for x in made_by("square", squares) or made_by("multiply", squares)
    ]
    if (
        set(squared) != {deviations}
        or epsilon.data is None
        or epsilon.data.size > 1
        or deviations.shape != last.outputs[0].shape
    ):
        return None
    mean = producers[variance].op
    assert isinstance(mean, Reduce)
    x, *centre = made_by("subtract", deviations) or [deviations]
    is_centred = bool(centre) and made_by("mean", centre[0]) == (x,) and producers[centre[0]].op == mean
    op = Normalize(deviations.shape, axes=mean.axes, epsilon=epsilon.data.item(), is_centred=is_centred)
    return last._replace(op=op, inputs=(x if is_centred else deviations,))
