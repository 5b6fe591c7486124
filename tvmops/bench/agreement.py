"""Compares a model in tvmops with the same model in its own runtime, layer by layer and as a whole."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tvmops.bench.rivals.base import Declined
from tvmops.bench.rivals.process import RivalProcess
from tvmops.bench.rivals.runtimes import TITLES, Results
from tvmops.errors import ToolError
from tvmops.frontends.frames import NODE_NAME
from tvmops.frontends.model import Model
from tvmops.frontends.reader import Key
from tvmops.frontends.values import EIGHT_BITS
from tvmops.graph.nodes import Node
from tvmops.graph.tensors import Tensor
from tvmops.ops.elementwise.spec import Convert
from tvmops.ops.resize.spec import Resize
from tvmops.testing.batches import Batches
from tvmops.testing.differences import NETWORK_ERROR, Difference, node_differences
from tvmops.testing.networks import TappedNetwork

# ONNX Runtime's own Sigmoid errs by up to this, however small its results are.
_SIGMOID_ERROR = 2e-7


class Agreement(NamedTuple):
    """For one set of inputs. Each layer is given the same inputs on both sides.

    A difference of 1 in an integer, such as a quantized value or an argmax, grows on its way through the network. With
    those, or in float16 precision, the outputs' distance from the runtime's is only reported.
    """

    layers: list[Difference]  # the model as it was read, in the reference, against the runtime
    compiled: list[Difference]  # the fused and compiled nodes, against that reference
    outputs: list[Difference]  # the compiled network against the runtime

    @property
    def checks(self) -> list[Difference]:
        return [*self.layers, *self.compiled, *self.outputs]

    @property
    def failures(self) -> list[Difference]:
        """Causes come before their effects."""
        return [difference for difference in self.checks if difference.beyond]


class Expected(NamedTuple):
    """An output as the runtime gives it, and the arguments of `Difference.between` for ours."""

    name: str
    values: np.ndarray
    allowed: float
    slack: float

    def difference(self, found: np.ndarray) -> Difference:
        name, expected = f"output {self.name!r}", self.values
        if found.shape == expected.shape:
            return Difference.between(name, found, expected, self.allowed, self.slack)
        name += f", whose shape is {found.shape} and should be {expected.shape},"
        return Difference(name, np.inf, 0, expected.size, expected.size)


def runtime_tensors(model: Model, run: Callable[[list[Key]], Results]) -> Batches:
    """The file's inner tensors that the model computes too. `run` gets some of them from the model's own runtime."""
    named = {value.tensor: (key, value) for key, value in model.taps.items()}

    def run_for(batch: Sequence[Tensor]) -> tuple[list[np.ndarray], dict[Tensor, np.ndarray]]:
        wanted = [named[y] for y in batch]
        results = run([key for key, _ in wanted])
        arrays = {x.tensor: results.taps[key].reshape(x.shape) for key, x in wanted}
        return results.outputs, arrays

    return Batches({y: y.buffer for node in model.unfused.nodes for y in node.outputs if y in named}, run_for)


def runtime_results(process: RivalProcess, model: Model, inputs: Sequence[np.ndarray]) -> Batches:
    def run(keys: list[Key]) -> Results:
        try:
            with model.as_file() as path:
                return process.ask("load_model", path, 1, model.file_inputs(inputs), keys)
        except Declined as error:
            title = TITLES[process.name]
            raise ToolError(f"{title} cannot run {model.path}, so there is nothing to compare: {error}") from None

    return runtime_tensors(model, run)


def agreement(model: Model, network: TappedNetwork, inputs: Sequence[np.ndarray], theirs: Batches) -> Agreement:
    layers, expected = reading_agreement(model, inputs, theirs)
    ours, compiled = network.check(model.unfused, inputs)
    return Agreement(layers, compiled, list(map(Expected.difference, expected, ours)))


def reading_agreement(
    model: Model, inputs: Sequence[np.ndarray], theirs: Batches
) -> tuple[list[Difference], list[Expected]]:
    """The part that needs no device: the `layers` of an `Agreement`, and what the outputs must be."""

    def float_error() -> float:
        return NETWORK_ERROR["float16" if "float16" in theirs.dtypes else "float32"]

    ports = zip(model.unfused.ports, (*inputs, *theirs.outputs), strict=True)
    known = {port.tensor: array.reshape(port.shape) for port, array in ports if array.size == port.buffer.size}
    tensors = ChainMap(known, theirs)  # type: ignore[arg-type]
    sigmoids = {
        node.outputs[0] for node in model.unfused.nodes if node.op.kind == "logistic" and model.format == "onnx"
    }

    slacks = dict.fromkeys(sigmoids, _SIGMOID_ERROR)

    def allowed(node: Node) -> float:
        if node.outputs[0].dtype not in EIGHT_BITS:
            return float_error()
        # Such as a softmax, which is computed in float and then quantized.
        went_through_floats = isinstance(node.op, Convert) and node.inputs[0] not in tensors
        # LiteRT interpolates uint8 in float.
        is_interpolated = isinstance(node.op, Resize) and node.op.mode == "linear" and node.op.dtype == "uint8"
        return 0 if model.rounding == "tflite" and not (went_through_floats or is_interpolated) else 1

    layers = list(
        node_differences(model.unfused, tensors, lambda node: f"layer {node.name!r} ({node.op.kind})", allowed, slacks)
    )
    from_file = (node for node in model.unfused.nodes if node.name != NODE_NAME)
    is_quantized = any(not node.outputs[0].dtype.startswith("float") for node in from_file)
    error = np.inf if is_quantized or model.sums_in_halves else float_error()
    pairs = zip(model.unfused.outputs, theirs.outputs, strict=True)
    return layers, [Expected(port.name, values, error, slacks.get(port.tensor, 0)) for port, values in pairs]
