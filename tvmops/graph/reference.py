"""What a whole network computes, in NumPy."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from tvmops.graph.nodes import Graph, Node
from tvmops.graph.tensors import Buffer, Tensor
from tvmops.ops import Operator
from tvmops.ops.elementwise.spec import Elementwise
from tvmops.reference import compute_all


def run_graph(graph: Graph, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    memory: dict[Buffer, np.ndarray] = {}

    def array(tensor: Tensor) -> np.ndarray:
        buffer = tensor.buffer
        if buffer not in memory:
            memory[buffer] = np.zeros(buffer.size, buffer.dtype) if buffer.data is None else buffer.data
        return tensor.view.array(memory[buffer])

    for port, values in zip(graph.inputs, inputs, strict=True):
        array(port.tensor)[...] = values
    for node in graph.nodes:
        for tensor, values in zip(node.outputs, run_node(node, {x: array(x) for x in node.reads}), strict=True):
            array(tensor)[...] = values
    return [array(port.tensor) for port in graph.outputs]


def run_node(node: Node, values: Mapping[Tensor, np.ndarray]) -> list[np.ndarray]:
    def widened(arrays: Iterable[np.ndarray], op: Operator) -> Iterator[np.ndarray]:
        """In a network of float16 precision, a tensor may be stored in another type than its operator's."""
        return (x.astype(view.dtype) if x.dtype == "float16" else x for x, view in zip(arrays, op.inputs, strict=True))

    outputs = compute_all(node.op, *widened((values[x] for x in node.inputs), node.op), node.weights, node.bias)
    for op, inputs in node.epilogue:
        outputs = [apply_to(op, *widened((outputs[0] if x is None else values[x] for x in inputs), op))]
    return outputs


def apply_to(op: Elementwise, *arrays: np.ndarray) -> np.ndarray:
    """An elementwise operator's result for arrays of other shapes than its own."""
    shapes = dict(
        zip(("input_shape", "operand_shape", "condition_shape"), (array.shape for array in arrays), strict=False)
    )
    return compute_all(op.replace(**shapes), *arrays)[0]
