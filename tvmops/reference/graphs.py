"""What a whole network computes."""

from collections.abc import Sequence

import numpy as np

from tvmops.ops import Convolution, GlobalAvgPool
from tvmops.ops.graph import Graph, Node, operand_shapes
from tvmops.reference import compute
from tvmops.reference.layers import compute_layer


def run_graph(graph: Graph, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    values = {port.buffer: array for port, array in zip(graph.inputs, inputs, strict=True)}
    for node in graph.nodes:
        values[node.output] = run_node(node, [values[x] if x.data is None else x.data for x in node.inputs])
    return [values[port.buffer].reshape(port.shape) for port in graph.outputs]


def run_node(node: Node, inputs: Sequence[np.ndarray]) -> np.ndarray:
    value, *operands = inputs
    for op in (node.op, *node.follow_up):
        count = len(operand_shapes(op))
        if isinstance(op, Convolution | GlobalAvgPool):
            value = compute(op, value.reshape(op.input_shape), node.weights, node.bias)
        else:
            value, operands = compute_layer(op, value, *operands[:count]), operands[count:]
    return value
