"""`tvmops tune`."""

import time
from argparse import Namespace

from tvmops.bench.tables import Cell, TextTable, brief, microseconds
from tvmops.cli import CHECK_FAILED, DONE
from tvmops.cli.options import layers_of, machine_of, model_of
from tvmops.cli.output import print_table, say
from tvmops.records import user_log
from tvmops.tuning.tuner import tune

# Closing the compilers and the device, and leaving Python.
_EXIT_SECONDS = 0.3


def run(options: Namespace) -> int:
    model, log = model_of(options), options.log or user_log().path
    layers = (model and model.layers) or layers_of(options)
    budget = max(options.budget - (time.monotonic() - options.started) - _EXIT_SECONDS, 0.001)
    try:
        results = tune(model or layers, budget=budget, **machine_of(options))
    except KeyboardInterrupt:
        raise KeyboardInterrupt(f"all finished trials are in {log}; run the same command to resume") from None

    rows, before, after = [], 0.0, 0.0
    for layer, tuned in zip(layers, results, strict=True):
        if tuned.seconds and tuned.default_seconds:
            before, after = before + layer.repeats * tuned.default_seconds, after + layer.repeats * tuned.seconds
            gain = f"{tuned.default_seconds / tuned.seconds:.2f}×"
            times = [microseconds(tuned.default_seconds), microseconds(tuned.seconds), gain]
            texts = (layer.name, brief(layer.op), tuned.config.algorithm, str(layer.repeats), str(tuned.trials), *times)
            rows.append([Cell(text) for text in texts])
    if rows:
        print_table(
            TextTable(["Name", "Layer", "Algorithm", "Repeats", "Trials", "Default µs", "Tuned µs", "Gain"], rows, 3)
        )

    for tuned in results:
        for config, reason in list(tuned.failures.items())[:1]:
            say(f"Rejected {len(tuned.failures)} of the configs of {brief(tuned.op)}, such as '{config}': {reason}")
    if after:
        say(f"One pass takes {microseconds(after)} µs, and untuned {microseconds(before)}: {before / after:.2f}×.")
    if (missed := sum(tuned.seconds is None for tuned in results)) == len(results):
        say("Nothing was tuned: the budget ended before the first layer was timed. Give it a larger --budget.")
    elif missed:
        say(f"The budget did not reach {missed} of {len(results)} layers. Run the command again to go on.")
    say(f"Log: {log}")
    return CHECK_FAILED if missed == len(results) else DONE
