"""Which config each node of a network gets."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from tvmops import schedules
from tvmops.graph.nodes import Graph
from tvmops.ops import ActivatedImage, Operator
from tvmops.records.log import LogPath
from tvmops.records.lookup import Choice, default_choice, tuned_choice
from tvmops.schedules.config import Config
from tvmops.targets import Target


def tuned_choices(
    graph: Graph, target: Target, threads: int, log: LogPath | None, device_model: str | None
) -> dict[Operator, Choice | None]:
    """What the logs have for each layer."""
    layers = dict.fromkeys(node.op for node in graph.nodes if node.op.is_tuned_in_models)
    return {op: _tuned(op, target, threads, log, device_model) for op in layers}


def node_choices(graph: Graph, target: Target, threads: int, tuned: Mapping[Operator, Choice | None]) -> list[Choice]:
    """Estimates fill in what is not `tuned`, and overrule what would not suit the network."""
    choices = {op: choice or default_choice(op, target, threads) for op, choice in tuned.items()}
    layers = [(node.op, choices[node.op].config) for node in graph.nodes if node.op in choices]
    for (op, alone), config in zip(layers, schedules.in_network(layers, target, threads), strict=True):
        if config != alone:
            choices[op] = Choice(config, "estimate for weights that outgrow the caches")
    depth = _winograd_depth(graph, choices)
    for op, (config, _) in choices.items():
        if (accurate := schedules.within_depth(op, config, depth, target, threads)) != config:
            choices[op] = Choice(accurate, f"estimate for {depth} Winograd layers in a row")
    return [
        choices.get(node.op) or Choice(schedules.default_config(node.op, target, threads), "") for node in graph.nodes
    ]


def packing_alike(shapes: Sequence[tuple[Graph, Sequence[Config]]], target: Target, threads: int) -> list[list[Config]]:
    """Each layer takes the packing of its largest shape, or of the next one that is legal for more of the others."""
    chosen, places = [list(configs) for _, configs in shapes], defaultdict(list)
    for number, (graph, _) in enumerate(shapes):
        for index, node in enumerate(graph.nodes):
            if node.weights is not None and len(shapes) > 1:
                places[node.name, node.weights.shape].append((node.op, number, index))
    for same_layer in places.values():
        layers = [(op, chosen[number][index]) for op, number, index in same_layer]
        models = (config for _, config in sorted(layers, key=lambda layer: -layer[0].flop))
        options = (
            [schedules.packing_like(model, *layer, target, threads) for layer in layers]
            for model in dict.fromkeys(models)
        )
        for (_, number, index), config in zip(same_layer, min(options, key=lambda own: own.count(None)), strict=True):
            chosen[number][index] = config or chosen[number][index]
    return chosen


def _tuned(op: Operator, target: Target, threads: int, log: LogPath | None, device_model: str | None) -> Choice | None:
    """A layer that writes into a concatenation can take the record of the same layer without a channel stride."""
    if (choice := tuned_choice(op, target, threads, log, device_model)) or not isinstance(op, ActivatedImage):
        return choice
    dense = op.replace(input_channel_stride=None, output_channel_stride=None)
    other = None if dense == op else tuned_choice(dense, target, threads, log, device_model)
    return other if other and schedules.is_legal(op, target, other.config) else None


def _winograd_depth(graph: Graph, choices: Mapping[Operator, Choice]) -> int:
    """The most float Winograd layers that a tensor has passed, by its shortest way: a skip damps errors."""
    depths = {port.buffer: 0 for port in graph.inputs}
    for node in graph.nodes:
        is_winograd = node.op in choices and choices[node.op].config.algorithm == "winograd"
        rounds = is_winograd and node.inputs[0].dtype.startswith("float")
        ways = [depths[x.buffer] + (rounds and not place) for place, x in enumerate(node.reads) if x.buffer in depths]
        for y in node.outputs:
            depths[y.buffer] = min([min(ways, default=0), depths.get(y.buffer, len(graph.nodes))])
    return max(depths.values(), default=0)
