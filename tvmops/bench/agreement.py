"""Compares a model in tvmops with the same model in its own runtime, layer by layer and as a whole."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tvmops.bench.rivals.base import Declined
from tvmops.bench.rivals.process import RivalProcess
from tvmops.bench.rivals.runtimes import TITLES, Results
from tvmops.errors import ToolError
from tvmops.frontends.model import Model
from tvmops.frontends.reader import Key
from tvmops.frontends.values import EIGHT_BITS, Value
from tvmops.graph.nodes import Node
from tvmops.ops.elementwise.spec import Convert
from tvmops.ops.resize.spec import Resize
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


def taps_of(model: Model) -> dict[Key, Value]:
    """The file's inner tensors that the model computes too."""
    produced = {y for node in model.unfused.nodes for y in node.outputs}
    return {key: value for key, value in model.taps.items() if value.tensor in produced}


def runtime_results(process: RivalProcess, model: Model, inputs: Sequence[np.ndarray]) -> Results:
    try:
        with model.as_file() as path:
            return process.ask("load_model", path, 1, inputs, list(taps_of(model)))
    except Declined as error:
        title = TITLES[process.name]
        raise ToolError(f"{title} cannot run {model.path}, so there is nothing to compare: {error}") from None


def agreement(model: Model, network: TappedNetwork, inputs: Sequence[np.ndarray], theirs: Results) -> Agreement:
    has_halves = any(array.dtype == "float16" for array in (*theirs.outputs, *theirs.taps.values()))
    float_error = NETWORK_ERROR["float16" if has_halves else "float32"]
    taps = taps_of(model).items()
    tensors = {x.tensor: theirs.taps[key].reshape(x.shape).astype(x.number.dtype) for key, x in taps}
    for port, array in zip(model.unfused.ports, (*inputs, *theirs.outputs), strict=True):
        tensors |= {port.tensor: array.reshape(port.shape)} if array.size == port.buffer.size else {}

    sigmoids = {
        node.outputs[0] for node in model.unfused.nodes if node.op.kind == "logistic" and model.format == "onnx"
    }

    slacks = dict.fromkeys(sigmoids, _SIGMOID_ERROR)

    def allowed(node: Node) -> float:
        if node.outputs[0].dtype not in EIGHT_BITS:
            return float_error
        # Such as a softmax, which is computed in float and then quantized.
        went_through_floats = isinstance(node.op, Convert) and node.inputs[0] not in tensors
        # LiteRT interpolates uint8 in float.
        is_interpolated = isinstance(node.op, Resize) and node.op.mode == "linear" and node.op.dtype == "uint8"
        return 0 if model.rounding == "tflite" and not (went_through_floats or is_interpolated) else 1

    layers = node_differences(
        model.unfused, tensors, lambda node: f"layer {node.name!r} ({node.op.kind})", allowed, slacks
    )
    ours, compiled = network.check(model.unfused, inputs)
    is_quantized = any(not node.outputs[0].dtype.startswith("float") for node in model.unfused.nodes)
    outputs = [
        Difference.between(
            f"output {port.name!r}",
            found,
            expected,
            np.inf if is_quantized or model.sums_in_halves else float_error,
            slacks.get(port.tensor, 0),
        )
        for port, found, expected in zip(model.unfused.outputs, ours, theirs.outputs, strict=True)
    ]
    for port, expected in zip(model.outputs, theirs.outputs, strict=True):
        if port.shape != expected.shape:
            name = f"output {port.name!r}, whose shape is {port.shape} and should be {expected.shape},"
            outputs.append(Difference(name, np.inf, 0, expected.size, expected.size))
    return Agreement(list(layers), compiled, outputs)
