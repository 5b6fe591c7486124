"""Compiles graphs to plans. This is the one way from an operator or a model to code."""

import contextlib
import pickle
from collections.abc import Sequence
from typing import NamedTuple

from tvmops.backends import backend_of
from tvmops.backends.manifest import CompiledNode, Launch
from tvmops.errors import InputError
from tvmops.graph.nodes import Graph, SingleOperator
from tvmops.graph.signature import Signature, signature_of
from tvmops.library.identity import generator_identity, structure_digest
from tvmops.library.plan import Plan
from tvmops.ops import Operator
from tvmops.records.log import LogPath
from tvmops.records.lookup import Choice
from tvmops.records.networks import node_choices, packing_alike, tuned_choices
from tvmops.schedules.config import Config
from tvmops.targets import Target
from tvmops.toolchain.cache import Entry
from tvmops.toolchain.symbols import with_prefixed_symbols
from tvmops.toolchain.workers import compile_all


class Request(NamedTuple):
    """A graph to compile, with a config for each node."""

    graph: Graph
    target: Target
    configs: Sequence[Config]
    resizable: bool = False


class _Job(NamedTuple):
    signature: Signature
    target: Target
    config: Config
    resizable: bool


def refuse_options(**options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise InputError(f"{name} applies to single operators, not to a whole model; leave it out")


def choose_configs(
    graph: Graph, target: Target, threads: int, log: LogPath | None, device_model: str | None
) -> list[Choice]:
    """One for each node. The estimates take seconds for a whole network, so their outcome is cached."""
    tuned = tuned_choices(graph, target, threads, log, device_model)
    identity = generator_identity(node.op for node in graph.nodes)
    entry = Entry("configs", (structure_digest(graph), target, threads, list(tuned.values()), identity))
    if content := entry.read():
        return pickle.loads(content)
    entry.write(pickle.dumps(choices := node_choices(graph, target, threads, tuned)))
    return choices


def model_request(graph: Graph, target: Target, threads: int, log: LogPath | None, device_model: str | None) -> Request:
    graph.check_supported()
    return Request(
        graph, target, [choice.config for choice in choose_configs(graph, target, threads, log, device_model)]
    )


def shape_requests(
    graphs: Sequence[Graph], target: Target, threads: int, log: LogPath | None, device_model: str | None
) -> list[Request]:
    """For one model in several shapes, whose layers should pack their weights alike."""
    requests = [model_request(graph, target, threads, log, device_model) for graph in graphs]
    configs = packing_alike([(request.graph, request.configs) for request in requests], target, threads)
    return [request._replace(configs=own) for request, own in zip(requests, configs, strict=True)]


def compile_plans(requests: Sequence[Request], prefix: str = "tvmops_code") -> list[Plan]:
    """Nodes that differ only in their weights and their tensors' places share their code.

    That of a network's nodes is cached. Single operators are not, since the tuner compiles thousands once each.
    """
    jobs = [
        [
            _Job(signature_of(node, target.tensor_alignment)[0], target, config, resizable)
            for node, config in zip(graph.nodes, configs, strict=True)
        ]
        for graph, target, configs, resizable in requests
    ]
    distinct = list(dict.fromkeys(job for own in jobs for job in own))
    if all(isinstance(request.graph, SingleOperator) for request in requests):
        results = list(
            compile_all(_compile_node, [(*job, f"{prefix}{number}_") for number, job in enumerate(distinct)])
        )
    else:
        results = [with_prefix(node, prefix) for node in _through_cache(distinct)]
    compiled = dict(zip(distinct, results, strict=True))
    return [
        Plan(request.graph, request.target, tuple(map(compiled.__getitem__, own)))
        for request, own in zip(requests, jobs, strict=True)
    ]


def _through_cache(jobs: Sequence[_Job]) -> list[CompiledNode]:
    identity = generator_identity(
        op for job in jobs for op in (job.signature.op, *(op for op, _ in job.signature.epilogue))
    )
    entries = {job: Entry("node", (job, identity)) for job in jobs}
    nodes = {job: pickle.loads(content) for job, entry in entries.items() if (content := entry.read())}
    missing = [job for job in jobs if job not in nodes]
    results = compile_all(_compile_node, [(*job, f"_{entries[job].digest[:16]}") for job in missing])
    # Each is kept as it comes, so that an interrupted build goes on where it was.
    with contextlib.closing(results):
        for job, node in zip(missing, results, strict=True):
            entries[job].write(pickle.dumps(node))
            nodes[job] = node
    return [nodes[job] for job in jobs]


def with_prefix(node: CompiledNode, prefix: str) -> CompiledNode:
    """Two exports that hold the same node can then be linked into one program."""

    def renamed(launches: Sequence[Launch]) -> tuple[Launch, ...]:
        return tuple(launch if launch.code else launch._replace(symbol=prefix + launch.symbol) for launch in launches)

    variants = tuple(variant._replace(launches=renamed(variant.launches)) for variant in node.variants)
    code = node.object_code and with_prefixed_symbols(node.object_code, prefix)
    return node._replace(object_code=code, packing=renamed(node.packing), variants=variants)


def plan_for(op: Operator, target: Target, config: Config) -> Plan:
    return compile_plans([Request(SingleOperator(op), target, [config])])[0]


def _compile_node(signature: Signature, target: Target, config: Config, resizable: bool, prefix: str) -> CompiledNode:
    return backend_of(target).compile(signature, target, config, prefix, resizable)
