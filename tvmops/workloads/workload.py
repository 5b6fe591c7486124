"""From the name of a network or file to its layers."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tvmops.errors import InputError, unknown
from tvmops.frontends.model import is_model, load_model
from tvmops.graph.layer import Layer
from tvmops.ops import ImageOperator
from tvmops.ops.convolution.spec import without_winograd
from tvmops.ops.fields import boolean, choice, dtype_choice, integers, refuse
from tvmops.ops.image import LAYOUTS
from tvmops.ops.typed import DTYPES
from tvmops.workloads.files import SUFFIXES, read_layers
from tvmops.workloads.forms import in_dtype, in_halves, in_layout
from tvmops.workloads.networks import IMAGENET_INPUT, NETWORKS, network_layers

Source = str | os.PathLike[str]


def load_workload(
    *sources: Source,
    dtype: str | None = None,
    layout: str | None = None,
    input_shape: Any = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    rounding: str | None = None,
    winograd: bool = True,
    precision: str = "float32",
) -> list[Layer]:
    """The layers of built-in networks, of TOML or JSON files and of models, each with a name of its own.

    `dtype` and `layout` replace those of every layer. `input_shape` is (batch, height, width), or a whole shape in the
    layout. It is the input of a network, and of each operator in a list. For a model, it, `inputs`, `outputs` and
    `rounding` are those of `load_model`. `winograd=False` keeps every float convolution to the direct sum.
    `precision="float16"` turns each float layer into float16, and lets convolutions accumulate in it.
    """
    dtype = None if dtype is None else dtype_choice(*DTYPES)("dtype", dtype)
    layout = None if layout is None else choice(*LAYOUTS)("layout", layout)
    precision = dtype_choice("float32", "float16")("precision", precision)
    if rounding is not None and not any(map(is_model, sources)):
        raise InputError("rounding applies to a model; in a list of operators it is a field of quant")
    if (inputs or outputs or isinstance(input_shape, Mapping)) and not all(map(is_model, sources)):
        raise InputError("inputs, outputs and shapes by name apply to a model")
    layers: dict[str, Layer] = {}
    for source in sources:
        if is_model(source):
            model = load_model(source, input_shape=input_shape, inputs=inputs, outputs=outputs, rounding=rounding)
            found, shape = model.layers, None
        else:
            found, shape = _listed_layers(source, input_shape, layout)
        for layer in found:
            try:
                op = in_layout(layer.op, layout or layer.op.layout)
                op = in_dtype(_with_input(op, shape) if shape else op, dtype or op.dtype)
            except InputError as error:
                raise InputError(f"{source}, layer {layer.name}: {error}") from error
            name = layer.name
            while name in layers:
                name += f"_{len(layers)}"
            op = in_halves(op) if precision == "float16" else op
            layers[name] = Layer(name, op if boolean("winograd", winograd) else without_winograd(op), layer.repeats)
    return list(layers.values())


def _listed_layers(
    source: Source, input_shape: Sequence[int] | None, layout: str | None
) -> tuple[list[Layer], tuple[int, ...] | None]:
    """The layers, and the input shape that each of them must still be given."""
    network, shape = _network_name(source), None if input_shape is None else _shape(input_shape)
    if network is None:
        return read_layers(Path(source).expanduser()), shape
    # The shape of a network's input decides those of its layers, while "assorted" is a mere list.
    if network == "assorted" or shape is None:
        return network_layers(network), shape
    return network_layers(network, _network_input(shape, layout)), None


def _network_name(source: Source) -> str | None:
    """None for a file."""
    if not isinstance(source, str | os.PathLike):
        raise refuse("the workload", source, "the name of a network or the path of a file")
    if Path(source).suffix.lower() in SUFFIXES:
        return None
    name = str(source).lower().replace("-", "_")
    if name not in NETWORKS:
        raise InputError(f"{unknown('workload', str(source), NETWORKS)}, or a {' or '.join(SUFFIXES)} file, or a model")
    return name


def _shape(value: Sequence[int]) -> tuple[int, ...]:
    length = 3 if isinstance(value, Sequence) and len(value) == 3 else 4
    return integers(1, (length,), "(batch, height, width) or four positive integers")("input_shape", value)


def _network_input(shape: tuple[int, ...], layout: str | None) -> tuple[int, ...]:
    if len(shape) == 3:
        return (*shape, IMAGENET_INPUT[3])
    return (shape[0], *shape[2:], shape[1]) if layout == "NCHW" else shape


def _with_input(op: ImageOperator, shape: tuple[int, ...]) -> ImageOperator:
    return op.resized(*shape) if len(shape) == 3 else op.replace(input_shape=shape)
