"""Evaluates the ONNX nodes whose inputs are all constant, with the format's own reference."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

_BROADCASTING = ("Add", "Sub", "Mul", "Div", "Pow", "Equal", "Where", "Max", "Min")
# Nodes for which `result_size` holds, and that cannot loop.
FOLDABLE = (
    *_BROADCASTING,
    *("Constant", "ConstantOfShape", "Expand", "Gather", "Concat", "Slice", "ReduceProd"),
    *("Identity", "Cast", "CastLike", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"),
    *("Neg", "Sqrt", "Reciprocal", "Floor", "Ceil", "QuantizeLinear"),
)


def result_size(kind: str, inputs: Sequence[np.ndarray | None]) -> int:
    """The result has no more elements. It is known before any memory is taken."""
    arrays = [array for array in inputs if array is not None]
    if kind in _BROADCASTING:
        return math.prod(np.broadcast_shapes(*(array.shape for array in arrays)))
    if kind == "ConstantOfShape":
        return abs(math.prod(arrays[0].tolist()))
    if kind == "Expand":
        return math.prod(np.broadcast_shapes(arrays[0].shape, tuple(arrays[1].tolist())))
    if kind == "Gather":
        return arrays[0].size * arrays[1].size // max(min(arrays[0].shape), 1)
    return sum(array.size for array in arrays)


def fold(node: Any, opset: int, inputs: Sequence[np.ndarray | None]) -> np.ndarray:
    from onnx.reference import ReferenceEvaluator

    if any(attribute.t.external_data or attribute.HasField("sparse_tensor") for attribute in node.attribute):
        raise ValueError("an attribute is a sparse or external tensor")
    feeds = {name: array for name, array in zip(node.input, inputs, strict=True) if name}
    (result,) = ReferenceEvaluator(node, opsets={node.domain: opset}).run(None, feeds)
    return np.asarray(result)
