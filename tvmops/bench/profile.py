"""The time of each node of a network as it really runs: fused, and with its data as cold as a run finds them."""

import dataclasses
import time
from typing import NamedTuple

import numpy as np

from tvmops.bench.roofline import Roofline
from tvmops.bench.tables import Cell, TextTable, brief, microseconds
from tvmops.graph.nodes import Graph
from tvmops.graph.tensors import Number, Port, Tensor
from tvmops.library.compiler import compile_plans, model_request
from tvmops.ops import View
from tvmops.records.log import LogPath
from tvmops.runtime.loaded import load_plan
from tvmops.testing.networks import random_inputs
from tvmops.tuning.site import Site

_LEAST_RUNS = 5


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
    clock = Port("", Tensor.new(View.dense((len(model.nodes) + 1,), "int64")), Number("int64"))
    inputs, runs = random_inputs(model), list[np.ndarray]()
    with load_plan(dataclasses.replace(plan, clock=clock), site.device, site.threads, site.cc) as network:
        end = time.monotonic() + seconds
        while len(runs) < _LEAST_RUNS or time.monotonic() < end:
            runs.append(np.diff(network.run(inputs)[-1]) * 1e-9)
    limits, times = Roofline(site), []
    for node, compiled, taken in zip(model.nodes, plan.nodes, np.quantile(runs, 0.25, 0).tolist(), strict=True):
        share = limits.roof(node.op).seconds(node.op) / taken if roofline and taken else None
        layer = " + ".join([brief(node.op), *(step.op.kind for step in node.epilogue)])
        times.append(NodeTime(node.name, node.op.kind, layer, compiled.config.algorithm, taken, share))
    return times


def profile_tables(times: list[NodeTime]) -> tuple[TextTable, TextTable]:
    """By node, and by kind with the costliest first."""
    total = sum(node.seconds for node in times)

    def cells(*texts: str, seconds: float) -> list[Cell]:
        return list(map(Cell, (*texts, microseconds(seconds), f"{seconds / total:.1%}")))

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
