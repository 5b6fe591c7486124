"""`tvmops show`."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tvmops.backends import source_text
from tvmops.bench.tables import Cell, TextTable, brief, brief_node
from tvmops.cli import DONE
from tvmops.cli.options import Destination, destination_of, layers_of, model_of
from tvmops.cli.output import print_table, say, write_json
from tvmops.errors import InputError
from tvmops.frontends.model import Model
from tvmops.graph.layer import Layer
from tvmops.graph.tensors import Port
from tvmops.library.compiler import choose_configs
from tvmops.records import choose
from tvmops.records.lookup import Choice
from tvmops.targets import Target

Row = dict[str, Any]


def run(options: Namespace) -> int:
    if options.source and options.json:
        raise InputError("--source prints code, and has no --json")
    model = None if options.source else model_of(options)
    layers = [] if model else layers_of(options)
    where, report = destination_of(options), _show_ports(model) if model else {}
    show: Callable[[Target], list[Row]] = partial(_show_layers, layers, where, options)
    show = partial(_show_nodes, model, where, options) if model else show
    report["targets"] = []
    for target in where.targets:
        say(f"Target {target}, threads={where.threads}\n")
        report["targets"].append({"target": target.name, "threads": where.threads, "layers": show(target)})
    for problem in model.unsupported if model else ():
        say(f"Not supported: {problem}")
    write_json(options, report)
    return DONE


def _show_ports(model: Model) -> Row:
    def shown(side: str, port: Port) -> Row:
        name, tensor, number = port
        meaning = "" if number.is_float else f", scale {number.scale:g}, zero point {number.zero_point}"
        say(f"{side} {name!r}: {number.dtype} {tensor.shape}{meaning}")
        return {"name": name, "shape": tensor.shape, **number._asdict()}

    sides = {"inputs": ("Input", model.inputs), "outputs": ("Output", model.outputs)}
    report = {key: [shown(side, port) for port in ports if port.name] for key, (side, ports) in sides.items()}
    say()
    return report | {"unsupported": model.unsupported}


def _config_fields(choice: Choice) -> Row:
    return {"config": choice.config.to_dict(), "from": choice.source or "default"}


def _show_nodes(model: Model, where: Destination, options: Namespace, target: Target) -> list[Row]:
    choices = choose_configs(model, target, where.threads, options.log, where.device_model)
    flop, rows, cells = sum(node.op.flop for node in model.nodes), list[Row](), []
    for index, (node, choice) in enumerate(zip(model.nodes, choices, strict=True)):
        name, layer, size = f"layer_{index}", brief_node(node), 0 if node.weights is None else node.weights.nbytes
        rows.append({"name": name, "node": node.name, "layer": layer, "flop": node.op.flop, "weight_bytes": size})
        rows[-1] |= _config_fields(choice)
        costs = (f"{node.op.flop / 1e6:,.2f}", f"{node.op.flop / max(flop, 1):.1%}", f"{size / 1024:,.1f}")
        config = (choice.source, str(choice.config)) if choice.source else ("", "")
        cells.append(list(map(Cell, (name, layer, *costs, node.name, *config))))
    headers = ["Name", "Layer", "MFLOP", "Share", "Weights KiB", "In the model", "From", "Config"]
    print_table(TextTable(headers[:5], [row[:5] for row in cells], 2))
    print_table(TextTable(["Name", *headers[5:]], [[row[0], *row[5:]] for row in cells], 4))
    weights = sum(row["weight_bytes"] for row in rows)
    say(f"{len(rows)} layers, {flop / 1e6:,.1f} MFLOP, {weights / 1024:,.1f} KiB of weights.")
    return rows


def _show_layers(layers: Sequence[Layer], where: Destination, options: Namespace, target: Target) -> list[Row]:
    pairs = [(layer, choose(layer.op, target, where.threads, options.log, where.device_model)) for layer in layers]
    for layer, choice in pairs if options.source else ():
        say(f"{layer.name}: {layer.op}\nConfig: {choice.config}, from {choice.source}\n")
        say(source_text(layer.op, target, choice.config, options.source))
    if not options.source:
        texts = ((name, brief(op), str(repeats), c.source, str(c.config)) for (name, op, repeats), c in pairs)
        print_table(TextTable(["Name", "Layer", "Repeats", "From", "Config"], [[*map(Cell, row)] for row in texts], 5))
    return [
        {"name": name, "layer": brief(op), "op": op.to_dict(), "repeats": repeats, **_config_fields(choice)}
        for (name, op, repeats), choice in pairs
    ]
