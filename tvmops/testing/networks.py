"""Checks a network, or one of the operators that only networks have, against the NumPy reference."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from tvmops.errors import CheckError
from tvmops.ops import Operator
from tvmops.ops.graph import Graph, single_node
from tvmops.records.log import LogPath
from tvmops.reference.graphs import run_graph
from tvmops.runtime.devices import Device
from tvmops.runtime.network import load_network
from tvmops.targets import Target
from tvmops.testing.rig import Rig

# Shares of the largest output.
NETWORK_ERROR = {"float32": 1e-4, "float16": 2e-3}
LAYER_ERROR = {"float32": 2e-6, "float16": 1e-3}


def random_inputs(graph: Graph, seed: int = 0) -> list[np.ndarray]:
    """Normal floats, and integers over their whole range."""
    rng = np.random.default_rng(seed)
    return [
        (rng.standard_normal(port.shape) if port.number.is_float else rng.integers(256, size=port.shape)).astype(
            port.number.dtype
        )
        for port in graph.inputs
    ]


class Difference(NamedTuple):
    """Between two results for one tensor: in steps for integers, and for floats as a share of the largest value."""

    name: str
    largest: float
    allowed: float
    beyond: int  # how many elements differ by more than is allowed
    size: int

    @classmethod
    def between(cls, name: str, found: np.ndarray, expected: np.ndarray, allowed: float) -> "Difference":
        x, y = found.astype("float64").ravel(), expected.astype("float64").ravel()
        with np.errstate(invalid="ignore"):
            errors = np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0, np.nan_to_num(np.abs(x - y), nan=math.inf))
        if expected.dtype.kind == "f":
            errors /= np.abs(y).max(initial=0, where=np.isfinite(y)) or 1
        return cls(name, float(errors.max()), allowed, int((errors > allowed).sum()), y.size)

    def __str__(self) -> str:
        beyond = f"; {self.beyond:,} of {self.size:,} elements are beyond {self.allowed:g}" if self.beyond else ""
        return f"{self.name} differs by up to {self.largest:.3g}{beyond}"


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
