"""Compares a network's tensors with the reference's, node by node, so that no error can grow or hide on its way."""

import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tvmops.graph.nodes import Graph, Node
from tvmops.graph.reference import run_node
from tvmops.graph.tensors import Tensor
from tvmops.ops import Activated
from tvmops.ops.reduction.spec import Reduce
from tvmops.reference import activate
from tvmops.testing.tolerance import half_sum_error

# Shares of the largest output.
NETWORK_ERROR = {"float32": 1e-4, "float16": 2e-3}
# With float16 sums, and weights and inputs that were rounded to float16.
_HALF_ERROR = half_sum_error() + NETWORK_ERROR["float16"]
# Of the sum of the terms' magnitudes: a few roundings of float32. It counts where they cancel, as in a mean near 0.
_SUM_ERROR = 2.0**-21


def errors_of(graph: Graph) -> Mapping[str, float]:
    """What each node of a graph may be off by, by dtype."""
    return dict.fromkeys(NETWORK_ERROR, _HALF_ERROR) if graph.sums_in_halves else NETWORK_ERROR


def distance(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Flat. NaN is no distance from NaN, and infinitely far from all else."""
    x, y = found.astype("float64", "C").ravel(), expected.astype("float64", "C").ravel()
    with np.errstate(invalid="ignore"):
        apart = np.abs(x - y)
    odd = np.flatnonzero(np.isnan(apart))
    apart[odd] = np.where((x[odd] == y[odd]) | (np.isnan(x[odd]) & np.isnan(y[odd])), 0, math.inf)
    return apart


def largest_of(values: np.ndarray) -> float:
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
        if found.shape == expected.shape and np.array_equal(found, expected):
            return cls(name, 0.0, allowed, 0, expected.size)
        apart = distance(found, expected)
        errors = apart / ((largest_of(expected) or 1) if expected.dtype.kind == "f" else 1)
        beyond = np.count_nonzero((errors > allowed) & (apart > slack))
        return cls(name, float(errors.max()), allowed, int(beyond), expected.size)

    def __str__(self) -> str:
        beyond = f"; {self.beyond:,} of {self.size:,} elements are beyond {self.allowed:g}" if self.beyond else ""
        return f"{self.name} differs by up to {self.largest:.3g}{beyond}"


def largest_difference(found: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    """Over all of a network's outputs, as `Difference` counts."""
    return max(Difference.between("", *pair, 0).largest for pair in zip(found, expected, strict=True))


def node_differences(
    graph: Graph,
    tensors: Mapping[Tensor, np.ndarray],
    describe: Callable[[Node], str],
    allowed: Callable[[Node], float],
    slacks: Mapping[Tensor, float] | None = None,
    errors: Mapping[str, float] = NETWORK_ERROR,
) -> Iterator[Difference]:
    """Checks each of `tensors` that a node gives. The reference computes it from the earlier ones and the inputs.

    `slacks` are absolute errors that some of `tensors` are known to have. `errors` are those of inner steps.
    """
    values = {x: x.data for node in graph.nodes for x in node.reads if x.data is not None}
    values |= {port.tensor: tensors[port.tensor] for port in graph.inputs}
    hidden: dict[Tensor, Node] = {}  # the results that are not among the tensors, with their nodes

    def rounding(node: Node, y: Tensor) -> np.ndarray:
        """How far each result may be off, if each float on the way from the given tensors is off by its tolerance.

        This matters after a sum that cancels, or a function that magnifies a small part of its input's range.
        """
        inputs, exact, number = {x: values[x] for x in node.reads}, values[y], node.outputs.index(y)
        only_moves = node.op.as_view(node.inputs[0].view) is not None
        tolerance = 0 if only_moves else errors.get(y.dtype, 0)
        total = np.full(exact.size, tolerance * largest_of(exact) + (slacks or {}).get(y, 0))
        if tolerance and isinstance(node.op, Activated) and node.op.activation:
            sums = run_node(node._replace(op=node.op.replace(activation=None)), inputs)[number].astype("float64")
            shifted = (activate(node.op.activation, sums + way * tolerance * largest_of(sums)) for way in (-1, 1))
            total += np.maximum(*(distance(other, exact) for other in shifted))
        if tolerance and isinstance(node.op, Reduce) and node.op.function in ("sum", "mean"):
            total += _SUM_ERROR * run_node(node, {x: np.abs(array) for x, array in inputs.items()})[0].ravel()
        for x in inputs:
            if x in hidden and (error := rounding(hidden[x], x).reshape(x.shape)).any():
                moved = (np.asarray(inputs[x] + way * error).astype(x.dtype) for way in (-1, 1))
                shifted = (run_node(node, inputs | {x: other})[number] for other in moved)
                total += np.maximum(*(distance(other, exact) for other in shifted))
        return total

    spent = _spent_after(graph, tensors)
    for index, node in enumerate(graph.nodes):
        values |= zip(node.outputs, run_node(node, values), strict=True)
        hidden |= {y: node for y in node.outputs if y not in tensors}
        for y in filter(tensors.__contains__, node.outputs):
            difference = Difference.between(describe(node), tensors[y], values[y], allowed(node))
            if difference.beyond:
                with np.errstate(all="ignore"):
                    difference = Difference.between(
                        describe(node), tensors[y], values[y], allowed(node), rounding(node, y)
                    )
            values[y] = tensors[y]
            yield difference
        for tensor in spent[index]:
            del values[tensor]


def _spent_after(graph: Graph, given: Container[Tensor]) -> dict[int, list[Tensor]]:
    """The tensors that each node is the last to need. A result that is not given keeps its node's inputs needed."""
    last_use: dict[Tensor, int] = {}
    for index, node in reversed(list(enumerate(graph.nodes))):
        last_use |= {y: index for y in node.outputs if y not in last_use}
        end = max((last_use[y] for y in node.outputs if y not in given), default=index)
        last_use |= {x: max(last_use.get(x, 0), end) for x in node.reads}
    spent = defaultdict(list)
    for tensor, index in last_use.items():
        spent[index].append(tensor)
    return spent
