"""ONNX's quantizing and dequantizing.

One constant scale on 8 bits becomes the meaning of a tensor's numbers, which lets its readers run on integers. Any
other scale is plain arithmetic.
"""

from typing import Any

import numpy as np
from onnx import TensorProto, helper

from tvmops.frontends.arithmetic import cast
from tvmops.frontends.onnx.node import Handler, OnnxNode
from tvmops.frontends.values import EIGHT_BITS, Constant, Operand, Unsupported, Value, constant_of, quantized
from tvmops.graph.tensors import Number
from tvmops.ops.fields import axis_of
from tvmops.ops.geometry import with_extent


def _has_constant_scales(node: OnnxNode) -> bool:
    return not any(isinstance(node.given(position), Value) for position in (1, 2))


def _is_per_tensor(node: OnnxNode, dtype: str) -> bool:
    return dtype in EIGHT_BITS and _has_constant_scales(node) and node.constant(1, "scales").data.size == 1


def _along_axis(node: OnnxNode) -> list[Any]:
    """The scale and the zero point as floats that broadcast with the input."""
    if node.attributes.get("block_size"):
        raise Unsupported("the attribute 'block_size'")
    shape, axis = node.operand(0).shape, node.attributes.get("axis", 1)

    def placed(x: Value) -> Value:
        extents = with_extent([1] * len(shape), axis_of(shape, axis), -1) if max(x.shape, default=1) > 1 else ()
        return cast(node.builder, node.builder.reshape(x, extents), "float32")

    return [placed(node.plain(1)), placed(node.plain(2)) if node.given(2) else 0]


def number_of(scale: Operand | None, zero_point: Operand | None, dtype: str = "uint8") -> Number:
    if not isinstance(scale, Constant) or scale.data.size != 1:
        raise Unsupported("a computed tensor whose scale is not one constant")
    zero = constant_of(zero_point, "zero points").data if zero_point else np.zeros(1, dtype)
    return quantized(zero.dtype.name, float(scale.data.item()), zero.item())


def dequantized(x: Operand, scale: Operand | None, zero_point: Operand | None, axis: int) -> Operand:
    if isinstance(x, Value):
        if (number := number_of(scale, zero_point, x.number.dtype)).dtype != x.number.dtype:
            raise Unsupported(f"a {number.dtype} zero point for a {x.number.dtype} tensor")
        return x._replace(number=number)
    zero = constant_of(zero_point, "zero points").data if zero_point else np.zeros(1)
    return Constant.quantized(x.data, constant_of(scale or x, "scales").data, zero, axis)


def _dequantize(node: OnnxNode) -> Operand:
    if node.attributes.get("output_dtype", 0) not in (0, TensorProto.FLOAT, TensorProto.FLOAT16):
        raise Unsupported("an output_dtype other than float32 or float16")
    if (isinstance(node.operand(0), Constant) and _has_constant_scales(node)) or _is_per_tensor(
        node, node.x.number.dtype
    ):
        return dequantized(node.operand(0), node.operand(1), node.given(2), node.attributes.get("axis", 1))
    scale, zero_point = _along_axis(node)
    return node.calculate(
        "multiply", node.calculate("subtract", cast(node.builder, node.plain(0), "float32"), zero_point), scale
    )


def _quantize(node: OnnxNode) -> Value:
    node.attributes.ignore("axis", "saturate")  # A single scale has no axis, and integers always saturate.
    declared = node.attributes.get("output_dtype")
    dtype = helper.tensor_dtype_to_np_dtype(declared or TensorProto.UINT8).name
    actual = node.plain(2).number.dtype if node.given(2) else dtype
    if declared and actual != dtype:
        raise Unsupported(f"the output_dtype {dtype} with a {actual} zero point")
    if _is_per_tensor(node, actual):
        return node.builder.convert(node.x, number_of(node.operand(1), node.given(2), dtype))
    if actual not in (*EIGHT_BITS, "int16", "uint16"):
        raise Unsupported(f"{actual} tensors")
    scale, zero_point = _along_axis(node)
    steps = node.calculate("round", node.calculate("divide", node.plain(0), scale))
    return cast(node.builder, node.calculate("add", steps, zero_point), actual)


HANDLERS: dict[str, Handler] = {"QuantizeLinear": _quantize, "DequantizeLinear": _dequantize}
