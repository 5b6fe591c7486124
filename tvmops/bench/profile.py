"""The report of `bench --profile`: each node's time within whole runs, and its distance from the roofline."""

from collections.abc import Sequence
from typing import NamedTuple

from tvmops.bench.roofline import Roofline
from tvmops.bench.tables import Cell, TextTable, brief_node, microseconds
from tvmops.graph.nodes import Graph
from tvmops.library.compiler import compile_plans, model_request
from tvmops.records.log import LogPath
from tvmops.tuning.profiling import node_seconds
from tvmops.tuning.site import Site


class NodeTime(NamedTuple):
    name: str  # in the model
    kind: str
    layer: str
    algorithm: str
    seconds: float
    roofline_share: float | None


def profile_model(model: Graph, site: Site, log: LogPath | None, seconds: float, roofline: bool) -> list[NodeTime]:
    """In the order in which they run."""
    (plan,) = compile_plans([model_request(model, site.target, site.threads, log, site.device.model)])
    taken = node_seconds([plan], site, seconds)[0].tolist()
    algorithms = [node.config.algorithm for node in plan.nodes]
    return node_times(model, algorithms, taken, Roofline(site) if roofline else None)


def node_times(
    graph: Graph, algorithms: Sequence[str], seconds: Sequence[float], limits: Roofline | None
) -> list[NodeTime]:
    times = []
    for node, algorithm, taken in zip(graph.nodes, algorithms, seconds, strict=True):
        share = limits.roof(node.op).seconds(node.op) / taken if limits and taken else None
        times.append(NodeTime(node.name, node.op.kind, brief_node(node), algorithm, taken, share))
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
