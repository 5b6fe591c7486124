"""Works out shapes and constants with the onnx package's own inference and reference operators."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from onnx import external_data_helper, helper, numpy_helper

from tvmops.frontends.values import Unsupported

# The inputs of which only the shape or the type matters.
SHAPE_INPUTS = {"Shape": 0, "Size": 0, "EyeLike": 0, "CastLike": 1}
_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
# The sizes of their results depend on the data, but are within a small multiple of their inputs'.
_SELECTIONS = ("NonZero", "Unique", "Compress")
# Longer constants cannot be shapes, axes or pads.
_LONGEST_SETTING = 64


def subgraphs(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def schema_of(node: Any, opset: int) -> Any:
    """None for an operator that is not ONNX's own."""
    with suppress(onnx.defs.SchemaError):
        return onnx.defs.get_schema(node.op_type, opset) if node.domain in ("", "ai.onnx") else None
    return None


def tensor_type(dtype: Any, shape: Sequence[int]) -> Any:
    """A model's float16 is float32 here."""
    kind = np.dtype("float32" if np.dtype(dtype) == "float16" else dtype)
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(kind), shape)


def known_shape(kind: Any) -> tuple[int, ...] | None:
    axes = kind.tensor_type.shape.dim
    is_known = kind.tensor_type.HasField("shape") and all(a.HasField("dim_value") and a.dim_value >= 0 for a in axes)
    return tuple(axis.dim_value for axis in axes) if is_known else None


def inferred(node: Any, opset: int, types: Mapping[str, Any], constants: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """The types of those outputs whose shapes follow from the inputs."""
    schema = schema_of(node, opset)
    if schema is None or not all(name in types for name in node.input if name):
        return {}
    data = {
        name: numpy_helper.from_array(array.astype("float32") if array.dtype == "float16" else array)
        for name, array in constants.items()
        if array.size <= _LONGEST_SETTING
    }
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        found = onnx.shape_inference.infer_node_outputs(schema, node, dict(types), data)
        return {name: kind for name, kind in found.items() if known_shape(kind) is not None}
    return {}


def can_fold(node: Any, opset: int) -> bool:
    """A loop could run for ever."""
    return schema_of(node, opset) is not None and not node.op_type.startswith(_RANDOM) and not any(subgraphs(node))


def fold(node: Any, opset: int, inputs: Mapping[str, np.ndarray], spend: Callable[[int], None]) -> list[np.ndarray]:
    """The node's outputs. `spend` hears of their bytes before any memory is taken."""
    from onnx.reference import ReferenceEvaluator

    if any(external_data_helper.uses_external_data(attribute.t) for attribute in node.attribute):
        raise Unsupported("an attribute with external data")
    if any(array.dtype == "float32" for array in inputs.values()):
        inputs = {
            name: array.astype("float32") if array.dtype == "float16" else array for name, array in inputs.items()
        }
    if node.op_type in _SELECTIONS:
        spend(sum(32 * array.size * max(array.ndim, 1) for array in inputs.values()))
    else:
        types = inferred(node, opset, {name: tensor_type(x.dtype, x.shape) for name, x in inputs.items()}, inputs)
        if not all(name in types for name in node.output if name):
            raise Unsupported("constant inputs that do not give its result a shape")
        for kind in types.values():
            itemsize = helper.tensor_dtype_to_np_dtype(kind.tensor_type.elem_type).itemsize
            spend(math.prod(known_shape(kind) or ()) * itemsize)
    own = onnx.NodeProto()
    own.CopyFrom(node)
    own.domain = ""
    sources, results = (
        [helper.make_empty_tensor_value_info(name) for name in names if name] for names in (inputs, node.output)
    )
    try:
        evaluator = ReferenceEvaluator(helper.make_graph([own], "constant", sources, results), opsets={"": opset})
        return [np.asarray(array) for array in evaluator.run(None, dict(inputs))]
    except Exception as error:  # Each operator has its own, for a form that it lacks or inputs that are invalid.
        raise Unsupported(f"constant inputs that cannot be evaluated ({error})"[:200]) from error
