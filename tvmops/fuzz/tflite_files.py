"""Writes a recipe as a TFLite file. An 8-bit one gets its scales from a run of the float one."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tvmops.bench.rivals.runtimes import LiteRt
from tvmops.bench.rivals.tflite_writer import TfliteWriter
from tvmops.fuzz.recipes import BINARY_NAMES, Recipe, Shape, Step
from tvmops.ops.geometry import with_extent

Number = tuple[float, int]  # a scale and a zero point
_CLAMPS = {None: 0, "relu": schema.ActivationFunctionType.RELU, "relu6": schema.ActivationFunctionType.RELU6}


class _Writer(TfliteWriter):
    """`samples` has typical values of each step's result, unless the dtype is float32."""

    def __init__(self, dtype: str, samples: Mapping[int, np.ndarray]) -> None:
        super().__init__()
        self.dtype, self._samples = dtype, samples
        self.results: list[int] = []  # the tensor of each step
        self.is_float, self.lowest = dtype == "float32", -128 if dtype == "int8" else 0

    def covering(self, values: np.ndarray) -> Number:
        low, high = min(values.min(), -0.01), max(values.max(), 0.01)
        scale = float(np.float32((high - low) / 255))
        return scale, round(-low / scale) + self.lowest

    def number(self, x: int) -> Number | None:
        parameters = self.graph.tensors[x].quantization
        return parameters and (parameters.scale[0], parameters.zeroPoint[0])

    def shape(self, x: int) -> Shape:
        return tuple(self.graph.tensors[x].shape)

    def result(self, shape: Shape, number: Number | None = None) -> int:
        """Of the step that is being written."""
        if self.is_float:
            return self.tensor(shape, self.dtype)
        return self.tensor(shape, self.dtype, *(number or self.covering(self._samples[len(self.results)])))

    def values(self, real: np.ndarray) -> int:
        if self.is_float:
            return self.constant(real)
        scale, zero_point = self.covering(real)
        codes = np.clip(np.rint(real / scale) + zero_point, self.lowest, self.lowest + 255)
        return self.constant(codes.astype(self.dtype), scale, zero_point)

    def filters(self, x: int, weights: np.ndarray, bias: np.ndarray, axis: int = 0) -> list[int]:
        if self.is_float:
            return [self.constant(weights), self.constant(bias)]
        if self.dtype == "uint8":
            tensor = self.values(weights)
        else:
            scales = np.abs(weights).max(tuple(a for a in range(weights.ndim) if a != axis), keepdims=True) / 127
            tensor = self.constant(np.rint(weights / scales).astype("int8"), scales.ravel(), 0, axis)
        step = np.array(self.graph.tensors[tensor].quantization.scale) * self.graph.tensors[x].quantization.scale[0]
        return [tensor, self.constant(np.clip(np.rint(bias / step), -(2**29), 2**29).astype("int32"), step)]

    def integers(self, values: Any) -> int:
        return self.constant(np.array(values, "int32"))


def _window(step: Step) -> dict[str, Any]:
    fields = dict(zip(("strideH", "strideW"), step.settings["stride"], strict=True)) | _clamp(step)
    return fields | {"padding": getattr(schema.Padding, step.settings["padding"].upper())}


def _clamp(step: Step) -> dict[str, Any]:
    return {"fusedActivationFunction": _CLAMPS[step.settings["clamp"]]}


def _convolution(writer: _Writer, step: Step, x: int) -> int:
    groups, inputs, outputs = step.settings["groups"], writer.shape(x)[3], step.shape[3]
    weights, bias = step.weights((outputs, *step.settings["kernel"], inputs // groups), (outputs,))
    fields = _window(step) | dict(zip(("dilationHFactor", "dilationWFactor"), step.settings["dilation"], strict=True))
    if groups == inputs > 1:
        options = schema.DepthwiseConv2DOptionsT(depthMultiplier=outputs // inputs, **fields)
        kind, filters = "DEPTHWISE_CONV_2D", writer.filters(x, weights.transpose(3, 1, 2, 0), bias, 3)
    else:
        kind, filters, options = "CONV_2D", writer.filters(x, weights, bias), schema.Conv2DOptionsT(**fields)
    return writer.operator(kind, [x, *filters], writer.result(step.shape), options)


def _pool(writer: _Writer, step: Step, x: int) -> int:
    height, width = step.settings["kernel"]
    options = schema.Pool2DOptionsT(filterHeight=height, filterWidth=width, **_window(step))
    result = writer.result(step.shape, writer.number(x))
    return writer.operator(f"{step.settings['function'].upper()}_POOL_2D", [x], result, options)


def _mean(writer: _Writer, step: Step, x: int) -> int:
    options = schema.ReducerOptionsT(step.settings["keeps"])
    return writer.operator("MEAN", [x, writer.integers(step.settings["axes"])], writer.result(step.shape), options)


def _dense(writer: _Writer, step: Step, x: int) -> int:
    weights, bias = step.weights((step.shape[-1], writer.shape(x)[-1]), step.shape[-1:])
    filters = writer.filters(x, weights, bias)
    options = schema.FullyConnectedOptionsT(keepNumDims=True, **_clamp(step))
    return writer.operator("FULLY_CONNECTED", [x, *filters], writer.result(step.shape), options)


def _activation(writer: _Writer, step: Step, x: int) -> int:
    name = step.settings["name"]
    number = {"sigmoid": (1 / 256, writer.lowest), "tanh": (1 / 128, writer.lowest + 128)}.get(name)
    options = schema.LeakyReluOptionsT(0.1) if name == "leaky_relu" else None
    kind = "LOGISTIC" if name == "sigmoid" else name.upper()
    return writer.operator(kind, [x], writer.result(step.shape, number), options)


def _binary(writer: _Writer, step: Step, *sides: int) -> int:
    sides += (writer.values(step.operand()),) if "constant" in step.settings else ()
    name = BINARY_NAMES[step.settings["function"]]
    options = getattr(schema, f"{name}OptionsT")(**_clamp(step))
    return writer.operator(
        name.upper(), sides[:: -1 if step.settings["swapped"] else 1], writer.result(step.shape), options
    )


def _concatenation(writer: _Writer, step: Step, *parts: int) -> int:
    result = writer.result(step.shape)
    if writer.dtype == "int8":  # only uint8 may rescale on the way
        number = writer.number(result)
        parts = tuple(writer.operator("QUANTIZE", [x], writer.result(writer.shape(x), number)) for x in parts)
    return writer.operator("CONCATENATION", parts, result, schema.ConcatenationOptionsT(step.settings["axis"]))


def _move(kind: str, setting: str | None, options: Any = None) -> Callable[[_Writer, Step, int], int]:
    def move(writer: _Writer, step: Step, x: int) -> int:
        how = writer.integers(step.settings[setting] if setting else step.shape)
        return writer.operator(kind, [x, how], writer.result(step.shape, writer.number(x)), options)

    return move


def _softmax(writer: _Writer, step: Step, x: int) -> int:
    result = writer.result(step.shape, (1 / 256, writer.lowest))
    return writer.operator("SOFTMAX", [x], result, schema.SoftmaxOptionsT(1.0))


def _resize(writer: _Writer, step: Step, x: int) -> int:
    coordinates, is_linear = step.settings["coordinates"], step.settings["is_linear"]
    options = schema.ResizeBilinearOptionsT if is_linear else schema.ResizeNearestNeighborOptionsT
    return writer.operator(
        "RESIZE_BILINEAR" if is_linear else "RESIZE_NEAREST_NEIGHBOR",
        [x, writer.integers(step.shape[1:3])],
        writer.result(step.shape, writer.number(x)),
        options(alignCorners=coordinates == "align_corners", halfPixelCenters=coordinates == "half_pixel"),
    )


def _prelu(writer: _Writer, step: Step, x: int) -> int:
    return writer.operator("PRELU", [x, writer.values(step.operand())], writer.result(step.shape))


def _slice(writer: _Writer, step: Step, x: int) -> int:
    axis, start, stride = (step.settings[name] for name in ("axis", "start", "step"))
    end, rank = start + stride * step.shape[axis], len(step.shape)
    bounds = (
        with_extent([0] * rank, axis, start),
        with_extent(step.shape, axis, end),
        with_extent([1] * rank, axis, stride),
    )
    result, options = (
        writer.result(step.shape, writer.number(x)),
        schema.StridedSliceOptionsT(endMask=(end < 0) << axis),
    )
    return writer.operator("STRIDED_SLICE", [x, *map(writer.integers, bounds)], result, options)


def _transposed_convolution(writer: _Writer, step: Step, x: int) -> int:
    weights, bias = step.weights((step.shape[3], *step.settings["kernel"], writer.shape(x)[3]), step.shape[3:])
    filters, biases = writer.filters(x, weights, bias)
    inputs, options = [writer.integers(step.shape), filters, x, biases], schema.TransposeConvOptionsT(**_window(step))
    return writer.operator("TRANSPOSE_CONV", inputs, writer.result(step.shape), options)


def _depth_to_space(writer: _Writer, step: Step, x: int) -> int:
    return writer.operator(
        "DEPTH_TO_SPACE", [x], writer.result(step.shape, writer.number(x)), schema.DepthToSpaceOptionsT(2)
    )


def _reduce(writer: _Writer, step: Step, x: int) -> int:
    kind = {"sum": "SUM", "max": "REDUCE_MAX", "min": "REDUCE_MIN"}[step.settings["function"]]
    return writer.operator(
        kind, [x, writer.integers(step.settings["axes"])], writer.result(step.shape), schema.ReducerOptionsT(True)
    )


def _choice(writer: _Writer, step: Step, x: int, y: int) -> int:
    if step.settings["function"] != "where":
        return writer.operator(step.settings["function"].upper(), [x, y], writer.result(step.shape))
    is_greater = writer.operator("GREATER", [x, y], writer.tensor(step.shape, "bool"))
    return writer.operator("SELECT_V2", [is_greater, x, y], writer.result(step.shape))


def _layer_normalization(writer: _Writer, step: Step, x: int) -> int:
    """TFLite has it only in pieces."""
    rows = (*step.shape[:-1], 1)

    def mean(x: int) -> int:
        return writer.operator("MEAN", [x, writer.integers([-1])], writer.result(rows), schema.ReducerOptionsT(True))

    centred = writer.operator("SUB", [x, mean(x)], writer.result(step.shape))
    variance = mean(writer.operator("SQUARE", [centred], writer.result(step.shape)))
    total = writer.operator("ADD", [variance, writer.values(np.array(0.1, "float32"))], writer.result(rows))
    return writer.operator(
        "MUL", [centred, writer.operator("RSQRT", [total], writer.result(rows))], writer.result(step.shape)
    )


_OPERATORS: dict[str, Callable[..., int]] = {
    "input": lambda writer, step: writer.result(step.shape),
    "convolution": _convolution,
    "pool": _pool,
    "mean": _mean,
    "dense": _dense,
    "activation": _activation,
    "binary": _binary,
    "prelu": _prelu,
    "resize": _resize,
    "slice": _slice,
    "transposed_convolution": _transposed_convolution,
    "depth_to_space": _depth_to_space,
    "reflect": lambda writer, step, x: _move("MIRROR_PAD", "amounts", schema.MirrorPadOptionsT(step.seed % 2))(
        writer, step, x
    ),
    "tile": _move("TILE", "repeats"),
    "gather": lambda writer, step, x: _move("GATHER", "indices", schema.GatherOptionsT(step.settings["axis"]))(
        writer, step, x
    ),
    "product": lambda writer, step, x, y: writer.operator(
        "BATCH_MATMUL", [x, y], writer.result(step.shape), schema.BatchMatMulOptionsT()
    ),
    "reduce": _reduce,
    "choice": _choice,
    "function": _activation,
    "layer_normalization": _layer_normalization,
    "concatenation": _concatenation,
    "pad": _move("PAD", "amounts"),
    "reshape": _move("RESHAPE", None),
    "transpose": _move("TRANSPOSE", "order"),
    "softmax": _softmax,
}


def _write(recipe: Recipe, path: Path, writer: _Writer) -> None:
    inputs, has_float_edges = [], recipe.form.style == "float edges" and not writer.is_float
    for number, step in enumerate(recipe.steps):
        result = _OPERATORS[step.kind](writer, step, *(writer.results[x] for x in step.inputs))
        writer.graph.tensors[result].name = f"t{number}"
        writer.results.append(result)
        if not step.inputs:
            inputs.append(writer.tensor(step.shape, "float32") if has_float_edges else result)
            if has_float_edges:
                writer.operator("QUANTIZE", inputs[-1:], result)
    outputs = [writer.results[x] for x in recipe.outputs]
    if has_float_edges:
        outputs = [writer.operator("DEQUANTIZE", [x], writer.tensor(writer.shape(x), "float32")) for x in outputs]
    path.write_bytes(writer.serialize(inputs, outputs))


def write(recipe: Recipe, path: Path) -> None:
    _write(recipe, path, real := _Writer("float32", {}))
    if recipe.form.dtype != "float32":
        inputs = [step.typical_input() for step in recipe.steps if not step.inputs]
        taps = LiteRt(path, 1, inputs, real.results).results().taps
        _write(recipe, path, _Writer(recipe.form.dtype, dict(enumerate(taps[x] for x in real.results))))
