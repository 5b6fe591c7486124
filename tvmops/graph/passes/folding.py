"""Replaces patterns of nodes by single operators, before tensors are laid out."""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np

from tvmops.graph.nodes import Graph, Node
from tvmops.graph.reference import apply_to
from tvmops.graph.tensors import Tensor
from tvmops.ops import Activation, Convolution, Quant
from tvmops.ops.elementwise.spec import Activate, Binary, Lookup, codes
from tvmops.ops.movement.spec import Pad, Transpose


def before_transposes(x: Tensor, producers: Mapping[Tensor, Node]) -> tuple[Tensor, tuple[int, ...]]:
    """The tensor that a chain of transposes turns into `x`, and the `axes` of one that does the same."""
    axes = tuple(range(len(x.shape)))
    while (source := producers.get(x)) and isinstance(source.op, Transpose):
        x, axes = source.inputs[0], tuple(source.op.axes[axis] for axis in axes)
    return x, axes


def with_padding_absorbed(graph: Graph) -> Graph:
    """A convolution pads for itself where its input is an image with a border of zeros."""
    producers = {y: node for node in graph.nodes for y in node.outputs}

    def absorbed(node: Node) -> list[Node]:
        op = node.op
        if not isinstance(op, Convolution) or op.layout != "NHWC":
            return [node]
        x, axes = before_transposes(node.inputs[0], producers)
        source = producers.get(x)
        zero = op.quant.input_zero_point if isinstance(op.quant, Quant) else 0
        if not (source and isinstance(source.op, Pad) and source.op.value == zero):
            return [node]
        (_, *batch), (_, top, bottom), (_, left, right), (_, *channels) = (source.op.sides[axis] for axis in axes)
        if any(batch + channels) or min(top, left, bottom, right) < 0:
            return [node]
        transpose = Transpose(source.op.input_shape, dtype=op.dtype, axes=axes)
        image = Tensor.new(transpose.outputs[0])
        padded = op.replace(input_shape=image.shape, padding=tuple(np.add(op.pads, (top, left, bottom, right))))
        return [Node(node.name, transpose, source.inputs, (image,)), node._replace(op=padded, inputs=(image,))]

    return dataclasses.replace(graph, nodes=[new for node in graph.nodes for new in absorbed(node)])


def with_gates_joined(graph: Graph) -> Graph:
    """x × logistic(x) is swish, and x × hard_sigmoid(x) is hard swish."""
    gates = {node.outputs[0]: node for node in graph.nodes if isinstance(node.op, Activate)}

    def joined(node: Node) -> Node:
        op = node.op
        if isinstance(op, Binary) and op.function == "multiply" and not op.activation:
            for x, other in (node.inputs, node.inputs[::-1]):
                if other in gates and gates[other].inputs == (x,) and (name := _gated(gates[other])):
                    return node._replace(op=Activate(op.input_shape, activation=name), inputs=(x,))
        return node

    return dataclasses.replace(graph, nodes=list(map(joined, graph.nodes)))


def _gated(gate: Node) -> str | None:
    assert isinstance(gate.op, Activate)
    function = gate.op.activation or Activation()
    if function.name == "hard_sigmoid" and math.isclose(function.a, 1 / 6, rel_tol=1e-6) and function.b == 0.5:
        return "hard_swish"
    return "swish" if function.name == "logistic" else None


def with_tables_joined(graph: Graph) -> Graph:
    """8-bit elementwise nodes whose result depends on one tensor alone become a single table of 256 entries."""
    tables: dict[Tensor, tuple[Tensor, np.ndarray]] = {}  # that tensor, and the entries

    def entries_of(x: Tensor) -> np.ndarray:
        values = tables[x][1] if x in tables else codes(x.dtype) if x.data is None else x.data.ravel()
        return values.astype(x.dtype)

    def joined(node: Node) -> Node:
        op, output = node.op, node.outputs[0]
        varying = [x for x in node.inputs if x.data is None or x.buffer.size > 1]
        roots = {tables[x][0] if x in tables else x for x in varying}
        if not isinstance(op, Lookup | Binary) or op.is_float or len(roots) != 1:
            return node
        (root,) = roots
        if root.shape != output.shape or root.data is not None:
            return node
        entries = apply_to(op, *map(entries_of, node.inputs))
        tables[output] = root, entries
        table = Lookup(root.shape, dtype=root.dtype, output_dtype=entries.dtype, table=entries.tobytes())
        return node._replace(op=table, inputs=(root,))

    return dataclasses.replace(graph, nodes=list(map(joined, graph.nodes)))
