"""Compares a model in tvmops with the same model in its own runtime, layer by layer and as a whole."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import NamedTuple

import numpy as np

from tvmops.bench import rivals
from tvmops.bench.rivals.base import Unsupported
from tvmops.bench.rivals.process import RivalProcess
from tvmops.bench.rivals.runtimes import READERS, TITLES, Results
from tvmops.errors import ToolError
from tvmops.models.model import Model
from tvmops.models.values import EIGHT_BITS
from tvmops.ops.elementwise import Convert
from tvmops.ops.graph import Buffer, Graph, Port
from tvmops.runtime.network import LoadedNetwork
from tvmops.testing.networks import NETWORK_ERROR, Difference


class Agreement(NamedTuple):
    """For one set of inputs."""

    layers: list[Difference]  # each given the runtime's own inputs to it
    outputs: list[Difference]

    @property
    def failures(self) -> list[Difference]:
        """In the order of the layers."""
        return [difference for difference in (*self.layers, *self.outputs) if difference.beyond]


def agreements(
    model: Model,
    samples: Sequence[Sequence[np.ndarray]],
    load: Callable[[Graph], AbstractContextManager[LoadedNetwork]],
) -> Iterator[Agreement]:
    """`load` puts a graph on the device.

    A difference of 1 in a quantized layer grows on its way through the network, so there the outputs' distance from
    the runtime's is only reported. What must hold is that fusing the checked layers changes nothing.
    """
    model.check_supported()
    (name,) = rivals.select(READERS[model.format][:1])
    cut = _Cut(model)
    is_quantized = any(node.output.dtype in EIGHT_BITS for node in model.nodes)
    with ExitStack() as stack:
        process = stack.enter_context(RivalProcess(name))
        whole, layers = (stack.enter_context(load(graph)) for graph in (model, cut.graph if cut.taps else model))
        unfused = stack.enter_context(load(model.unfused)) if is_quantized else None
        for inputs in samples:
            try:
                theirs: Results = process.ask("load_model", model.path, 1, inputs, list(cut.taps))
            except Unsupported as error:
                raise ToolError(
                    f"{TITLES[name]} cannot run {model.path}, so there is nothing to compare: {error}"
                ) from None
            ours, outputs = whole.run(inputs), []
            for port, found, expected in zip(model.outputs, ours, theirs.outputs, strict=True):
                allowed = np.inf if unfused else _float_error(model, theirs)
                outputs.append(Difference.between(f"output {port.name!r}", found, expected, allowed))
            for port, found, expected in zip(model.outputs, ours, unfused.run(inputs) if unfused else (), strict=False):
                allowed = NETWORK_ERROR.get(port.number.dtype, 0)
                outputs.append(
                    Difference.between(f"output {port.name!r} with and without fusion", found, expected, allowed)
                )
            yield Agreement(list(cut.differences(layers, inputs, theirs)), outputs)


def _float_error(model: Model, theirs: Results) -> float:
    has_halves = any(array.dtype == "float16" for array in (*theirs.outputs, *theirs.taps.values()))
    return NETWORK_ERROR["float16" if has_halves else "float32"]


class _Cut:
    """The unfused graph, cut at each of the file's tensors: there it has an output, and goes on from a new input."""

    def __init__(self, model: Model) -> None:
        self._model, self._producers = model, {node.output: node for node in model.unfused.nodes}
        self.taps = {key: value for key, value in model.taps.items() if value.buffer in self._producers}
        results = [Port(str(key), (x.buffer.size,), x.number, x.buffer) for key, x in self.taps.items()]
        self._fresh = fresh = {port.buffer: Buffer(port.buffer.size, port.buffer.dtype) for port in results}
        nodes = [node._replace(inputs=tuple(fresh.get(x, x) for x in node.inputs)) for node in model.unfused.nodes]
        self.graph = Graph(
            [*model.inputs, *(port._replace(buffer=fresh[port.buffer]) for port in results)], results, nodes
        )

    def differences(
        self, network: LoadedNetwork, inputs: Sequence[np.ndarray], theirs: Results
    ) -> Iterator[Difference]:
        expected = [x.stored(theirs.taps[key]).astype(x.number.dtype) for key, x in self.taps.items()]
        for x, found, wanted in zip(
            self.taps.values(), network.run([*inputs, *expected]) if expected else (), expected, strict=True
        ):
            node = self._producers[x.buffer]
            # Such as a softmax, which is computed in float and then quantized.
            went_through_floats = (
                isinstance(node.op, Convert) and node.inputs[0] in self._producers.keys() - self._fresh
            )
            steps = 0 if self._model.rounding == "tflite" and not went_through_floats else 1
            allowed = _float_error(self._model, theirs) if x.number.is_float else steps
            yield Difference.between(f"layer {node.name!r} ({node.op.kind})", found, wanted, allowed)
