"""A network that a bundle checks on the other machine, node by node."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tvmops.bench.agreement import Expected
from tvmops.errors import CheckError
from tvmops.graph.nodes import Graph
from tvmops.library.loadable import temporary_library
from tvmops.runtime.loaded import LoadedNetwork
from tvmops.testing.differences import Difference
from tvmops.testing.networks import TappedNetwork, Taps, random_inputs, tap_ports
from tvmops.tuning.site import Site


class Sample(NamedTuple):
    inputs: int | Sequence[np.ndarray]  # or the seed of random ones
    expected: Sequence[Expected] = ()  # by the model's own runtime

    def arrays(self, graph: Graph) -> Sequence[np.ndarray]:
        return random_inputs(graph, self.inputs) if isinstance(self.inputs, int) else self.inputs


class BundledNetwork(NamedTuple):
    """`unfused` comes first, so that its float32 weights are stored and any float16 ones follow from them."""

    unfused: Graph
    graph: Graph
    libraries: dict[Taps, list[np.ndarray]]  # each in pieces. One has no taps
    samples: Sequence[Sample]
    algorithms: list[str]  # of each node
    launches: list[int]

    @contextlib.contextmanager
    def loaded(self, site: Site, taps: Taps = (), guard: bool = False) -> Iterator[LoadedNetwork]:
        with (
            temporary_library(b"".join(piece.tobytes() for piece in self.libraries[taps])) as library,
            site.device.load(library, None, None, site.threads, guard) as kernel,
        ):
            yield LoadedNetwork(self.graph.inputs, [*self.graph.outputs, *tap_ports(taps)], kernel)

    def check(self, site: Site) -> None:
        """Taps keep a GPU's kernels from overlapping, so the network without them must give the same outputs."""
        with (
            TappedNetwork(self.graph, lambda taps: self.loaded(site, taps, guard=True)) as tapped,
            self.loaded(site, guard=True) as plain,
        ):
            for sample in self.samples:
                outputs, differences = tapped.check(self.unfused, inputs := sample.arrays(self.graph))
                for port, found, output in zip(self.graph.outputs, plain.run(inputs), outputs, strict=True):
                    differences.append(Difference.between(f"output {port.name!r} without taps", found, output, 0))
                differences += map(Expected.difference, sample.expected, outputs)
                if failures := [difference for difference in differences if difference.beyond]:
                    raise CheckError(f"{failures[0]}; {len(failures)} of {len(differences)} checks failed")
