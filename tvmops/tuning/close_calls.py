"""Settles a model's close calls inside the network, where weights are cold and tensors come from other layers."""

import time
from collections.abc import Iterator, Mapping

from tvmops import schedules
from tvmops.graph.nodes import Graph
from tvmops.library.compiler import Request, compile_plans
from tvmops.ops import Operator
from tvmops.records import Record
from tvmops.records.lookup import Choice
from tvmops.records.networks import node_choices
from tvmops.schedules import Config
from tvmops.targets import usable_cores
from tvmops.tuning.profiling import node_seconds
from tvmops.tuning.search import Search
from tvmops.tuning.site import Site

# Alone, a runner-up may be so much slower than the winner. In the network it must be so much faster.
_CLOSE, _LEAD = 1.06, 1.03
# Seconds of one core to compile a node, and seconds of timing.
_NODE_SECONDS, _TIMING_SECONDS = 0.35, 4
# The most of a budget that they may take. With less time, further trials are worth more.
_BUDGET_SHARE = 0.4


def runner_up(search: Search) -> Config | None:
    """Of the close ones, that which differs most from the winner, since a near twin would also tie in the network."""
    winner, own = search.winner, set(search.winner.knobs)
    close = (c for c, share in search.relative.items() if c != winner and share < _CLOSE * search.winner_relative)
    return max(close, key=lambda c: (c.algorithm != winner.algorithm, len(own.difference(c.knobs))), default=None)


def seconds_reserved(graph: Graph, budget: float) -> float:
    """For `settle`, which compiles the network and the runners-up of half its layers. 0 if the budget is too short."""
    nodes = len({node.op for node in graph.nodes}) + len(graph.layers) / 2
    needed = nodes * _NODE_SECONDS / usable_cores() + _TIMING_SECONDS
    return needed if needed < _BUDGET_SHARE * budget and not graph.unsupported else 0


def settle(graph: Graph, searches: Mapping[Operator, Search], site: Site, deadline: float) -> Iterator[Record]:
    """A new winner for each layer whose runner-up is the faster in the network."""
    costliest = sorted(searches.values(), key=lambda search: -search.repeats * search.seconds)
    rivals = {s.op: config for s in costliest[: (len(costliest) + 1) // 2] if s.has_final and (config := runner_up(s))}
    if not rivals:
        return
    winners = {form: search.winner for form, search in searches.items()}
    forms = [node.op.tuning_form() for node in graph.nodes]

    def request(configs: Mapping[Operator, Config]) -> Request:
        layers = (node.op for node in graph.nodes if node.op.is_tuned_in_models)
        tuned = {op: Choice(configs[op.tuning_form()], "") for op in layers}
        choices = node_choices(graph, site.target, site.threads, tuned)
        return Request(graph, site.target, [choice.config for choice in choices])

    requests = [request(winners), request(winners | rivals)]
    plans = compile_plans(requests)
    before, after = node_seconds(plans, site, min(deadline - time.monotonic(), _TIMING_SECONDS))
    for form, config in rivals.items():
        # The network may have overruled the runner-up, for its weights' size or its rounding.
        nodes = [i for i, own in enumerate(forms) if own == form and requests[1].configs[i] == config]
        if nodes and _LEAD * after[nodes].sum() < before[nodes].sum():
            search, version = searches[form], schedules.version(config.algorithm)
            assert version is not None
            times = search.relative[config] * search.default_seconds, search.default_seconds
            yield Record("winner", form, site.target.name, site.threads, site.device.model, config, version, *times)
