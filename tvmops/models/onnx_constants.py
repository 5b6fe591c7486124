"""Evaluates the ONNX nodes whose inputs are all constant. None of them can loop."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import helper

from tvmops.models.onnx_nodes import SHAPES, OnnxNode
from tvmops.models.values import Constant, Unsupported


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _slice(node: OnnxNode, data: np.ndarray, *_: object) -> np.ndarray:
    starts, ends, index = node.setting("starts", 1), node.setting("ends", 2), [slice(None)] * data.ndim
    axes, steps = node.setting("axes", 3, range(len(starts))), node.setting("steps", 4, [1] * len(starts))
    for axis, *bounds in zip(axes, starts, ends, steps, strict=True):
        index[axis] = slice(*bounds)
    return data[tuple(index)]


def _constant(node: OnnxNode) -> np.ndarray:
    ((name, value),) = node.attributes.items()
    if not name.startswith(("value_int", "value_float")) and name != "value":
        raise Unsupported(name)
    return np.asarray(value, "float32" if "float" in name else None)


def _quantize(node: OnnxNode, x: np.ndarray, scale: np.ndarray, zero_point: np.ndarray | None = None) -> np.ndarray:
    zero = np.zeros(1, "uint8") if zero_point is None else zero_point
    if zero.dtype.kind not in "iu" or node.attributes.get("block_size") or node.attributes.get("output_dtype"):
        raise Unsupported("blocks, output_dtype or a type that is no integer")
    along, limits = Constant.quantized(x, scale, zero, node.attributes.get("axis", 1)), np.iinfo(zero.dtype)
    return np.clip(np.rint(x / along.scale) + along.zero_point, limits.min, limits.max).astype(zero.dtype)


_BROADCASTING: dict[str, Callable[..., Any]] = {
    **{"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": _divide, "Equal": np.equal, "Where": np.where},
    **{"Neg": np.negative, "Sqrt": np.sqrt, "Reciprocal": np.reciprocal, "Floor": np.floor, "Ceil": np.ceil},
    "Pow": lambda x, y: np.power(x, y).astype(x.dtype),
    "Max": lambda *arrays: functools.reduce(np.maximum, arrays),
    "Min": lambda *arrays: functools.reduce(np.minimum, arrays),
}
# These take the node first.
_OTHERS: dict[str, Callable[..., Any]] = {
    "Constant": _constant,
    "ConstantOfShape": lambda node, shape: np.full(shape, np.ravel(node.attributes.get("value", np.float32(0)))[0]),
    "Expand": lambda _, x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))),
    "Gather": lambda node, x, indices: x.take(indices, node.attributes.get("axis", 0)),
    "Concat": lambda node, *arrays: np.concatenate(arrays, node.attributes["axis"]),
    "Slice": _slice,
    "Cast": lambda node, x: x.astype(helper.tensor_dtype_to_np_dtype(node.attributes["to"])),
    "CastLike": lambda _, x, like: x.astype(like.dtype),
    "QuantizeLinear": _quantize,
}
FOLDABLE = (*_BROADCASTING, *_OTHERS, *SHAPES)


def result_size(kind: str, inputs: Sequence[np.ndarray | None]) -> int:
    """No more elements than this are made. It is known before any memory is taken."""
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


def fold(kind: str, node: OnnxNode, inputs: Sequence[Any]) -> np.ndarray:
    if kind in SHAPES:
        return inputs[0].reshape(SHAPES[kind](inputs[0], node))
    return np.asarray(_BROADCASTING[kind](*inputs) if kind in _BROADCASTING else _OTHERS[kind](node, *inputs))
