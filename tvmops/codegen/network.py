"""Compiles a network's nodes, and links them behind the same C interface as a single kernel."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from tvmops import records, schedules
from tvmops.codegen.library import ENTRY, cached_library, link_source
from tvmops.codegen.manifest import CompiledKernel
from tvmops.codegen.network_table import CompiledNetwork, add_network, embed_parameters
from tvmops.codegen.symbols import with_prefixed_symbols
from tvmops.codegen.table import Source
from tvmops.codegen.toolchain import Compiler, Toolchain, find_toolchain
from tvmops.codegen.workers import compile_all
from tvmops.errors import InputError
from tvmops.ops import Convolution, GlobalAvgPool, Operator
from tvmops.ops.elementwise import Elementwise
from tvmops.ops.fields import refuse
from tvmops.ops.graph import Graph
from tvmops.records.log import LogPath
from tvmops.records.lookup import Choice
from tvmops.schedules import Config
from tvmops.targets import GpuTarget, Target

# The one schedule of an operator that has no configs.
FIXED = Config("fixed")


class _Job(NamedTuple):
    op: Operator
    follow_up: tuple[Elementwise, ...]
    target: Target
    config: Config


def refuse_options(**options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise InputError(f"{name} applies to single operators, not to a whole model; leave it out")


def choose_configs(
    graph: Graph, target: Target, threads: int, log: LogPath | None, device_model: str | None
) -> list[Choice]:
    """One for each node."""
    if isinstance(target, GpuTarget):
        raise refuse("target", target.name, "a CPU for a whole model. On a GPU, tune and export its --layers")
    tunable = dict.fromkeys(node.op for node in graph.nodes if isinstance(node.op, Convolution | GlobalAvgPool))
    choices: dict[Operator, Choice] = {op: records.choose(op, target, threads, log, device_model) for op in tunable}
    layers = [(node.op, choices[node.op].config) for node in graph.nodes if node.op in choices]
    for (op, alone), config in zip(layers, schedules.in_network(layers, target, threads), strict=True):
        if config != alone:
            choices[op] = Choice(config, "estimate for weights that outgrow the caches")
    depth = _winograd_depth(graph, choices)
    for op, (config, _) in choices.items():
        if (accurate := schedules.within_depth(op, config, depth, target, threads)) != config:
            choices[op] = Choice(accurate, f"estimate for {depth} Winograd layers in a row")
    return [choices.get(node.op, Choice(FIXED, "")) for node in graph.nodes]


def _winograd_depth(graph: Graph, choices: Mapping[Operator, Choice]) -> int:
    """The most float Winograd layers that a tensor has passed, by its shortest way: a skip damps errors."""
    depths = {port.buffer: 0 for port in graph.inputs}
    for node in graph.nodes:
        rounds = node.op.is_float and node.op in choices and choices[node.op].config.algorithm == "winograd"
        sources = enumerate(node.inputs)
        depths[node.output] = min(
            (depths[x] + (rounds and not place) for place, x in sources if x in depths), default=0
        )
    return max(depths.values(), default=0)


def _compile_node(job: _Job, prefix: str) -> CompiledKernel:
    from tvmops.codegen import lowering
    from tvmops.schedules.cpu import layers
    from tvmops.schedules.program import Program

    follow_up = layers.following(job.follow_up) if job.follow_up else None
    if job.config == FIXED:
        program = Program(job.op, job.target, follow_up=follow_up)
        layers.build(job.op, program)
        kernel = lowering.compile_programs([program], FIXED, prefix)
    else:
        kernel = lowering.compile_kernel(job.op, job.target, job.config, prefix, follow_up=follow_up)
    return replace(kernel, object_code=with_prefixed_symbols(kernel.object_code, prefix))


def _jobs(graph: Graph, target: Target, choices: Sequence[Choice]) -> list[_Job]:
    graph.check_supported()
    return [
        _Job(node.op, node.follow_up, target, choice.config) for node, choice in zip(graph.nodes, choices, strict=True)
    ]


def compile_network(
    graph: Graph, target: Target, choices: Sequence[Choice], prefix: str = "tvmops_code"
) -> CompiledNetwork:
    """Nodes that differ only in their weights share their code."""
    jobs = _jobs(graph, target, choices)
    prefixes = {job: f"{prefix}{index}_" for index, job in enumerate(dict.fromkeys(jobs))}
    kernels = dict(zip(prefixes, compile_all(_compile_node, list(prefixes.items())), strict=True))
    return CompiledNetwork(graph, tuple(kernels[job] for job in jobs))


def link_network(network: CompiledNetwork, toolchain: Toolchain) -> bytes:
    """A library for `Device.load`. It takes the inputs side by side, and so gives the outputs and the taps."""
    source = Source(['#include "kernel.h"'])
    add_network(source, network, ENTRY, embed_parameters(source, network.graph, ENTRY), public=True)
    return link_source(source, toolchain)


def build_network(graph: Graph, target: Target, choices: Sequence[Choice], cc: Compiler = None) -> Path:
    """The library of `link_network`, from the disk cache."""
    jobs, toolchain = _jobs(graph, target, choices), find_toolchain(target.arch, cc)

    kernels = [(job.op, job.follow_up, job.config) for job in jobs]
    return cached_library(
        (kernels, _digest(graph)),
        target,
        toolchain,
        lambda: link_network(compile_network(graph, target, choices), toolchain),
    )


def _digest(graph: Graph) -> str:
    """Of the wiring and the weights."""
    digest, numbers = (
        hashlib.sha256(),
        {port.buffer: index for index, port in enumerate((*graph.inputs, *graph.outputs))},
    )
    digest.update(repr((graph, [port.buffer for port in (*graph.inputs, *graph.outputs)])).encode())
    for node in graph.nodes:
        digest.update(repr([numbers.setdefault(x, len(numbers)) for x in (*node.inputs, node.output)]).encode())
        for array in (node.weights, node.bias, *(x.data for x in node.inputs)):
            digest.update(b"none" if array is None else hashlib.sha256(array.tobytes()).digest())
    return digest.hexdigest()


@dataclass(frozen=True)
class NetworkGroup:
    """A network's group of functions in an export."""

    name: str
    networks: tuple[CompiledNetwork, ...]  # one for each target, the most demanding first

    @property
    def targets(self) -> list[Target]:
        return [network.kernels[0].target for network in self.networks]

    def define(self, source: Source, symbol: str) -> str:
        """Like `Group.define`."""
        parameters, fallback = embed_parameters(source, self.networks[0].graph, symbol), None
        for index, network in reversed(list(enumerate(self.networks))):
            name = f"{symbol}_{index}" if index else symbol
            add_network(source, network, name, parameters, fallback)
            fallback = name
        return "NULL, NULL"


def network_group(
    name: str, graph: Graph, targets: Sequence[Target], threads: int, log: LogPath | None, device_model: str | None
) -> NetworkGroup:
    def compiled(index: int, cpu: Target) -> CompiledNetwork:
        choices = choose_configs(graph, cpu, threads, log, device_model)
        return compile_network(graph, cpu, choices, f"{name}_tvmops{index}_")

    return NetworkGroup(name, tuple(compiled(*entry) for entry in enumerate(targets)))
