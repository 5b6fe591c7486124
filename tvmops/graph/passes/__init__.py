"""From a graph as it was read to the one that runs. Integer results stay exactly as they were."""

from tvmops.graph.nodes import Graph
from tvmops.graph.passes.collisions import with_pixels_padded
from tvmops.graph.passes.concatenation import concatenated_in_place
from tvmops.graph.passes.folding import with_gates_joined, with_padding_absorbed, with_tables_joined
from tvmops.graph.passes.fusion import fused
from tvmops.graph.passes.layout import laid_out
from tvmops.graph.passes.normalization import with_normalizations_joined
from tvmops.graph.passes.resampling import with_convolutions_on_fewer_pixels
from tvmops.graph.passes.shuffles import with_shuffles_absorbed


def optimized(graph: Graph) -> Graph:
    """In `graph`, each tensor is contiguous in a buffer of its own, and transposing or reshaping one is a node."""
    folds = (
        with_padding_absorbed,
        with_gates_joined,
        with_normalizations_joined,
        with_tables_joined,
    )
    for rewrite in (
        *folds,
        with_shuffles_absorbed,
        with_convolutions_on_fewer_pixels,
        laid_out,
        fused,
        concatenated_in_place,
        with_pixels_padded,
    ):
        graph = rewrite(graph).pruned()
    return graph
