"""Checks a network against the NumPy reference."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from tvmops.errors import CheckError
from tvmops.graph.nodes import Graph, Node
from tvmops.graph.reference import run_graph
from tvmops.graph.tensors import Number, Port, Tensor
from tvmops.library.compiler import compile_plans, model_request
from tvmops.library.plan import Plan
from tvmops.ops import View
from tvmops.records.log import LogPath
from tvmops.runtime.devices import Device
from tvmops.runtime.loaded import LoadedNetwork, load_network, load_plan
from tvmops.targets import Target
from tvmops.testing.differences import Difference, errors_of, node_differences
from tvmops.testing.rig import Rig
from tvmops.testing.tensor_case import random_array
from tvmops.toolchain.compilers import Compiler

# Nodes whose results do not fit in this are checked together with their readers.
_TAP_BYTES = 512 << 20


def random_inputs(graph: Graph, seed: int = 0) -> list[np.ndarray]:
    """Normal floats, and integers over their whole range. Those of 32 bits or more may be indices, and are 0 or 1."""
    rng = np.random.default_rng(seed)
    arrays = (random_array(port.tensor.view, rng) for port in graph.inputs)
    return [np.asarray(x & 1) if x.dtype.kind in "iu" and x.itemsize >= 4 else x for x in arrays]


class TappedNetwork(NamedTuple):
    """A network on a device, which also hands out the result of each node."""

    plan: Plan
    loaded: LoadedNetwork

    def check(self, unfused: Graph, inputs: Sequence[np.ndarray]) -> tuple[list[np.ndarray], list[Difference]]:
        """The outputs, and how each node differs from the reference of the nodes that were fused into it."""
        graph, results = self.plan.graph, self.loaded.run(inputs)
        memory = {port.buffer: array for port, array in zip(self.plan.outputs, results, strict=True)}
        places = graph.places or {y: y for node in graph.nodes for y in node.outputs}
        tensors = {
            tensor: at.view.array(memory[at.buffer]).astype(tensor.dtype, copy=False)
            for tensor, at in places.items()
            if at.buffer in memory
        }
        tensors |= {port.tensor: array for port, array in zip(graph.inputs, inputs, strict=True)}

        def describe(last: Node) -> str:
            buffer, view = places[last.outputs[0]]
            writers = [(y.view.offset, node) for node in graph.nodes for y in node.outputs if y.buffer is buffer]
            _, node = min(writers, key=lambda writer: abs(writer[0] - view.offset))
            return f"compiled layer {' to '.join(map(repr, dict.fromkeys([node.name, last.name])))} ({node.kind})"

        errors = errors_of(graph)
        differences = node_differences(
            unfused, tensors, describe, lambda node: errors.get(node.outputs[0].dtype, 0), errors=errors
        )
        return results[: len(graph.outputs)], list(differences)


@contextlib.contextmanager
def load_tapped(
    plan: Plan, device: Device, threads: int, cc: Compiler = None, guard: bool = True
) -> Iterator[TappedNetwork]:
    graph, taps, room = plan.graph, [], _TAP_BYTES
    outputs = {port.buffer for port in graph.outputs}
    for buffer in dict.fromkeys(y.buffer for node in graph.nodes for y in node.outputs):
        if buffer not in outputs and buffer.nbytes <= room:
            taps.append(Port("", Tensor(buffer, View.dense((buffer.size,), buffer.dtype)), Number(buffer.dtype)))
            room -= buffer.nbytes
    plan = dataclasses.replace(plan, taps=tuple(taps), other_shapes=())
    with load_plan(plan, device, threads, cc, guard) as loaded:
        yield TappedNetwork(plan, loaded)


def tapped_on(
    rig: Rig, graph: Graph, threads: int | None, log: LogPath | None
) -> AbstractContextManager[TappedNetwork]:
    """Compiles a graph for the rig's device, and loads it between guard pages."""
    threads = threads or rig.device.cores
    (plan,) = compile_plans([model_request(graph, rig.target, threads, log, rig.device.model)])
    return load_tapped(plan, rig.device, threads, rig.cc)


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
