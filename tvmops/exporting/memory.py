"""Chooses the fastest configs with which a network fits in so much memory."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from tvmops import schedules
from tvmops.backends import backend_of
from tvmops.backends.manifest import CompiledNode
from tvmops.errors import InputError
from tvmops.graph.signature import Signature, signature_of
from tvmops.library.compiler import Request
from tvmops.library.interface import Group
from tvmops.library.plan import Plan
from tvmops.schedules import Config
from tvmops.targets import Target
from tvmops.toolchain.workers import compile_all

# How many limits on a node's workspace are tried.
_MOST_CAPS = 12


class _Option(NamedTuple):
    node: CompiledNode  # with its sizes, and no code
    delay: float  # estimated cycles more than the node's first choice

    def workspace(self, threads: int) -> int:
        (variant,) = self.node.variants
        return int(variant.shared_bytes) + threads * int(variant.scratch_bytes)


def memory_of(plans: Sequence[Plan], threads: int) -> int:
    """What the header asks for: NAME_PACKED_BYTES and NAME_WORKSPACE_BYTES(threads)."""
    sizes = Group("", plans).memory
    return sizes["packed"] + sizes["shared"] + threads * sizes["scratch"]


def within_memory(request: Request, threads: int, limit: int) -> Request:
    """Packed weights add up, but the workspace is about that of the node which needs most. So for each of some caps
    on a node's workspace, the switches that save the most packed bytes for their delay are made until all fits."""
    graph, target = request.graph, request.target

    def size(chosen: Sequence[_Option]) -> int:
        return memory_of([Plan(graph, target, tuple(option.node for option in chosen))], threads)

    if size([first for (first,) in _options(request, threads, with_others=False)]) <= limit:
        return request
    options = _options(request, threads, with_others=True)
    floor = max(min(option.workspace(threads) for option in own) for own in options)
    caps = sorted({max(option.workspace(threads), floor) for own in options for option in own})
    outcomes = []
    for cap in {*caps[:: -(-len(caps) // _MOST_CAPS)], caps[-1]}:
        allowed = [[option for option in own if option.workspace(threads) <= cap] for own in options]
        chosen = [min(own, key=lambda option: option.delay) for own in allowed]
        while (excess := size(chosen) - limit) > 0 and _shed(chosen, allowed, excess):
            pass
        outcomes.append((max(excess, 0), sum(option.delay for option in chosen), [o.node.config for o in chosen]))
    excess, _, configs = min(outcomes, key=lambda outcome: outcome[:2])
    if excess:
        least = f"{limit + excess:,} bytes for {target} with threads={threads}"
        raise InputError(f"max_memory is {limit:,} bytes, but the model needs at least {least}")
    return request._replace(configs=configs)


def _shed(chosen: list[_Option], allowed: Sequence[Sequence[_Option]], excess: int) -> bool:
    """Switches configs until `excess` packed bytes are saved. Returns whether it could save any."""
    saved = 0
    while saved < excess:
        switches = [
            ((option.delay - now.delay) / min(saving, excess - saved), index, option)
            for index, (now, own) in enumerate(zip(chosen, allowed, strict=True))
            for option in own
            if (saving := now.node.packed_bytes - option.node.packed_bytes) > 0
        ]
        if not switches:
            break
        _, index, option = min(switches, key=lambda switch: switch[0])
        saved, chosen[index] = saved + chosen[index].node.packed_bytes - option.node.packed_bytes, option
    return saved > 0


def _options(request: Request, threads: int, with_others: bool) -> list[list[_Option]]:
    """For each node, its config first."""
    signatures = [signature_of(node, request.target.tensor_alignment)[0] for node in request.graph.nodes]
    distinct = list(dict.fromkeys(zip(signatures, request.configs, strict=True)))
    found = compile_all(_options_of_node, [(*pair, request.target, threads, with_others) for pair in distinct])
    options = dict(zip(distinct, found, strict=True))
    return [options[pair] for pair in zip(signatures, request.configs, strict=True)]


def _options_of_node(
    signature: Signature, first: Config, target: Target, threads: int, with_others: bool
) -> list[_Option]:
    op, sized = signature.op, functools.partial(backend_of(target).sizes, signature, target)
    others = schedules.leaner_configs(op, first, target, threads) if with_others and op.is_tuned_in_models else {}
    fastest = min(others.values(), default=0)
    return [
        _Option(sized(first), 0),
        *(_Option(sized(c), cycles - fastest + 1) for c, cycles in others.items() if c != first),
    ]
