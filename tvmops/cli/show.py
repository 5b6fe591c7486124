"""`tvmops show`."""

from argparse import Namespace

from tvmops.backends import source_text
from tvmops.bench.tables import Cell, TextTable, brief
from tvmops.cli import DONE
from tvmops.cli.models import show_model
from tvmops.cli.options import destination_of, layers_of, model_of
from tvmops.cli.output import print_table, say
from tvmops.records import choose
from tvmops.targets import api_of


def run(options: Namespace) -> int:
    if not options.source and not api_of(options.target) and (model := model_of(options)):
        return show_model(model, options)
    layers = layers_of(options)
    targets, threads, device_model = destination_of(options)
    for target in targets:
        say(f"Target {target}, threads={threads}\n")
        choices = [choose(layer.op, target, threads, options.log, device_model) for layer in layers]
        rows = [
            [*map(Cell, (layer.name, brief(layer.op), str(choice.config), choice.source, str(layer.repeats)))]
            for layer, choice in zip(layers, choices, strict=True)
        ]
        if not options.source:
            print_table(TextTable(["Name", "Layer", "Config", "From", "Repeats"], rows, 4))
            continue
        for layer, choice in zip(layers, choices, strict=True):
            say(f"{layer.name}: {layer.op}\nConfig: {choice.config}, from {choice.source}\n")
            say(source_text(layer.op, target, choice.config, options.source))
    return DONE
