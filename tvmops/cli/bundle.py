"""`tvmops tune`, `validate` and `bench` with `--bundle`."""

from argparse import Namespace

from tvmops.bench.bundles.write import BundleWriter
from tvmops.cli import DONE
from tvmops.cli.models import samples_of, whole_model
from tvmops.cli.options import layers_of
from tvmops.cli.output import say
from tvmops.cli.validate import model_to_validate, testers_of
from tvmops.errors import InputError
from tvmops.targets import api_of


def _validate(bundle: BundleWriter, options: Namespace) -> None:
    model = model_to_validate(options)
    if model and not model.unsupported:
        bundle.validate_model(model, samples_of(model, options) if options.input else [abs(options.seed)])
    else:
        bundle.validate(testers_of(options))


def run(options: Namespace) -> int:
    if options.device or options.cpus:
        raise InputError("a bundle runs where it is copied to, so name its --target and leave out --device and --cpus")
    if getattr(options, "profile", False) and not api_of(options.target):
        raise InputError("a bundle for a CPU takes no --profile; profile through --device")
    if options.command == "validate" and options.json:
        raise InputError("a bundle writes its own results, so leave out --json")
    if options.bundle.suffix != ".pyz":
        raise InputError(f"--bundle is {str(options.bundle)!r}, but a bundle's name must end in .pyz")
    with BundleWriter(options.target, options.threads, options.log, options.cc) as bundle:
        if options.command == "validate":
            _validate(bundle, options)
        elif options.command == "tune":
            bundle.tune(layers_of(options), options.candidates)
        elif not options.per_layer and (model := whole_model(options)) and not model.unsupported:
            bundle.bench_model(model)
        else:
            bundle.bench(layers_of(options))
        path = bundle.write(options.bundle)
    say(f"Wrote {path} ({path.stat().st_size / 1e6:.1f} MB) for {bundle.target} on {bundle.target.arch}.")
    say(f"On that machine, run: python3 {path.name}")
    return DONE
