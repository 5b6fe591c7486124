"""A model in several input shapes."""

from collections.abc import Mapping
from typing import Any

from tvmops.errors import InputError
from tvmops.graph.nodes import Graph
from tvmops.ops.fields import is_sequence, refuse

# Each has code of its own.
MAX_SHAPES = 32


def in_each_shape(model: Graph, other_shapes: Any) -> list[Graph]:
    """The model first. An input that one of `other_shapes` does not name keeps its shape."""
    if other_shapes is None:
        return [model]
    if not is_sequence(other_shapes) or not all(isinstance(x, Mapping) or is_sequence(x) for x in other_shapes):
        raise refuse("other_shapes", other_shapes, "a list of shapes, or of dicts of shapes by the inputs' names")
    if len(other_shapes) >= MAX_SHAPES:
        raise InputError(f"an export holds up to {MAX_SHAPES} shapes, not {len(other_shapes) + 1}")
    if not model.reshaped:
        raise InputError("other_shapes needs a model from load_model")
    own, graphs = {port.name: port.shape for port in model.inputs}, [model]
    for shapes in other_shapes:
        graphs.append(model.reshaped(own | dict(shapes if isinstance(shapes, Mapping) else {next(iter(own)): shapes})))
        graphs[-1].check_supported()
        if _form(graphs[-1]) != _form(model):
            raise InputError(f"for the shape {shapes}, the model's outputs have other ranks or types")
    return graphs


def _form(graph: Graph) -> list[object]:
    return [(len(port.shape), port.number) for port in graph.ports]
