"""From the name of a network or file to its layers."""

import os
from collections.abc import Sequence
from pathlib import Path

from tvmops.errors import InputError, unknown
from tvmops.models.files import SUFFIXES, read_layers
from tvmops.models.forms import in_dtype, in_layout
from tvmops.models.networks import IMAGENET_INPUT, NETWORKS, network_layers
from tvmops.ops import Operator
from tvmops.ops.base import DTYPES, LAYOUTS
from tvmops.ops.fields import choice, dtype_choice, integers, refuse
from tvmops.tuning.layer import Layer

Source = str | os.PathLike[str]


def load_workload(
    *sources: Source, dtype: str | None = None, layout: str | None = None, input_shape: Sequence[int] | None = None
) -> list[Layer]:
    """The layers of built-in networks and of TOML or JSON files, each with a name of its own.

    `dtype` and `layout` replace those of every layer. `input_shape` is (batch, height, width), or a whole shape in the
    layout. It is the input of a network, and of each operator in a list.
    """
    dtype = None if dtype is None else dtype_choice(*DTYPES)("dtype", dtype)
    layout = None if layout is None else choice(*LAYOUTS)("layout", layout)
    shape = None if input_shape is None else _shape(input_shape)
    layers: dict[str, Layer] = {}
    for source in sources:
        network = _network_name(source)
        # The shape of a network's input decides those of its layers, while "assorted" is a mere list.
        flows = network not in (None, "assorted")
        first = _network_input(shape, layout) if flows and shape else IMAGENET_INPUT
        for layer in network_layers(network, first) if network else read_layers(Path(source).expanduser()):
            try:
                op = in_layout(layer.op, layout or layer.op.layout)
                op = in_dtype(_with_input(op, shape) if shape and not flows else op, dtype or op.dtype)
            except InputError as error:
                raise InputError(f"{source}, layer {layer.name}: {error}") from error
            name = layer.name
            while name in layers:
                name += f"_{len(layers)}"
            layers[name] = Layer(name, op, layer.repeats)
    return list(layers.values())


def _network_name(source: Source) -> str | None:
    """None for a file."""
    if not isinstance(source, str | os.PathLike):
        raise refuse("the workload", source, "the name of a network or the path of a file")
    if Path(source).suffix.lower() in SUFFIXES:
        return None
    name = str(source).lower().replace("-", "_")
    if name not in NETWORKS:
        raise InputError(f"{unknown('workload', str(source), NETWORKS)}, or a {' or '.join(SUFFIXES)} file")
    return name


def _shape(value: Sequence[int]) -> tuple[int, ...]:
    length = 3 if isinstance(value, Sequence) and len(value) == 3 else 4
    return integers(1, (length,), "(batch, height, width) or four positive integers")("input_shape", value)


def _network_input(shape: tuple[int, ...], layout: str | None) -> tuple[int, ...]:
    if len(shape) == 3:
        return (*shape, IMAGENET_INPUT[3])
    return (shape[0], *shape[2:], shape[1]) if layout == "NCHW" else shape


def _with_input(op: Operator, shape: tuple[int, ...]) -> Operator:
    return op.resized(*shape) if len(shape) == 3 else op.replace(input_shape=shape)
