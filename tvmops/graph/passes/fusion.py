"""Joins elementwise nodes to their producers, so that fewer nodes pass over memory. Tensors are laid out already."""

import dataclasses

import numpy as np

from tvmops.graph.nodes import EpilogueStep, Graph, Node
from tvmops.graph.tensors import Buffer, Tensor
from tvmops.ops import Activated, AnyConvolution, Quant
from tvmops.ops.elementwise.spec import Activate, Binary, Elementwise, Lookup, Map, codes
from tvmops.ops.movement.spec import Transpose


def fused(graph: Graph) -> Graph:
    """An elementwise node joins the producer of an input that nothing else reads. The pair runs in its own place."""
    readers, nodes = graph.readers(), dict[Buffer, Node]()
    for node in graph.nodes:
        for x in node.inputs if isinstance(node.op, Elementwise) else ():
            if x.buffer in nodes and readers[x.buffer] == 1 and (pair := _joined(nodes[x.buffer], node, x)):
                del nodes[x.buffer]
                node = pair
                break
        nodes[node.outputs[0].buffer] = node
    return dataclasses.replace(graph, nodes=list(nodes.values()))


def _joined(producer: Node, node: Node, x: Tensor) -> Node | None:
    """`node` reads the producer's output as `x`, which may have other axes."""
    (written, *others), (y,) = producer.outputs, node.outputs
    if others or x.shape != y.shape or not (x.fills_buffer and y.view.lies_like(x.view)):
        return None
    inputs: list[Tensor | None] = []
    for operand in node.inputs:
        view = operand.view.broadcast_to(y.shape).carried(x.view, written.view)
        if view is None or (operand.buffer is x.buffer and operand != x):
            return None
        inputs.append(None if operand == x else Tensor(operand.buffer, view))
    assert isinstance(node.op, Elementwise)
    step, output = EpilogueStep(node.op, tuple(inputs)), Tensor(y.buffer, written.view._replace(dtype=y.dtype))
    pair = _as_activation(producer, step) or into_weights(producer, step) or _into_epilogue(producer, step)
    return pair and pair._replace(outputs=(output,))


def _as_activation(producer: Node, step: EpilogueStep) -> Node | None:
    last = producer.epilogue[-1].op if producer.epilogue else producer.op
    if not (isinstance(last, Activated) and (activated := _with_activation(last, step.op))):
        return None
    if not producer.epilogue:
        return producer._replace(op=activated)
    assert isinstance(activated, Elementwise)
    return producer._replace(epilogue=(*producer.epilogue[:-1], producer.epilogue[-1]._replace(op=activated)))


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


def into_weights(producer: Node, step: EpilogueStep) -> Node | None:
    """A float convolution takes a constant for each channel, as in batch normalization, into its weights and bias."""
    conv, op, operands = producer.op, step.op, [x for x in step.inputs if x is not None]
    if not (isinstance(conv, AnyConvolution) and isinstance(op, Binary) and op.is_float and operands):
        return None
    data, axis = operands[0].data, conv.output.layout.index("C")
    if data is None or conv.activation or producer.epilogue:
        return None
    pixels = np.moveaxis(data, axis, -1)
    values = pixels[0, 0, 0]
    if any(pixels.strides[:3]) and (pixels != values).any():
        return None
    weights, bias = producer.weights, np.zeros(conv.filters, "float32") if producer.bias is None else producer.bias
    if op.function == "multiply":
        weights, bias = weights * (values[:, None, None, None] if conv.weight_axes[0] == "O" else values), bias * values
    elif op.function == "add" or (op.function == "subtract" and step.inputs[0] is None):
        bias = bias + values if op.function == "add" else bias - values
    else:
        return None
    return producer._replace(op=conv.replace(activation=op.activation), weights=weights, bias=bias)


def _into_epilogue(producer: Node, step: EpilogueStep) -> Node | None:
    # A table is fastest alone, on whole vectors of bytes. A transposition's vectors are short.
    if isinstance(step.op, Lookup) or isinstance(producer.op, Lookup | Transpose):
        return None
    # The fast algorithms store the dtype that they compute, and only the generic schedule guards a division.
    dtypes = {view.dtype for view in (*step.op.inputs, *step.op.outputs)}
    is_on_integers = isinstance(step.op, Map) and not step.op.is_float
    if producer.op.is_tuned_in_models and (len(dtypes) > 1 or is_on_integers):
        return None
    return producer._replace(epilogue=(*producer.epilogue, step))
