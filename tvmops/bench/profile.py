"""The time of each node of a network as it really runs: fused, and with its data as cold as a run finds them."""

import dataclasses
import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tvmops.bench.roofline import Roofline
from tvmops.bench.tables import Cell, TextTable, brief, microseconds
from tvmops.graph.nodes import Graph
from tvmops.graph.tensors import Number, Port, Tensor
from tvmops.library.compiler import compile_plans, model_request
from tvmops.library.plan import Plan
from tvmops.ops import View
from tvmops.records.log import LogPath
from tvmops.runtime.loaded import LoadedNetwork, load_plan
from tvmops.testing.networks import random_inputs
from tvmops.tuning.site import Site

_LEAST_RUNS = 5
# A GPU repeats a short run, since its clock ticks about once a microsecond.
_PROFILED_SECONDS, _MOST_REPEATS = 0.005, 20


class NodeTime(NamedTuple):
    name: str  # in the model
    kind: str
    layer: str
    algorithm: str
    seconds: float
    roofline_share: float | None


def profile_model(model: Graph, site: Site, log: LogPath | None, seconds: float, roofline: bool) -> list[NodeTime]:
    """In the order in which they run. Each time is the lower quartile of whole runs."""
    (plan,) = compile_plans([model_request(model, site.target, site.threads, log, site.device.model)])
    inputs = random_inputs(model)
    if not site.target.api:
        clock = Port("", Tensor.new(View.dense((len(model.nodes) + 1,), "int64")), Number("int64"))
        plan = dataclasses.replace(plan, clock=clock)
    with load_plan(plan, site.device, site.threads, site.cc) as network:
        if site.target.api:
            network.run(inputs)
            taken = gpu_node_seconds(network, launch_counts(plan), seconds)
        else:
            taken = _lower_quartile(lambda: np.diff(network.run(inputs)[-1]) * 1e-9, seconds).tolist()
    algorithms = [node.config.algorithm for node in plan.nodes]
    return node_times(model, algorithms, taken, Roofline(site) if roofline else None)


def launch_counts(plan: Plan) -> list[int]:
    return [len(node.variants[0].launches) for node in plan.nodes]


def gpu_node_seconds(network: LoadedNetwork, launches: Sequence[int], seconds: float) -> list[float]:
    """By how much each node, of so many `launches`, lengthens a run. The network must have run."""
    repeats = min(math.ceil(_PROFILED_SECONDS / network.time(1)), _MOST_REPEATS)
    ends = _lower_quartile(lambda: network.profile(repeats), seconds)[np.cumsum(launches) - 1]
    return np.diff(np.maximum.accumulate(ends), prepend=0).tolist()


def _lower_quartile(measure: Callable[[], np.ndarray], seconds: float) -> np.ndarray:
    end, runs = time.monotonic() + seconds, list[np.ndarray]()
    while len(runs) < _LEAST_RUNS or time.monotonic() < end:
        runs.append(measure())
    return np.quantile(runs, 0.25, 0)


def node_times(
    graph: Graph, algorithms: Sequence[str], seconds: Sequence[float], limits: Roofline | None
) -> list[NodeTime]:
    times = []
    for node, algorithm, taken in zip(graph.nodes, algorithms, seconds, strict=True):
        share = limits.roof(node.op).seconds(node.op) / taken if limits and taken else None
        layer = " + ".join([brief(node.op), *(step.op.kind for step in node.epilogue)])
        times.append(NodeTime(node.name, node.op.kind, layer, algorithm, taken, share))
    return times


def profile_tables(times: list[NodeTime]) -> tuple[TextTable, TextTable]:
    """By node, and by kind with the costliest first."""
    total = sum(node.seconds for node in times)

    def cells(*texts: str, seconds: float) -> list[Cell]:
        return list(map(Cell, (*texts, microseconds(seconds), f"{seconds / (total or 1):.1%}")))

    nodes = [
        [
            *cells(node.name[-32:], node.layer, node.algorithm, seconds=node.seconds),
            Cell("–" if node.roofline_share is None else f"{node.roofline_share:.0%}"),
        ]
        for node in times
    ]
    by_kind = {kind: [node.seconds for node in times if node.kind == kind] for kind in {node.kind for node in times}}
    ranked = sorted(by_kind.items(), key=lambda item: -sum(item[1]))
    kinds = [cells(kind, str(len(own)), seconds=sum(own)) for kind, own in ranked]
    kinds.append(cells("all", str(len(times)), seconds=total))
    return (
        TextTable(["In the model", "Layer", "Algorithm", "µs", "Share", "Roofline"], nodes, 3),
        TextTable(["Kind", "Nodes", "µs", "Share"], kinds, 1),
    )
