"""Graphs on a device."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from tvmops.graph.nodes import Graph
from tvmops.graph.tensors import Port
from tvmops.library.compiler import model_request
from tvmops.library.loadable import library_for, link_plan, temporary_library
from tvmops.library.plan import Plan
from tvmops.records.log import LogPath
from tvmops.runtime.devices.base import Device, LoadedKernel
from tvmops.runtime.devices.flat import Flat
from tvmops.runtime.ports import checked_arrays
from tvmops.targets import Target
from tvmops.toolchain.compilers import Compiler, find_toolchain


class LoadedNetwork:
    """Get one from `load_network`."""

    def __init__(self, inputs: Sequence[Port], outputs: Sequence[Port], kernel: LoadedKernel) -> None:
        self._sources, self._results = (Flat([port.tensor.view for port in ports]) for ports in (inputs, outputs))
        self._inputs, self._kernel, self.time, self.profile = inputs, kernel, kernel.time, kernel.profile

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """An output that is not written stays NaN, or -1 or 255."""
        source = self._sources.holding(checked_arrays("input", self._inputs, inputs))
        return self._results.arrays(self._kernel.run(source, np.full(self._results.size, 255, "uint8")))


@contextlib.contextmanager
def load_network(
    graph: Graph,
    device: Device,
    target: Target,
    threads: int,
    log: LogPath | None = None,
    cc: Compiler = None,
    guard: bool = False,
) -> Iterator[LoadedNetwork]:
    library = library_for(model_request(graph, target, threads, log, device.model), cc)
    with device.load(library, None, None, threads, guard) as kernel:
        yield LoadedNetwork(graph.inputs, graph.outputs, kernel)


@contextlib.contextmanager
def load_plan(
    plan: Plan, device: Device, threads: int, cc: Compiler = None, guard: bool = False
) -> Iterator[LoadedNetwork]:
    """For a plan with further outputs, which the cache does not hold."""
    with (
        temporary_library(link_plan(plan, find_toolchain(plan.target.arch, cc))) as library,
        device.load(library, None, None, threads, guard) as kernel,
    ):
        yield LoadedNetwork(plan.inputs, plan.outputs, kernel)
