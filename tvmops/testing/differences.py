"""Compares a network's tensors with the reference's, node by node, so that no error can grow or hide on its way."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tvmops.ops import Activated
from tvmops.ops.graph import Buffer, Graph, Node
from tvmops.reference import activate
from tvmops.reference.graphs import run_node

# Shares of the largest output.
NETWORK_ERROR = {"float32": 1e-4, "float16": 2e-3}


def _distance(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Flat. NaN is no distance from NaN, and infinitely far from all else."""
    x, y = found.astype("float64").ravel(), expected.astype("float64").ravel()
    with np.errstate(invalid="ignore"):
        distance = np.abs(x - y)
    odd = np.flatnonzero(np.isnan(distance))
    distance[odd] = np.where((x[odd] == y[odd]) | (np.isnan(x[odd]) & np.isnan(y[odd])), 0, math.inf)
    return distance


def _largest(values: np.ndarray) -> float:
    return float(np.abs(values).max(initial=0, where=np.isfinite(values)))


class Difference(NamedTuple):
    """Between two results for one tensor: in steps for integers, and for floats as a share of the largest value."""

    name: str
    largest: float
    allowed: float
    beyond: int  # how many elements differ by more than is allowed
    size: int

    @classmethod
    def between(
        cls, name: str, found: np.ndarray, expected: np.ndarray, allowed: float, slack: np.ndarray | float = 0.0
    ) -> "Difference":
        """`slack` is what each element may differ by in any case, in its own units."""
        distance = _distance(found, expected)
        errors = distance / ((_largest(expected) or 1) if expected.dtype.kind == "f" else 1)
        beyond = np.count_nonzero((errors > allowed) & (distance > slack))
        return cls(name, float(errors.max()), allowed, int(beyond), expected.size)

    def __str__(self) -> str:
        beyond = f"; {self.beyond:,} of {self.size:,} elements are beyond {self.allowed:g}" if self.beyond else ""
        return f"{self.name} differs by up to {self.largest:.3g}{beyond}"


def node_differences(
    graph: Graph,
    tensors: Mapping[Buffer, np.ndarray],
    describe: Callable[[Node], str],
    allowed: Callable[[Node], float],
) -> Iterator[Difference]:
    """Checks each of `tensors` that a node gives. The reference computes it from the earlier ones and the inputs."""
    values = {x: x.data for node in graph.nodes for x in node.inputs if x.data is not None}
    values |= {port.buffer: tensors[port.buffer] for port in graph.inputs}
    hidden: dict[Buffer, Node] = {}  # the nodes whose results are not among the tensors

    def rounding(node: Node) -> np.ndarray:
        """How far each result may be off, if each float on the way from the given tensors is off by its tolerance.

        This matters after a sum that cancels, or a function that magnifies a small part of its input's range.
        """
        inputs, exact = [values[x] for x in node.inputs], values[node.output]
        tolerance = NETWORK_ERROR.get(node.output.dtype, 0)
        total = np.full(exact.size, tolerance * _largest(exact))
        if tolerance and isinstance(node.op, Activated) and node.op.activation:
            sums = run_node(node._replace(op=node.op.replace(activation=None)), inputs).astype("float64")
            shifted = (activate(node.op.activation, sums + way * tolerance * _largest(sums)) for way in (-1, 1))
            total += np.maximum(*(_distance(y, exact) for y in shifted))
        for place, x in enumerate(node.inputs):
            if x in hidden and (error := rounding(hidden[x])).any():
                moved = ((inputs[place].ravel() + way * error).astype(x.dtype) for way in (-1, 1))
                shifted = (run_node(node, [*inputs[:place], y, *inputs[place + 1 :]]) for y in moved)
                total += np.maximum(*(_distance(y, exact) for y in shifted))
        return total

    for node in graph.nodes:
        values[node.output] = expected = run_node(node, [values[x] for x in node.inputs])
        if node.output not in tensors:
            hidden[node.output] = node
            continue
        found = tensors[node.output]
        difference = Difference.between(describe(node), found, expected, allowed(node))
        if difference.beyond:
            with np.errstate(all="ignore"):
                difference = Difference.between(describe(node), found, expected, allowed(node), rounding(node))
        values[node.output] = found
        yield difference
