"""`tvmops export`."""

import re
from argparse import Namespace
from pathlib import Path

from tvmops.cli import DONE
from tvmops.cli.options import destination_of, layers_of
from tvmops.cli.output import say
from tvmops.codegen.export import export
from tvmops.records import choose


def run(options: Namespace) -> int:
    layers = layers_of(options)
    targets, threads, device_model = destination_of(options)
    stem = re.sub("[^a-z0-9]+", "_", Path(options.workloads[0]).stem.lower()).strip("_")
    is_usable = len(options.workloads) == 1 and stem[:1].isalpha()
    name = options.name or (stem if is_usable else "kernels")
    # Not mobilenet_v2_mobilenet_v2_0_run.
    ops = {layer.name.removeprefix(f"{stem}_") if is_usable else layer.name: layer.op for layer in layers}
    if len(ops) < len(layers):
        ops = {layer.name: layer.op for layer in layers}
    paths = export(
        ops if len(ops) > 1 else layers[0].op,
        options.output,
        name=name,
        target=targets,
        threads=threads,
        log=options.log,
        resizable=options.resizable,
        cc=options.cc,
        format=options.format,
        device_model=device_model,
    )
    for target in targets:
        tuned = sum(choose(op, target, threads, options.log, device_model).source != "default" for op in ops.values())
        say(f"{target}, threads={threads}: {tuned} of {len(ops)} layers tuned")
    for path in paths:
        say(f"Wrote {path}")
    return DONE
