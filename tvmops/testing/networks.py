"""Checks a network against the NumPy reference."""

import contextlib
import dataclasses
from collections import ChainMap
from collections.abc import Sequence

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
from tvmops.testing.batches import Batches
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


class TappedNetwork(Closing):
    """A network on a device, which also hands out the result of each node."""

    def __init__(self, plan: Plan, device: Device, threads: int, cc: Compiler = None, guard: bool = True) -> None:
        self._plan, self._where = plan, (device, threads, cc, guard)
        self._stack = contextlib.ExitStack()
        self._loaded: dict[tuple[Buffer, ...], LoadedNetwork] = {}  # the last, by its taps

    def close(self) -> None:
        self._loaded.clear()
        self._stack.close()

    def _run(self, inputs: Sequence[np.ndarray], wanted: Sequence[Buffer]) -> dict[Buffer, np.ndarray]:
        """The buffers of the outputs, and the `wanted` ones."""
        outputs = [port.buffer for port in self._plan.graph.outputs]
        buffers = tuple(buffer for buffer in dict.fromkeys(wanted) if buffer not in outputs)
        if buffers not in self._loaded:
            self.close()
            taps = (Port("", Tensor(x, View.dense((x.size,), x.dtype)), Number(x.dtype)) for x in buffers)
            plan = dataclasses.replace(self._plan, taps=tuple(taps), other_shapes=())
            self._loaded[buffers] = self._stack.enter_context(load_plan(plan, *self._where))
        return dict(zip((*outputs, *buffers), self._loaded[buffers].run(inputs), strict=True))

    def check(self, unfused: Graph, inputs: Sequence[np.ndarray]) -> tuple[list[np.ndarray], list[Difference]]:
        """The outputs, and how each node differs from the reference of the nodes that were fused into it."""
        graph = self._plan.graph
        places = graph.places or {y: y for node in graph.nodes for y in node.outputs}
        stored = {y: places[y].buffer for node in unfused.nodes for y in node.outputs if y in places}
        outputs = [port.buffer for port in graph.outputs]

        def run(batch: Sequence[Tensor]) -> tuple[list[np.ndarray], dict[Tensor, np.ndarray]]:
            memory = self._run(inputs, [stored[y] for y in batch])
            arrays = {y: places[y].view.array(memory[stored[y]]) for y in batch}
            return [memory[buffer] for buffer in outputs], arrays

        results = Batches({y: x for y, x in stored.items() if x.nbytes <= _TAP_BYTES or x in outputs}, run)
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
    threads = threads or rig.device.cores
    (plan,) = compile_plans([model_request(graph, rig.target, threads, log, rig.device.model)])
    return TappedNetwork(plan, rig.device, threads, rig.cc)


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
