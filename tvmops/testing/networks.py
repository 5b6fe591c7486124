"""Checks a network, or one of the operators that only networks have, against the NumPy reference."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from tvmops.codegen.library import temporary_library
from tvmops.codegen.network import choose_configs, compile_network, link_network
from tvmops.codegen.network_table import CompiledNetwork
from tvmops.codegen.toolchain import Compiler, find_toolchain
from tvmops.errors import CheckError
from tvmops.ops import Operator
from tvmops.ops.graph import Graph, Node, Number, Port, single_node
from tvmops.records.log import LogPath
from tvmops.reference.graphs import run_graph
from tvmops.runtime.devices import Device
from tvmops.runtime.network import LoadedNetwork, load_network
from tvmops.targets import Target
from tvmops.testing.differences import NETWORK_ERROR, Difference, node_differences
from tvmops.testing.rig import Rig

# Shares of the largest output.
LAYER_ERROR = {"float32": 2e-6, "float16": 1e-3}
# Nodes whose results do not fit in this are checked together with their readers.
_TAP_BYTES = 512 << 20


def random_inputs(graph: Graph, seed: int = 0) -> list[np.ndarray]:
    """Normal floats, and integers over their whole range."""
    rng = np.random.default_rng(seed)
    return [
        (rng.standard_normal(port.shape) if port.number.is_float else rng.integers(256, size=port.shape)).astype(
            port.number.dtype
        )
        for port in graph.inputs
    ]


class TappedNetwork(NamedTuple):
    """A network on a device, which also hands out the result of each node."""

    compiled: CompiledNetwork
    loaded: LoadedNetwork

    def check(self, unfused: Graph, inputs: Sequence[np.ndarray]) -> tuple[list[np.ndarray], list[Difference]]:
        """The outputs, and how each node differs from the reference of the nodes that were fused into it."""
        graph, results = self.compiled.graph, self.loaded.run(inputs)
        ports, fused = (*graph.inputs, *graph.outputs, *self.compiled.taps), {n.output: n for n in graph.nodes}
        tensors = {port.buffer: array for port, array in zip(ports, (*inputs, *results), strict=True)}

        def describe(last: Node) -> str:
            node = fused[last.output]
            names = " to ".join(map(repr, dict.fromkeys([node.name, last.name])))
            return f"compiled layer {names} ({' + '.join(op.kind for op in (node.op, *node.follow_up))})"

        differences = node_differences(unfused, tensors, describe, lambda node: NETWORK_ERROR.get(node.output.dtype, 0))
        return results[: len(graph.outputs)], list(differences)


@contextlib.contextmanager
def load_tapped(
    network: CompiledNetwork, device: Device, threads: int, cc: Compiler = None, guard: bool = True
) -> Iterator[TappedNetwork]:
    graph, taps, room = network.graph, [], _TAP_BYTES
    outputs = {port.buffer for port in graph.outputs}
    for name, buffer in ((node.name, node.output) for node in graph.nodes if node.output not in outputs):
        if buffer.nbytes <= room:
            taps.append(Port(name, (buffer.size,), Number(buffer.dtype), buffer))
            room -= buffer.nbytes
    network = dataclasses.replace(network, taps=tuple(taps))
    with (
        temporary_library(link_network(network, find_toolchain(network.kernels[0].target.arch, cc))) as library,
        device.load(library, None, None, threads, guard) as kernel,
    ):
        yield TappedNetwork(network, LoadedNetwork(graph.inputs, (*graph.outputs, *taps), kernel))


def tapped_on(
    rig: Rig, graph: Graph, threads: int | None, log: LogPath | None
) -> AbstractContextManager[TappedNetwork]:
    """Compiles a graph for the rig's device, and loads it between guard pages."""
    threads = threads or rig.device.cores
    choices = choose_configs(graph, rig.target, threads, log, rig.device.model)
    return load_tapped(compile_network(graph, rig.target, choices), rig.device, threads, rig.cc)


@dataclasses.dataclass
class NetworkTester:
    """Integers must equal the reference's. `inputs` replace the seeded ones."""

    graph: Graph
    _: dataclasses.KW_ONLY
    inputs: list[np.ndarray] | None = None
    seed: int = 0

    errors = NETWORK_ERROR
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
            difference = Difference.between(repr(port.name), found, expected, self.errors.get(port.number.dtype, 0))
            if difference.beyond:
                raise CheckError(f"{difference}\n  last operator: {graph.nodes[-1].op}\n  seed: {self.seed}")


class LayerTester(NetworkTester):
    """For an operator of `ops.layers` or `ops.elementwise`."""

    errors = LAYER_ERROR

    def __init__(self, op: Operator, *, inputs: list[np.ndarray] | None = None, seed: int = 0) -> None:
        super().__init__(single_node(op), inputs=inputs, seed=seed)
