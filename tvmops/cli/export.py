"""`tvmops export`."""

import re
from argparse import Namespace
from pathlib import Path

from tvmops.cli import DONE
from tvmops.cli.options import destination_of, layers_of, model_of
from tvmops.cli.output import say
from tvmops.errors import InputError
from tvmops.exporting.export import export
from tvmops.frontends.model import is_model
from tvmops.records.lookup import tuned_choice

_NOT_WHOLE = {
    True: "--dtype and --layout neither quantize nor convert a model, which keeps the types of its file. Quantize it "
    "with ONNX Runtime's quantize_static or with the TFLite converter, and export the result",
    False: "a model is exported alone, so name no other workload with it",
}
_LAYERS_ADVICE = ". For kernels of some of its layers, without weights, name them with --layers"


def run(options: Namespace) -> int:
    model = model_of(options)
    if not model and not options.layers and any(map(is_model, options.workloads)):
        raise InputError(_NOT_WHOLE[bool(options.dtype or options.layout)] + _LAYERS_ADVICE)
    if not model and len(options.shapes) > 1:
        raise InputError("only a whole model is exported in several shapes; layers take --resizable")
    layers = model.layers if model else layers_of(options)
    targets, threads, device_model = destination_of(options)
    stem = _identifier(Path(options.workloads[0]).stem).lower() if len(options.workloads) == 1 else ""
    name = options.name or (stem if stem[:1].isalpha() else "kernels")
    # Not mobilenet_v2_mobilenet_v2_0_run.
    ops = {_identifier(layer.name).removeprefix(f"{stem}_"): layer.op for layer in layers}
    if len(layers) > 1 and (len(ops) < len(layers) or "" in ops):
        raise InputError("the layers' names become C names, so they must differ in their ASCII letters and digits")
    paths = export(
        model or (ops if len(ops) > 1 else layers[0].op),
        options.output,
        name=name,
        target=targets,
        threads=threads,
        log=options.log,
        resizable=options.resizable,
        other_shapes=options.shapes[1:] or None,
        cc=options.cc,
        **{name: getattr(options, name) for name in ("format", "system", "cmake", "python", "profile", "max_memory")},
        device_model=device_model,
        check=options.check,
        device=options.device,
        on_check=say,
    )
    for target in targets:
        tuned = sum(bool(tuned_choice(op, target, threads, options.log, device_model)) for op in ops.values())
        say(f"{target}, threads={threads}: {tuned} of {len(ops)} layers tuned")
    for path in paths:
        say(f"Wrote {path}")
    return DONE


def _identifier(text: str) -> str:
    return re.sub("[^A-Za-z0-9]+", "_", text).strip("_")
