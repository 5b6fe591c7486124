"""From a graph as it was read to the one that runs. Integer results stay exactly as they were."""

import dataclasses

from tvmops.graph.nodes import Graph
from tvmops.graph.passes.concatenation import concatenated_in_place
from tvmops.graph.passes.folding import with_gates_joined, with_padding_absorbed, with_tables_joined
from tvmops.graph.passes.fusion import fused
from tvmops.graph.passes.layout import laid_out
from tvmops.graph.passes.normalization import with_normalizations_joined


def optimized(graph: Graph) -> Graph:
    """In `graph`, each tensor is contiguous in a buffer of its own, and transposing or reshaping one is a node."""
    folds = (with_padding_absorbed, with_gates_joined, with_normalizations_joined, with_tables_joined)
    for rewrite in (*folds, laid_out, fused, concatenated_in_place):
        graph = pruned(rewrite(graph))
    return graph


def pruned(graph: Graph) -> Graph:
    """Without the nodes that no output depends on."""
    needed, nodes = {port.buffer for port in graph.outputs}, []
    for node in reversed(graph.nodes):
        if any(y.buffer in needed for y in node.outputs):
            needed.update(x.buffer for x in node.reads)
            nodes.append(node)
    written = {y.buffer for node in nodes for y in node.outputs}
    places = {tensor: place for tensor, place in graph.places.items() if place.buffer in written}
    return dataclasses.replace(graph, nodes=nodes[::-1], places=places)
