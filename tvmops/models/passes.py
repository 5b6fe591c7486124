"""Rewrites a graph so that fewer nodes pass over memory. Integer results stay exactly as they were."""

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from tvmops.models.integers import codes
from tvmops.ops import Activated, Activation, Convolution, Quant
from tvmops.ops.elementwise import Activate, Binary, Elementwise, Lookup
from tvmops.ops.graph import Buffer, Graph, Node
from tvmops.reference.layers import compute_layer


def optimized(graph: Graph) -> Graph:
    for rewrite in (_with_gates_joined, _with_tables_joined, _fused):
        graph = pruned(dataclasses.replace(graph, nodes=rewrite(graph)))
    return graph


def pruned(graph: Graph) -> Graph:
    """Without the nodes that no output depends on."""
    needed, nodes = {port.buffer for port in graph.outputs}, []
    for node in reversed(graph.nodes):
        if node.output in needed:
            needed.update(node.inputs)
            nodes.append(node)
    return dataclasses.replace(graph, nodes=nodes[::-1])


def _with_gates_joined(graph: Graph) -> list[Node]:
    """x × logistic(x) is swish, and x × hard_sigmoid(x) is hard swish."""
    gates = {node.output: node for node in graph.nodes if isinstance(node.op, Activate)}

    def joined(node: Node) -> Node:
        op = node.op
        if isinstance(op, Binary) and op.function == "multiply" and op.input_shape == op.operand_shape:
            for x, other in (node.inputs, node.inputs[::-1]):
                if (
                    not op.activation
                    and other in gates
                    and gates[other].inputs == (x,)
                    and (name := _gated(gates[other]))
                ):
                    return node._replace(op=Activate(op.input_shape, activation=name), inputs=(x,))
        return node

    return list(map(joined, graph.nodes))


def _gated(gate: Node) -> str | None:
    assert isinstance(gate.op, Activate)
    function = gate.op.activation or Activation()
    if function.name == "hard_sigmoid" and math.isclose(function.a, 1 / 6, rel_tol=1e-6) and function.b == 0.5:
        return "hard_swish"
    return "swish" if function.name == "logistic" else None


def _with_tables_joined(graph: Graph) -> list[Node]:
    """Whatever depends on one byte alone is a single table, however many nodes the model spends on it."""
    tables: dict[Buffer, tuple[Buffer, np.ndarray]] = {}

    def joined(node: Node) -> Node:
        op, computed = node.op, [x for x in node.inputs if x.data is None or x.size > 1]
        roots = {tables[x][0] if x in tables else x for x in computed}
        if not isinstance(op, Lookup | Binary) or op.is_float or len(roots) != 1:
            return node
        if any(x.size != node.output.size for x in computed):
            return node
        (root,), row = roots, (1, 1, 1, 256)
        inputs = (tables[x][1] if x in tables else codes(x.dtype) if x is root else x.data for x in node.inputs)
        shapes = dict.fromkeys(("input_shape", "operand_shape")[: len(node.inputs)], row)
        arrays = (np.broadcast_to(values, 256).astype(op.dtype) for values in inputs)  # type: ignore[arg-type]
        entries = compute_layer(op.replace(**shapes), *arrays).ravel()
        tables[node.output] = root, entries
        table = Lookup((1, 1, 1, root.size), dtype=root.dtype, output_dtype=entries.dtype, table=entries.tobytes())
        return node._replace(op=table, inputs=(root,))

    return list(map(joined, graph.nodes))


def _fused(graph: Graph) -> Sequence[Node]:
    """An elementwise node joins the producer of an input that nothing else reads. The pair runs in its own place."""
    readers = Counter([*(x for node in graph.nodes for x in node.inputs), *(port.buffer for port in graph.outputs)])
    nodes: dict[Buffer, Node] = {}
    for node in graph.nodes:
        for form in _forms(node):
            x = form.inputs[0]
            if x in nodes and readers[x] == 1 and x.size == node.output.size and (pair := _joined(nodes[x], form)):
                del nodes[x]
                node = pair._replace(output=node.output)
                break
        nodes[node.output] = node
    return list(nodes.values())


def _forms(node: Node) -> list[Node]:
    """An elementwise node, and the same with its inputs exchanged if that is the same."""
    op = node.op
    if not isinstance(op, Binary) or op.function == "subtract":
        return [node] if isinstance(op, Elementwise) else []
    changes: dict[str, object] = {"input_shape": op.operand_shape, "operand_shape": op.input_shape}
    if isinstance(op.quant, Quant):
        sides = (("input", "weight"), ("weight", "input"))
        swaps = {f"{a}_{part}": getattr(op.quant, f"{b}_{part}") for a, b in sides for part in ("scale", "zero_point")}
        changes["quant"] = op.quant.replace(**swaps)
    if op.linear:
        changes["linear"] = (op.linear[1], op.linear[0], *op.linear[2:])
    return [node, node._replace(op=op.replace(**changes), inputs=node.inputs[::-1])]


def _joined(producer: Node, node: Node) -> Node | None:
    op, (*earlier, last) = node.op, (producer.op, *producer.follow_up)
    assert isinstance(op, Elementwise)
    if isinstance(last, Activated) and (activated := _with_activation(last, op)):
        first, *follow_up = *earlier, activated
        return producer._replace(op=first, follow_up=tuple(follow_up))  # type: ignore[arg-type]
    if folded := _folded(producer, node):
        return folded
    # A table is fastest on whole vectors of bytes, which a tile of a convolution seldom has.
    can_follow = isinstance(op, Activate | Binary) and all(x.size in (1, node.output.size) for x in node.inputs)
    if can_follow and isinstance(producer.op, Convolution | Activate | Binary):
        return producer._replace(inputs=(*producer.inputs, *node.inputs[1:]), follow_up=(*producer.follow_up, op))
    return None


def _with_activation(producer: Activated, op: Elementwise) -> Activated | None:
    if isinstance(op, Activate):
        return None if producer.activation else producer.replace(activation=op.activation)
    if not isinstance(op, Lookup) or op.output_dtype != op.dtype or not isinstance(producer.quant, Quant):
        return None
    limits = int(op.entries.min()), int(op.entries.max())
    if not np.array_equal(op.entries, np.clip(codes(op.dtype), *limits)):
        return None
    low, high = np.clip(producer.integer_bounds, *limits).tolist()
    return producer.replace(activation=None, quant=producer.quant.replace(qmin=low, qmax=high))


def _folded(producer: Node, node: Node) -> Node | None:
    """A float convolution takes a constant for each channel, as in batch normalization, into its weights and bias."""
    conv, op, data = producer.op, node.op, node.inputs[-1].data
    if not (isinstance(conv, Convolution) and isinstance(op, Binary) and op.is_float) or data is None:
        return None
    if conv.activation or producer.follow_up or (data.size > 1 and op.operand_shape[3] % conv.filters):
        return None
    rows = data.reshape(-1, conv.filters) if data.size > 1 else np.broadcast_to(data, (1, conv.filters))
    if (rows != rows[0]).any():
        return None
    weights, bias = producer.weights, np.zeros(conv.filters, "float32") if producer.bias is None else producer.bias
    if op.function == "multiply":
        weights, bias = (
            weights * (rows[0, :, None, None, None] if conv.weight_axes == "OHWI" else rows[0]),
            bias * rows[0],
        )
    else:
        bias = bias + rows[0] if op.function == "add" else bias - rows[0]
    return producer._replace(op=conv.replace(activation=op.activation), weights=weights, bias=bias)
