"""From an ONNX or TFLite file to a network."""

import contextlib
import dataclasses
import importlib
import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tvmops.errors import Error, InputError, ToolError, install_advice
from tvmops.frontends.cutting import Cut, tensor_names
from tvmops.frontends.frames import Frames
from tvmops.frontends.reader import InputShapes, Key, Reader
from tvmops.frontends.values import Value, checked_shape
from tvmops.graph.nodes import Graph, Node
from tvmops.graph.passes import optimized
from tvmops.graph.passes.halving import halved
from tvmops.graph.reference import run_graph
from tvmops.graph.tensors import Port
from tvmops.ops.arguments import take_parameters
from tvmops.ops.convolution.spec import without_winograd
from tvmops.ops.fields import boolean, choice, dtype_choice, is_sequence, refuse, text_keys
from tvmops.ops.views import MAX_RANK

SUFFIXES = (".onnx", ".tflite")
MAX_FILE_BYTES = 2**31


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model(Graph):
    """A network as it will run. `unfused` is the same as it was read, before any pass.

    `taps` says which tensors of `unfused` are the file's own.
    """

    path: Path
    format: str  # "onnx" or "tflite"
    cut: Cut
    rounding: str
    unfused: Graph
    taps: dict[Key, Value]
    kinds: frozenset[str]  # of the file's nodes
    file_ports: Sequence[Port]  # where `unfused` has the file's inputs, which frames are turned into

    def file_inputs(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """What other runtimes must be given, for the same result."""
        return run_graph(Graph(self.unfused.inputs, self.file_ports, self.unfused.nodes).pruned(), inputs)

    @contextlib.contextmanager
    def as_file(self) -> Iterator[Path]:
        """For other runtimes. That of a model that was cut is temporary."""
        if not self.cut:
            yield self.path
            return
        with tempfile.TemporaryDirectory(prefix="tvmops-") as folder:
            cutting = importlib.import_module(f"tvmops.frontends.{self.format}.cutting")
            cutting.write_cut(self.path, self.cut, part := Path(folder, self.path.name))
            yield part

    @property
    def has_qlinear_products(self) -> bool:
        return not self.kinds.isdisjoint(("QLinearConv", "QLinearMatMul", "QGemm"))


def is_model(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in SUFFIXES


def load_model(
    path: str | os.PathLike[str],
    *,
    input_shape: Sequence[int] | Mapping[str, Sequence[int]] | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    rounding: str | None = None,
    winograd: bool = True,
    precision: str = "float32",
    frames: Frames | None = None,
) -> Model:
    """Reads a .onnx or .tflite file. Nodes that tvmops lacks are listed in `unsupported`, and `build` refuses them.

    `input_shape` replaces that of the first input, in the model's own layout. It may also be a dict of
    shapes by the inputs' names. A symbolic batch is otherwise 1. `inputs` and `outputs` cut the model at named tensors.
    `rounding="fp32"` makes a quantized TFLite model round as LiteRT's default path does, not as its reference kernels.
    `winograd=False` keeps every float convolution to the direct sum. `precision="float16"` runs them in float16.
    With `frames`, the first input is uint8 (batch, height, width, channels), also in `input_shape`.
    """
    if not is_model(path):
        raise refuse("the model", path, f"the path of a {' or '.join(SUFFIXES)} file")
    shape, cut = _parsed_shapes(input_shape), Cut(tensor_names("inputs", inputs), tensor_names("outputs", outputs))
    rounding = None if rounding is None else choice("tflite", "fp32")("rounding", rounding)
    winograd, precision = boolean("winograd", winograd), dtype_choice("float32", "float16")("precision", precision)
    if not isinstance(frames, Frames | None):
        raise refuse("frames", frames, "a tvmops.Frames, or None")
    path = Path(path).expanduser()
    format = path.suffix.lower()[1:]
    try:
        module = importlib.import_module(f"tvmops.frontends.{format}.reader")
    except ImportError as error:
        raise ToolError(f"reading {path} needs {error.name}. {install_advice('models')}") from None
    try:
        if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(
                f"it must be a file of at most {MAX_FILE_BYTES >> 30} GiB" if path.exists() else "no such file"
            )
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            reader: Reader = getattr(module, f"{format.title()}Reader")(path, shape, rounding, cut)
            reader.frames = frames
            reader.read()
            unfused = reader.graph.pruned()
            if not winograd:
                nodes = [node._replace(op=without_winograd(node.op)) for node in unfused.nodes]
                unfused = dataclasses.replace(unfused, nodes=nodes)
            if not unfused.unsupported and not (unfused.inputs and unfused.outputs):
                raise InputError("it has no inputs or no outputs")
            graph = optimized(unfused)
            graph = halved(graph) if precision == "float16" else graph
            parts: dict[str, Any] = vars(graph) | {"nodes": list(map(_checked, graph.nodes))}
    except (Error, MemoryError, OSError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    except Exception as error:  # A damaged file can trip any step, in the format's library as well as here.
        title = "an ONNX" if format == "onnx" else "a TFLite"
        problem = f"{type(error).__name__}: {error}"[:300]
        raise InputError(f"{path} is truncated, damaged or not {title} model ({problem})") from error
    parts |= {
        "unfused": unfused,
        "taps": reader.taps,
        "kinds": frozenset(reader.kinds),
        "file_ports": reader.file_inputs,
    }
    options = {"inputs": inputs, "outputs": outputs, "rounding": rounding, "winograd": winograd, "precision": precision}
    parts["reshaped"] = partial(_reloaded, path.resolve(), _stamp(path), options | {"frames": frames})
    return Model(**parts, path=path, format=format, cut=cut, rounding=reader.builder.rounding)


def _parsed_shapes(value: Any) -> InputShapes:
    if isinstance(value, Mapping) and all(map(is_sequence, value.values())):
        return {name: checked_shape(shape) for name, shape in text_keys("input_shape", value).items()}
    if value is not None and not is_sequence(value):
        raise refuse("input_shape", value, f"up to {MAX_RANK} positive integers, or a dict of such by name")
    return None if value is None else checked_shape(value)


def _stamp(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.is_file() else None


def _reloaded(path: Path, stamp: object, options: Mapping[str, Any], shapes: Any) -> Model:
    if _stamp(path) != stamp:
        raise InputError(f"{path} has changed or gone since it was loaded")
    return load_model(path, input_shape=shapes, **options)


def _checked(node: Node) -> Node:
    """With the sparsity that its weights show, which decides the configs."""
    try:
        op, weights, bias = take_parameters(node.op, node.weights, node.bias)
    except InputError as error:
        raise InputError(f"node {node.name!r}: {error}") from error
    return node._replace(op=op, weights=weights, bias=bias)
