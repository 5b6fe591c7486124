"""Writes a recipe as an ONNX file. ONNX Runtime's own quantizer makes the 8-bit ones."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tvmops.bench.rivals.quiet import import_onnxruntime
from tvmops.fuzz.recipes import BINARY_NAMES, Recipe, Shape, Step

_OPSET = 20


class _Writer:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.names: list[str] = []  # of each step's result

    def node(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Inputs that are not names become initializers."""
        names = []
        for x in inputs:
            if not isinstance(x, str):
                self.constants.append(numpy_helper.from_array(np.asarray(x), f"constant{len(self.constants)}"))
            names.append(x if isinstance(x, str) else self.constants[-1].name)
        name = f"t{len(self.names)}_{kind}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [name], name=name, **attributes))
        return name

    def input_shape(self, step: Step) -> Shape:
        return self.recipe.steps[step.inputs[0]].shape


def _window(step: Step) -> dict[str, Any]:
    return {"kernel_shape": step.settings["kernel"], "strides": step.settings["stride"], "pads": step.settings["pads"]}


def _convolution(writer: _Writer, step: Step, x: str) -> str:
    groups, outputs = step.settings["groups"], step.shape[1]
    shapes = (outputs, writer.input_shape(step)[1] // groups, *step.settings["kernel"]), (outputs,)
    parameters = step.weights(*shapes)[: 1 + (step.seed % 4 > 0)]
    return writer.node("Conv", x, *parameters, group=groups, dilations=step.settings["dilation"], **_window(step))


def _pool(writer: _Writer, step: Step, x: str) -> str:
    if step.settings["function"] == "max":
        return writer.node("MaxPool", x, **_window(step))
    return writer.node("AveragePool", x, count_include_pad=step.seed % 2, **_window(step))


def _mean(writer: _Writer, step: Step, x: str) -> str:
    if step.settings == {"axes": [2, 3], "keeps": True} and len(step.shape) == 4:
        return writer.node("GlobalAveragePool", x)
    return writer.node("ReduceMean", x, step.settings["axes"], keepdims=int(step.settings["keeps"]))


def _dense(writer: _Writer, step: Step, x: str) -> str:
    weights, bias = step.weights((step.shape[-1], writer.input_shape(step)[-1]), step.shape[-1:])
    if len(step.shape) == 2:
        return writer.node("Gemm", x, weights, bias, transB=1)
    return writer.node("Add", writer.node("MatMul", x, weights.T.copy()), bias)


def _activation(writer: _Writer, step: Step, x: str) -> str:
    if step.settings["name"] == "relu6":
        return writer.node("Clip", x, np.float32(0), np.float32(6))
    return writer.node(step.settings["name"].title().replace("_", ""), x)


def _binary(writer: _Writer, step: Step, *sides: Any) -> str:
    if "constant" in step.settings:
        sides = (*sides, step.operand())
    return writer.node(BINARY_NAMES[step.settings["function"]], *sides[:: -1 if step.settings["swapped"] else 1])


def _batch_normalization(writer: _Writer, step: Step, x: str) -> str:
    *parameters, deviation = step.weights(*[step.shape[1:2]] * 4)
    return writer.node("BatchNormalization", x, *parameters, deviation**2 + np.float32(0.5))


def _resize(writer: _Writer, step: Step, x: str) -> str:
    mode = "linear" if step.settings["is_linear"] else "nearest"
    coordinates = step.settings["coordinates"]
    return writer.node("Resize", x, "", "", step.shape, mode=mode, coordinate_transformation_mode=coordinates)


def _slice(writer: _Writer, step: Step, x: str) -> str:
    axis, start, stride = (step.settings[name] for name in ("axis", "start", "step"))
    end = start + stride * step.shape[axis]
    return writer.node("Slice", x, [start], [end if end >= 0 else -(2**31)], [axis], [stride])


def _transposed_convolution(writer: _Writer, step: Step, x: str) -> str:
    weights, bias = step.weights(
        (step.shape[1], writer.input_shape(step)[1], *step.settings["kernel"]), step.shape[1:2]
    )
    return writer.node("ConvTranspose", x, weights.swapaxes(0, 1).copy(), bias, **_window(step))


def _choice(writer: _Writer, step: Step, x: str, y: str) -> str:
    if step.settings["function"] == "where":
        return writer.node("Where", writer.node("Greater", x, y), x, y)
    return writer.node(step.settings["function"][:3].title(), x, y)


def _layer_normalization(writer: _Writer, step: Step, x: str) -> str:
    (scale, shift), epsilon = step.weights(*[step.shape[-1:]] * 2), np.float32(0.1)
    if not step.settings["in_pieces"]:
        return writer.node("LayerNormalization", x, scale, shift, epsilon=epsilon)
    centred = writer.node("Sub", x, writer.node("ReduceMean", x, [-1]))
    variance = writer.node("ReduceMean", writer.node("Pow", centred, np.float32(2)), [-1])
    return writer.node(
        "Mul", writer.node("Div", centred, writer.node("Sqrt", writer.node("Add", variance, epsilon))), scale
    )


_OPERATORS: dict[str, Callable[..., str]] = {
    "input": lambda writer, _: f"t{len(writer.names)}",
    "convolution": _convolution,
    "pool": _pool,
    "mean": _mean,
    "dense": _dense,
    "activation": _activation,
    "binary": _binary,
    "prelu": lambda writer, step, x: writer.node("PRelu", x, step.operand()),
    "resize": _resize,
    "slice": _slice,
    "transposed_convolution": _transposed_convolution,
    "depth_to_space": lambda writer, step, x: writer.node(
        "DepthToSpace", x, blocksize=2, mode=["DCR", "CRD"][step.seed % 2]
    ),
    "reflect": lambda writer, step, x: writer.node(
        "Pad", x, np.array(step.settings["amounts"]).T.ravel(), mode=["reflect", "edge"][step.seed % 2]
    ),
    "tile": lambda writer, step, x: writer.node("Tile", x, step.settings["repeats"]),
    "gather": lambda writer, step, x: writer.node("Gather", x, step.settings["indices"], axis=step.settings["axis"]),
    "product": lambda writer, _, x, y: writer.node("MatMul", x, y),
    "reduce": lambda writer, step, x: writer.node(
        "Reduce" + step.settings["function"].title(), x, step.settings["axes"]
    ),
    "choice": _choice,
    "function": _activation,
    "layer_normalization": _layer_normalization,
    "batch_normalization": _batch_normalization,
    "concatenation": lambda writer, step, *parts: writer.node("Concat", *parts, axis=step.settings["axis"]),
    "pad": lambda writer, step, x: writer.node("Pad", x, np.array(step.settings["amounts"]).T.ravel()),
    "reshape": lambda writer, step, x: writer.node("Reshape", x, step.shape),
    "transpose": lambda writer, step, x: writer.node("Transpose", x, perm=step.settings["order"]),
    "softmax": lambda writer, step, x: writer.node("Softmax", x, axis=step.settings["axis"]),
}


def write(recipe: Recipe, path: Path) -> None:
    writer = _Writer(recipe)
    for step in recipe.steps:
        writer.names.append(_OPERATORS[step.kind](writer, step, *(writer.names[x] for x in step.inputs)))
    sources = [number for number, step in enumerate(recipe.steps) if not step.inputs]
    inputs, outputs = (
        [helper.make_tensor_value_info(writer.names[x], TensorProto.FLOAT, recipe.steps[x].shape) for x in numbers]
        for numbers in (sources, recipe.outputs)
    )
    graph = helper.make_graph(writer.nodes, "random", inputs, outputs, writer.constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=9), path)
    if recipe.form.dtype != "float32":
        _quantize(recipe, path, {writer.names[x]: recipe.steps[x].typical_input() for x in sources})


def _quantize(recipe: Recipe, path: Path, sample: dict[str, np.ndarray]) -> None:
    import_onnxruntime()
    from onnxruntime import quantization

    samples = iter([sample])

    class Calibration(quantization.CalibrationDataReader):
        def get_next(self) -> Any:
            return next(samples, None)

    settings = {
        "quant_format": quantization.QuantFormat[recipe.form.style],
        "activation_type": quantization.QuantType["QInt8" if recipe.form.dtype == "int8" else "QUInt8"],
        "per_channel": recipe.steps[-1].seed % 2 == 0,
        # Without these, ONNX Runtime's own kernels saturate or wrap.
        "reduce_range": True,
        "extra_options": {"MinimumRealRange": 0.01},
    }
    logging.disable(logging.WARNING)  # its advice on preparing a model
    try:
        quantization.quantize_static(path, path, Calibration(), **settings)
    finally:
        logging.disable(logging.NOTSET)
