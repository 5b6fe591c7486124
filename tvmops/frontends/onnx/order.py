"""Puts an ONNX graph's nodes in an order in which they can run. Some converters leave them in another."""

import heapq
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from tvmops.errors import InputError
from tvmops.frontends.onnx.constants import subgraphs


def names_read(node: Any) -> list[str]:
    """Its inputs, and whatever its subgraphs read."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        names += [name for inner in graph.node for name in names_read(inner)] + [port.name for port in graph.output]
    return names


def in_order(nodes: Sequence[Any]) -> list[Any]:
    """The file's own order, as far as it is valid. Constants come first, so that a node can look ahead to a scale."""
    producers = {name: index for index, node in enumerate(nodes) for name in node.output}
    sorter = TopologicalSorter(
        {index: [producers[name] for name in names_read(node) if name in producers] for index, node in enumerate(nodes)}
    )
    try:
        sorter.prepare()
    except CycleError as error:
        node = nodes[error.args[1][0]]
        raise InputError(f"its node {node.name!r} ({node.op_type}) depends on its own output") from None
    ready: list[tuple[bool, int]] = []
    order = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, (nodes[index].op_type != "Constant", index))
        _, index = heapq.heappop(ready)
        order.append(nodes[index])
        sorter.done(index)
    return order
