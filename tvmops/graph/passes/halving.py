"""Runs the float32 convolutions of a finished graph in float16, and stores the tensors that they touch so.

All other nodes still compute in float32, and their other tensors keep it: statistics, coordinates and the ports.
"""

import dataclasses

import numpy as np

from tvmops.errors import InputError
from tvmops.graph.nodes import Graph, Node
from tvmops.graph.tensors import Buffer, Tensor
from tvmops.ops import AnyConvolution, TypedOperator
from tvmops.ops.elementwise.spec import Convert
from tvmops.ops.movement.spec import Concatenate, Transpose

_HALF = "float16"


def halved(graph: Graph) -> Graph:
    ports = {port.buffer for port in graph.ports}
    touched = {x.buffer for node in filter(_is_layer, graph.nodes) for x in (*node.inputs, *node.outputs)}
    twins = {x: Buffer(x.size, _HALF, None if x.data is None else _rounded(x.data, "a constant")) for x in touched}
    inner = {buffer: twin for buffer, twin in twins.items() if buffer not in ports}

    def narrow(x: Tensor, buffers: dict[Buffer, Buffer] = inner) -> Tensor:
        return Tensor(buffers[x.buffer], x.view._replace(dtype=_HALF)) if x.buffer in buffers else x

    nodes: list[Node] = []
    converted: set[Tensor] = set()
    for node in (node.with_tensors(narrow) for node in graph.nodes):
        if not _is_layer(node):
            only_moves = isinstance(node.op, Transpose | Concatenate) and all(x.dtype == _HALF for x in node.inputs)
            nodes.append(node._replace(op=node.op.replace(dtype=_HALF)) if only_moves else node)
            continue
        # A layer reaches a port through a copy.
        (x,), (y,) = node.inputs, node.outputs
        if x.buffer in ports and x not in converted:
            converted.add(x)
            nodes.append(_conversion(node.name, x, narrow(x, twins)))
        nodes.append(_in_halves(node)._replace(inputs=(narrow(x, twins),), outputs=(narrow(y, twins),)))
        if y.buffer in ports:
            nodes.append(_conversion(node.name, narrow(y, twins), y))
    places = {tensor: narrow(place) for tensor, place in graph.places.items()}
    return dataclasses.replace(graph, nodes=nodes, places=places)


def _is_layer(node: Node) -> bool:
    return node.op.is_tuned_in_models and isinstance(node.op, TypedOperator) and node.op.dtype == "float32"


def _in_halves(node: Node) -> Node:
    op = node.op.replace(dtype=_HALF)
    if not isinstance(op, AnyConvolution):
        return node._replace(op=op)
    weights, bias = (x if x is None else _rounded(x, f"node {node.name!r}") for x in (node.weights, node.bias))
    return node._replace(op=op.replace(accumulate=_HALF), weights=weights, bias=bias)


def _rounded(values: np.ndarray, owner: str) -> np.ndarray:
    rounded = values.astype(_HALF)
    if (np.isinf(rounded) & np.isfinite(values)).any():
        raise InputError(f"{owner} has values past float16's largest, 65,504; leave out the precision 'float16'")
    return rounded


def _conversion(name: str, x: Tensor, y: Tensor) -> Node:
    return Node(name, Convert(x.shape, dtype=x.dtype, output_dtype=y.dtype), (x,), (y,))
