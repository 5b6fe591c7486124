"""A whole model in PyTorch on a CUDA device, as one CUDA graph, at the best of its settings."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from tvmops.bench.rivals.base import Declined
from tvmops.bench.rivals.cudnn import graph_timer, use_tf32
from tvmops.bench.rivals.runtimes import Results, mapped_bytes
from tvmops.bench.rivals.torch_network import Settings, TorchNetwork
from tvmops.graph.nodes import Graph
from tvmops.testing.differences import largest_difference
from tvmops.tuning.timing import Timer, time_in_turns, warm_time

# Of the largest output. Ten times our own bound, since cuDNN may take Winograd's algorithm or an FFT.
_FLOAT32_ERROR = 1e-3
_CHOOSING_TURNS, _TURN_SECONDS = 5, 0.01


def pytorch_entries(
    graph: Graph, inputs: Sequence[np.ndarray], expected: Sequence[np.ndarray], in_halves: bool
) -> list[tuple[str, Results, Timer]]:
    """In float16, or else in float32 with and without TF32. Each has the faster of the two layouts.

    Its float32 outputs must be the `expected` ones. Lesser precisions only report theirs, as ours do.
    """
    if not torch.cuda.is_available():
        raise Declined("this PyTorch has no CUDA")
    tensors = [torch.from_numpy(np.array(x)).cuda() for x in inputs]

    def run(dtype: str, tf32: bool, channels_last: bool) -> tuple[Results, Timer]:
        use_tf32(tf32)
        before = torch.cuda.memory_allocated()
        call = partial(TorchNetwork(graph, Settings("cuda", dtype, channels_last)), *tensors)
        call()  # picks each layer's way, and autotunes it
        torch.cuda.reset_peak_memory_stats()
        outputs = [y.cpu().numpy() for y in call()]
        memory = torch.cuda.max_memory_allocated() - before
        if (dtype, tf32) == ("float32", False) and (error := largest_difference(outputs, expected)) > _FLOAT32_ERROR:
            raise Declined(f"its outputs differ from the reference's by {error:.2g}")
        return Results(outputs, {}, memory, mapped_bytes("(?:torch|nvidia)")), partial(warm_time, graph_timer(call, 1))

    def best(name: str, dtype: str, tf32: bool) -> tuple[str, Results, Timer]:
        layouts = {"NCHW": run(dtype, tf32, False), "channels last": run(dtype, tf32, True)}
        seconds = time_in_turns([timer for _, timer in layouts.values()], _CHOOSING_TURNS, _TURN_SECONDS)
        layout = list(layouts)[seconds.index(min(seconds))]
        return f"PyTorch {name}, {layout}", *layouts[layout]

    with torch.no_grad():
        if not in_halves:
            return [best("float32", "float32", False), best("TF32", "float32", True)]
        run("float32", False, True)
        return [best("float16", "float16", True)]
