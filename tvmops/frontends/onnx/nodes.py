"""What each ONNX operator means. Its images are NCHW, which the builder sees through a transposed view."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tvmops.frontends.arithmetic import reduce
from tvmops.frontends.indexing import depth_to_space, expand, pad_from_inside, space_to_depth, tile
from tvmops.frontends.integers import quantize
from tvmops.frontends.onnx import elementwise, indexing, products, quantization, recurrent, reductions, windows
from tvmops.frontends.onnx.node import Handler, OnnxNode
from tvmops.frontends.onnx.quantization import dequantized, number_of
from tvmops.frontends.transposed import convolve_transposed
from tvmops.frontends.values import Constant, Operand, Unsupported, Value, constant_of, value_of
from tvmops.graph.tensors import FLOAT32
from tvmops.ops import Activation
from tvmops.ops.fields import axes_of, axis_of, choice, integer
from tvmops.ops.geometry import ceil_div
from tvmops.ops.resize.spec import Resize


def _on_integers(kind: str, sides: Sequence[int], result: int, bias: int | None, node: OnnxNode) -> Value:
    """A QLinear operator is `kind` between dequantizing and quantizing. Each of `sides` is followed by its scales."""
    if node.attributes.get("channels_last"):
        raise Unsupported("channels_last")
    axis = 0 if kind == "Conv" or (kind == "Gemm" and node.attributes.get("transB")) else -1
    inputs = [dequantized(node.operand(side), node.operand(side + 1), node.given(side + 2), axis) for side in sides]
    dtype = value_of(inputs[0]).number.dtype
    number = number_of(node.given(result), node.given(result + 1), dtype) if node.given(result) else FLOAT32
    if addend := node.optional_constant(bias, "biases") if bias else None:
        scale = constant_of(inputs[1], "weights").scale
        assert scale is not None
        step = scale * np.float32(value_of(inputs[0]).number.scale) * np.float32(node.attributes.get("alpha", 1))
        inputs.append(Constant.quantized(addend.data, step.ravel(), np.zeros(1), -1))
    opset = node.attributes.get("opset", node.opset) if kind == "Softmax" else node.opset
    real = dataclasses.replace(node, inputs=inputs, result=number, opset=opset, raw=())
    output = HANDLERS[kind](real)
    assert not isinstance(output, list)
    return node.builder.convert(value_of(output), number)


def _convolution(node: OnnxNode) -> Value:
    x = windows.image(node.builder, node.x)
    filters, window = windows.convolution(node.attributes, x, node.constant(1, "weights"))
    y = node.builder.convolve(x, filters, node.optional_constant(2, "biases"), node.result, **window)
    return windows.restored(node.builder, y, node.x)


def _transposed_convolution(node: OnnxNode) -> Value:
    filters, groups = node.constant(1, "weights"), node.attributes.get("group", 1)
    x, kernel = windows.image(node.builder, node.x), filters.shape[2:]
    if tuple(node.attributes.get("kernel_shape", kernel)) != kernel or len(filters.data) != x.shape[3]:
        raise Unsupported(f"weights of shape {filters.shape} that do not fit the kernel_shape or the input")
    filters = filters.with_axes(2) if len(kernel) == 1 else filters
    if groups == 1:
        filters = filters.transposed(1, 2, 3, 0)
    else:
        filters = Constant(np.concatenate([part.transpose(1, 2, 3, 0) for part in np.split(filters.real, groups)]))
    axes, bias = windows.transposed_axes(node.attributes, x, kernel), node.optional_constant(2, "biases")
    return windows.restored(
        node.builder, convolve_transposed(node.builder, x, filters, bias, node.result, axes), node.x
    )


def _blocks(to_space: bool, node: OnnxNode) -> Value:
    x, size = windows.image(node.builder, node.x), integer(1)("blocksize", node.attributes["blocksize"])
    channel_first = {b"DCR": False, b"CRD": True}[node.attributes.get("mode", b"DCR")]
    if to_space:
        return windows.restored(node.builder, depth_to_space(node.builder, x, (size, size), channel_first), node.x)
    return windows.restored(node.builder, space_to_depth(node.builder, x, size, channel_first), node.x)


def _pool(function: str, node: OnnxNode) -> Value:
    node.attributes.ignore("storage_order")  # of the indices, which are a second output
    x = windows.image(node.builder, node.x)
    window, declared = windows.window(node.attributes, x, node.attributes.get("kernel_shape", node.x.shape[2:]))
    window |= {"counted_padding": declared} if node.attributes.get("count_include_pad") else {}
    y = node.builder.pool(function, x, x.number if function == "max" else node.result, **window)
    return windows.restored(node.builder, y, node.x)


def _reduce_mean(node: OnnxNode) -> Value:
    axes, keeps_axes = node.setting("axes", 1), node.attributes.get("keepdims", 1)
    if node.attributes.get("noop_with_empty_axes") and not axes:
        return node.x
    rank = len(node.x.shape)
    if node.x.number.is_float and not (rank == 4 and axes_of(node.x.shape, axes or ()) in ((1, 2), (2, 3))):
        return reduce(node.builder, "mean", node.plain(0), axes or range(rank), keeps_axes)
    channels = 1 if rank == 4 else -1
    return node.builder.mean(node.x, axes or range(len(node.x.shape)), keeps_axes, node.result, channels)


def _gemm(node: OnnxNode) -> Value:
    settings, filters, addend = node.attributes, node.operand(1), node.given(2)
    is_bias = addend is None or (isinstance(addend, Constant) and addend.data.size == (addend.shape or (1,))[-1])
    if not (isinstance(filters, Constant) and len(filters.shape) == 2 and is_bias):
        return products.plain_product(node)
    bias = node.optional_constant(2, "biases")
    filters = filters if settings.get("transB") else filters.transposed(1, 0)
    alpha, beta = (np.float32(settings.get(name, 1)) for name in ("alpha", "beta"))
    if alpha != 1:
        keeps_integers = filters.scale is not None and alpha > 0
        filters = filters._replace(scale=alpha * filters.scale) if keeps_integers else Constant(filters.real * alpha)  # type: ignore[operator]
    if bias and (beta != 1 or bias.data.size != filters.shape[0]):
        bias = Constant(np.broadcast_to(bias.real.ravel(), filters.shape[0]) * beta)
    x = node.builder.transpose(node.x, 1, 0) if settings.get("transA") else node.x
    return node.builder.dense(x, filters, bias, node.result)


def _batch_normalization(node: OnnxNode) -> Value:
    if node.attributes.get("training_mode") or not node.attributes.get("spatial", 1):
        raise Unsupported("training mode, or statistics for each element")
    node.attributes.ignore("momentum")  # for training
    shape = (-1,) + (1,) * (len(node.x.shape) - 2)
    parts = (constant_of(node.operand(i), "statistics").real.astype("float64").reshape(shape) for i in range(1, 5))
    scale, shift, mean, variance = parts
    scale = scale / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
    scaled = node.builder.binary("multiply", node.x, Constant(scale), FLOAT32)
    return node.builder.binary("add", scaled, Constant(shift - mean * scale), node.result)


def _binary(function: str, node: OnnxNode) -> Operand:
    result = node.result if len(node.inputs) == 2 else FLOAT32
    operands = (node.operand(position) for position in range(len(node.inputs)))
    return functools.reduce(lambda a, b: node.builder.binary(function, a, b, result), operands)


def _divide(node: OnnxNode) -> Value:
    if isinstance(divisor := node.operand(1), Constant):
        return node.builder.binary("multiply", node.x, Constant(1 / divisor.real), node.result)
    return node.builder.binary("divide", node.operand(0), divisor, node.result)


def _activation(name: str, defaults: dict[str, float], node: OnnxNode) -> Value:
    name = {b"none": name, b"tanh": "gelu_tanh"}[node.attributes.get("approximate", b"none")]
    parameters = {own: node.attributes.get(*entry) for own, entry in zip("ab", defaults.items(), strict=False)}
    return node.builder.activate(node.x, Activation(name, **parameters), node.result)


def _clip(node: OnnxNode) -> Value:
    if any(isinstance(node.given(position), Value) for position in (1, 2)):
        return elementwise.clip(node)
    low, high = (np.ravel(node.setting(*bound)).item() for bound in (("min", 1, -math.inf), ("max", 2, math.inf)))
    return node.builder.activate(node.x, Activation("lu_bounded_relu", a=high, b=min(low, high)), node.result)


def _softmax(node: OnnxNode, is_logarithm: bool = False) -> Value:
    builder, x, axis = node.builder, node.x, node.attributes.get("axis", -1 if node.opset >= 13 else 1)
    if node.opset >= 13:
        return builder.softmax(x, axis, node.result, is_logarithm)
    return builder.reshape(
        builder.softmax(builder.reshape(x, (math.prod(x.shape[:axis]), -1)), 1, node.result, is_logarithm), x.shape
    )


def _concat(node: OnnxNode) -> Value:
    parts = node.parts
    if node.is_raw:
        parts = [part._replace(number=parts[0].number) for part in parts]
    number = parts[0].number if len({part.number for part in parts}) == 1 else node.result
    return node.builder.concatenate([node.builder.convert(part, number) for part in parts], node.attributes["axis"])


def _pad(node: OnnxNode) -> Value:
    x, pads, value = node.x, node.setting("pads", 1), np.ravel(node.setting("value", 2, 0)).item() + 0
    amounts = np.zeros((len(x.shape), 2), "int64")
    amounts[node.setting("axes", 3, slice(None))] = np.reshape(pads, (2, -1)).T
    if (mode := node.attributes.get("mode", b"constant").decode(errors="replace")) != "constant":
        return pad_from_inside(node.builder, x, amounts.tolist(), choice("reflect", "edge", "wrap")("mode", mode))
    if not (x.number.is_float or node.is_raw):
        if value and x.number != node.result:
            x = node.builder.convert(x)
        else:
            value = quantize(np.array(value), x.number).item()
    return node.builder.pad(x, amounts.tolist(), value)


def _resize(node: OnnxNode) -> Value:
    x, settings, is_old = node.x, node.attributes, node.opset < 11
    mode, coordinates = settings.get("mode", b"nearest"), settings.get("coordinate_transformation_mode", b"half_pixel")
    if mode not in (b"nearest", b"linear") or coordinates == b"tf_crop_and_resize":
        raise Unsupported(
            f"the mode {(coordinates if mode in (b'nearest', b'linear') else mode).decode(errors='replace')}"
        )
    # These are for the cubic mode and for cropping.
    settings.ignore("cubic_coeff_a", "exclude_outside", "extrapolation_value")
    node.given(1)
    axes = [axis_of(x.shape, axis) for axis in settings.get("axes", range(len(x.shape)))]
    own, shape, scales = np.array(x.shape, "float32")[axes], np.array(x.shape), np.ones(len(x.shape), "float32")
    sizes, policy = node.setting("sizes", 3), settings.get("keep_aspect_ratio_policy", b"stretch")
    scales[axes] = np.float32(sizes) / own if sizes else node.setting("scales", 1 if is_old else 2)
    if sizes and policy != b"stretch":
        scales[axes] = {b"not_larger": np.min, b"not_smaller": np.max}[policy](scales[axes])
        sizes = np.floor(scales[axes] * own + 0.5).tolist()
    shape[axes] = sizes or scales[axes] * own
    rounding = settings.get("nearest_mode", b"round_prefer_floor").decode(errors="replace")
    if is_old and mode == b"nearest" and scales.min() < 1 < scales.max():
        raise Unsupported("enlarging and shrinking at once before opset 11")
    rounding = ("floor" if scales.min() >= 1 else "ceil") if is_old else rounding
    fields = {
        "shape": shape,
        "scales": scales,
        "coordinates": "asymmetric" if is_old else coordinates.decode(errors="replace"),
    }
    if mode == b"nearest":
        return node.builder.move(Resize, x, mode=rounding, **fields)
    y = node.builder.move(Resize, node.builder.convert(x), mode="linear", **fields)
    return node.builder.convert(y, x.number) if node.is_raw else y


def _reshaped(shape_of: Callable[[np.ndarray, OnnxNode], Sequence[int]], node: OnnxNode) -> Value:
    return node.builder.reshape(node.x, shape_of(np.broadcast_to(0, node.x.shape), node))


def _new_shape(x: np.ndarray, node: OnnxNode) -> list[int]:
    copies_zeros = not node.attributes.get("allowzero")
    return [extent or x.shape[axis] * copies_zeros for axis, extent in enumerate(node.setting("shape", 1))]


def _transpose(node: OnnxNode) -> Operand:
    x = node.operand(0)
    axes = node.attributes.get("perm", range(len(x.shape))[::-1])
    return x.transposed(*axes) if isinstance(x, Constant) else node.builder.transpose(x, *axes)


def _split(node: OnnxNode) -> list[Value]:
    axis, count = node.attributes.get("axis", 0), node.attributes.get("num_outputs", node.output_count)
    size = node.x.shape[axis_of(node.x.shape, axis)]
    part = ceil_div(size, count)
    return node.builder.split(
        node.x, axis, node.setting("split", 1) or [*[part] * (count - 1), size - part * (count - 1)]
    )


def _slice(node: OnnxNode) -> Value:
    x, starts, ends = node.x, node.setting("starts", 1), node.setting("ends", 2)
    axes, steps = node.setting("axes", 3, range(len(starts))), node.setting("steps", 4, [1] * len(starts))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = x.shape[axis_of(x.shape, axis)]
        # Unlike Python, ONNX moves a start before the first element to that element, also for a negative step.
        x = node.builder.take(x, axis, range(size)[max(start, -size) : end : step])
    return x


def _dropout(node: OnnxNode) -> Operand:
    if np.any(node.setting("training_mode", 2)):
        raise Unsupported("training_mode")
    # Only training uses the ratio and the seed.
    node.given(1)
    node.attributes.ignore("ratio", "seed")
    return node.operand(0)


# The new shape of an array.
_SHAPES: dict[str, Callable[[np.ndarray, OnnxNode], Sequence[int]]] = {
    "Reshape": _new_shape,
    "Flatten": lambda x, node: (math.prod(x.shape[: node.attributes.get("axis", 1)]), -1),
    "Squeeze": lambda x, node: x.squeeze(tuple(node.setting("axes", 1, ())) or None).shape,
    "Unsqueeze": lambda x, node: np.expand_dims(x, node.setting("axes", 1)).shape,
}
# These only move elements, so they take integers too.
MOVES: dict[str, Handler] = {
    "Identity": lambda node: node.operand(0),
    "Dropout": _dropout,
    **{kind: partial(_reshaped, shape_of) for kind, shape_of in _SHAPES.items()},
    "Transpose": _transpose,
    "DepthToSpace": partial(_blocks, True),
    "SpaceToDepth": partial(_blocks, False),
    "Expand": lambda node: expand(node.builder, node.x, node.setting("shape", 1)),
    "Tile": lambda node: tile(node.builder, node.x, node.setting("repeats", 1)),
    "Split": _split,
    "Slice": _slice,
    "Concat": _concat,
    "Pad": _pad,
    "Resize": _resize,
    "Upsample": _resize,
    "MaxPool": partial(_pool, "max"),
    "GlobalMaxPool": partial(_pool, "max"),
}
_ACTIVATIONS: dict[str, tuple[str, dict[str, float]]] = {
    "Relu": ("relu", {}),
    "LeakyRelu": ("leaky_relu", {"alpha": 0.01}),
    "Elu": ("elu", {"alpha": 1.0}),
    "Sigmoid": ("logistic", {}),
    "HardSigmoid": ("hard_sigmoid", {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": ("hard_swish", {}),
    "Swish": ("swish", {"alpha": 1.0}),
    "Tanh": ("tanh", {}),
    "Softplus": ("soft_relu", {}),
    "Gelu": ("gelu", {}),
    "Abs": ("abs", {}),
    "Sqrt": ("sqrt", {}),
}
_UNARY = ("GlobalAveragePool", "AveragePool", "Sigmoid", "LeakyRelu", "Softmax")

# These take floats, integers and booleans as they are, and give no tensor with a scale.
PLAIN = elementwise.HANDLERS | indexing.HANDLERS | products.HANDLERS | reductions.HANDLERS
# For integers, these replace the handlers below.
ON_INTEGERS = elementwise.ON_INTEGERS | {"MatMul": products.plain_product}

HANDLERS: dict[str, Handler] = {
    **MOVES,
    **{kind: partial(_activation, *activation) for kind, activation in _ACTIVATIONS.items()},
    "Clip": _clip,
    "Conv": _convolution,
    "Gemm": _gemm,
    "MatMul": _gemm,
    "BatchNormalization": _batch_normalization,
    "AveragePool": partial(_pool, "average"),
    "GlobalAveragePool": partial(_pool, "average"),
    "ReduceMean": _reduce_mean,
    "Add": partial(_binary, "add"),
    "Sum": partial(_binary, "add"),
    "Sub": partial(_binary, "subtract"),
    "Mul": partial(_binary, "multiply"),
    "PRelu": partial(_binary, "prelu"),
    "Softmax": _softmax,
    "LogSoftmax": partial(_softmax, is_logarithm=True),
    "ConvTranspose": _transposed_convolution,
    "Div": _divide,
    **quantization.HANDLERS,
    **recurrent.HANDLERS,
    **PLAIN,
    "QLinearConv": partial(_on_integers, "Conv", (0, 3), 6, 8),
    "QGemm": partial(_on_integers, "Gemm", (0, 3), 7, 6),
    **{f"QLinear{kind}": partial(_on_integers, kind, (0, 3), 6, None) for kind in ("MatMul", "Add", "Mul")},
    **{f"QLinear{kind}": partial(_on_integers, kind, (0,), 3, None) for kind in _UNARY},
    "QLinearConcat": lambda node: _on_integers("Concat", range(2, len(node.inputs), 3), 0, None, node),
}
