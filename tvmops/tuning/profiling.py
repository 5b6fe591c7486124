"""The time of each node of a network as it really runs: fused, and with its data as cold as a run finds them."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Sequence

import numpy as np

from tvmops.graph.tensors import Number, Port, Tensor
from tvmops.library.plan import Plan
from tvmops.ops import View
from tvmops.runtime.loaded import LoadedNetwork, load_plan
from tvmops.testing.networks import random_inputs
from tvmops.tuning.site import Site

_LEAST_RUNS = 5
# A GPU repeats a short run, since its clock ticks about once a microsecond.
_PROFILED_SECONDS, _MOST_REPEATS = 0.005, 20


def node_seconds(plans: Sequence[Plan], site: Site, seconds: float) -> np.ndarray:
    """A row for each of some plans of one graph, which take turns. Each time is the lower quartile of whole runs."""
    inputs = random_inputs(plans[0].graph)
    clock = Port("", Tensor.new(View.dense((len(plans[0].nodes) + 1,), "int64")), Number("int64"))
    with contextlib.ExitStack() as stack:
        clocked = (plan if site.target.api else dataclasses.replace(plan, clock=clock) for plan in plans)
        networks = [stack.enter_context(load_plan(plan, site.device, site.threads, site.cc)) for plan in clocked]
        if not site.target.api:
            return _lower_quartile(lambda: np.diff([network.run(inputs)[-1] for network in networks]) * 1e-9, seconds)
        rows = []
        for network, plan in zip(networks, plans, strict=True):
            network.run(inputs)
            rows.append(gpu_node_seconds(network, launch_counts(plan), seconds / len(plans)))
        return np.array(rows)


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
