"""Checks a network against the NumPy reference."""

import contextlib
import dataclasses
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Self

import numpy as np

from tvmops.errors import CheckError
from tvmops.graph.nodes import Graph, Node
from tvmops.graph.reference import run_graph
from tvmops.graph.tensors import Buffer, Number, Port, Tensor
from tvmops.library.compiler import compile_plans, model_request
from tvmops.library.plan import Plan
from tvmops.ops import View
from tvmops.records.log import LogPath
from tvmops.runtime.devices import Device
from tvmops.runtime.devices.base import Closing
from tvmops.runtime.loaded import LoadedNetwork, load_network, load_plan
from tvmops.targets import Target
from tvmops.testing.batches import Batches, in_batches
from tvmops.testing.differences import Difference, errors_of, node_differences
from tvmops.testing.rig import Rig
from tvmops.testing.tensor_case import random_array
from tvmops.toolchain.compilers import Compiler

# A node with a larger result is checked together with its readers.
_TAP_BYTES = 512 << 20


def random_inputs(graph: Graph, seed: int = 0) -> list[np.ndarray]:
    """Normal floats, and integers over their whole range. Those of 32 bits or more may be indices, and are 0 or 1."""
    rng = np.random.default_rng(seed)
    arrays = (random_array(port.tensor.view, rng) for port in graph.inputs)
    return [np.asarray(x & 1) if x.dtype.kind in "iu" and x.itemsize >= 4 else x for x in arrays]


Taps = tuple[Buffer, ...]


def tap_ports(taps: Taps) -> list[Port]:
    return [Port("", Tensor(x, View.dense((x.size,), x.dtype)), Number(x.dtype)) for x in taps]


def with_taps(plan: Plan, taps: Taps) -> Plan:
    return dataclasses.replace(plan, taps=tuple(tap_ports(taps)), other_shapes=())


def taps_of_runs(graph: Graph, unfused: Graph) -> list[Taps]:
    """Those that `TappedNetwork.check` will ask for."""
    stored = _stored(graph, unfused)
    return [_taps(graph, map(stored.__getitem__, batch)) for batch in in_batches(stored)]


def _places(graph: Graph) -> Mapping[Tensor, Tensor]:
    return graph.places or {y: y for node in graph.nodes for y in node.outputs}


def _stored(graph: Graph, unfused: Graph) -> dict[Tensor, Buffer]:
    """The tensors of `unfused` that are checked, and where they lie."""
    places, outputs = _places(graph), [port.buffer for port in graph.outputs]
    stored = {y: places[y].buffer for node in unfused.nodes for y in node.outputs if y in places}
    return {y: buffer for y, buffer in stored.items() if buffer.nbytes <= _TAP_BYTES or buffer in outputs}


def _taps(graph: Graph, wanted: Iterable[Buffer]) -> Taps:
    outputs = [port.buffer for port in graph.outputs]
    return tuple(buffer for buffer in dict.fromkeys(wanted) if buffer not in outputs)


class TappedNetwork(Closing):
    """A network on a device, which also hands out the result of each node. `load` loads it with some taps."""

    def __init__(self, graph: Graph, load: Callable[[Taps], contextlib.AbstractContextManager[LoadedNetwork]]) -> None:
        self._graph, self._load = graph, load
        self._stack = contextlib.ExitStack()
        self._loaded: dict[Taps, LoadedNetwork] = {}  # the last

    @classmethod
    def of_plan(cls, plan: Plan, device: Device, threads: int, cc: Compiler = None, guard: bool = True) -> Self:
        return cls(plan.graph, lambda taps: load_plan(with_taps(plan, taps), device, threads, cc, guard))

    def close(self) -> None:
        self._loaded.clear()
        self._stack.close()

    def _run(self, inputs: Sequence[np.ndarray], taps: Taps) -> dict[Buffer, np.ndarray]:
        """The buffers of the outputs, and the tapped ones."""
        if taps not in self._loaded:
            self.close()
            self._loaded[taps] = self._stack.enter_context(self._load(taps))
        buffers = (*(port.buffer for port in self._graph.outputs), *taps)
        return dict(zip(buffers, self._loaded[taps].run(inputs), strict=True))

    def check(self, unfused: Graph, inputs: Sequence[np.ndarray]) -> tuple[list[np.ndarray], list[Difference]]:
        """The outputs, and how each node differs from the reference of the nodes that were fused into it."""
        graph = self._graph
        places, stored = _places(graph), _stored(graph, unfused)

        def run(batch: Sequence[Tensor]) -> tuple[list[np.ndarray], dict[Tensor, np.ndarray]]:
            memory = self._run(inputs, _taps(graph, (stored[y] for y in batch)))
            arrays = {y: places[y].view.array(memory[stored[y]]) for y in batch}
            return [memory[port.buffer] for port in graph.outputs], arrays

        results = Batches(stored, run)
        tensors = ChainMap(dict(zip((port.tensor for port in graph.inputs), inputs, strict=True)), results)  # type: ignore[arg-type]

        def describe(last: Node) -> str:
            buffer, view = places[last.outputs[0]]
            writers = [(y.view.offset, node) for node in graph.nodes for y in node.outputs if y.buffer is buffer]
            _, node = min(writers, key=lambda writer: abs(writer[0] - view.offset))
            return f"compiled layer {' to '.join(map(repr, dict.fromkeys([node.name, last.name])))} ({node.kind})"

        errors = errors_of(graph)
        differences = node_differences(
            unfused, tensors, describe, lambda node: errors.get(node.outputs[0].dtype, 0), errors=errors
        )
        return results.outputs, list(differences)


def tapped_on(rig: Rig, graph: Graph, threads: int | None, log: LogPath | None) -> TappedNetwork:
    """Compiles a graph for the rig's device, where it runs between guard pages."""
    threads = rig.target.threads(threads or rig.device.cores)
    (plan,) = compile_plans([model_request(graph, rig.target, threads, log, rig.device.model)])
    return TappedNetwork.of_plan(plan, rig.device, threads, rig.cc)


@dataclasses.dataclass
class NetworkTester:
    """Integers must equal the reference's. `inputs` replace the seeded ones."""

    graph: Graph
    _: dataclasses.KW_ONLY
    inputs: list[np.ndarray] | None = None
    seed: int = 0

    __test__ = False  # pytest would take the class for a group of tests

    def test(
        self,
        target: str | Target = "native",
        device: str | Device | None = None,
        threads: int | None = None,
        log: LogPath | None = None,
        cc: str | None = None,
    ) -> None:
        """Raises CheckError for a wrong output, and KernelCrash for an access outside a buffer."""
        graph, inputs = self.graph, self.inputs or random_inputs(self.graph, self.seed)
        with (
            Rig(target, device, threads, None, log, cc) as rig,
            load_network(graph, rig.device, rig.target, threads or rig.device.cores, log, cc, guard=True) as network,
        ):
            outputs = network.run(inputs)
        for port, found, expected in zip(graph.outputs, outputs, run_graph(graph, inputs), strict=True):
            difference = Difference.between(
                repr(port.name), found, expected, errors_of(graph).get(port.number.dtype, 0)
            )
            if difference.beyond:
                raise CheckError(f"{difference}\n  last operator: {graph.nodes[-1].op}\n  seed: {self.seed}")
