"""Expands an operator that ONNX defines as a function of other operators."""

from collections.abc import Mapping
from typing import Any

import onnx
import onnx.inliner
from onnx import helper

from tvmops.frontends.onnx.constants import schema_of, subgraphs
from tvmops.frontends.values import Unsupported


def body_of(node: Any, opset: int, types: Mapping[str, Any], prefix: str) -> list[Any]:
    """Its nodes, for inputs of these types. The names of their own tensors start with `prefix`."""
    schema = schema_of(node, opset)
    if schema is None or not (schema.has_function or schema.has_context_dependent_function):
        raise Unsupported
    inputs = [helper.make_value_info(name, kind) for name, kind in types.items()]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    graph = helper.make_graph([node], "function", inputs, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    try:
        nodes = onnx.inliner.inline_selected_functions(
            model, [("", node.op_type)], inline_schema_functions=True
        ).graph.node
    except (RuntimeError, ValueError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        raise Unsupported from None
    if any(inner.op_type == node.op_type or any(subgraphs(inner)) for inner in nodes):
        raise Unsupported
    outer = {"", *node.input, *node.output}
    for names in (names for inner in nodes for names in (inner.input, inner.output)):
        names[:] = [name if name in outer else prefix + name for name in names]
    return list(nodes)
