"""`tvmops validate`."""

from argparse import Namespace

from tvmops import testing
from tvmops.cli import CHECK_FAILED, DONE
from tvmops.cli.models import validate_model, whole_model
from tvmops.cli.options import layers_of
from tvmops.cli.output import counting, say, write_json
from tvmops.errors import InputError
from tvmops.frontends.model import Model
from tvmops.runtime.devices import open_device


def testers_of(options: Namespace) -> list[testing.Tester]:
    suite = options.suite or (None if options.workloads else "precommit")
    if options.sample is not None and not suite:
        raise InputError("--sample applies to a suite; to validate part of a workload, use --layers")
    if not options.workloads and (options.inputs or options.outputs):
        raise InputError("--inputs and --outputs apply to a model, but none is named")
    if not options.workloads and (options.dtype or options.layout or options.input_shape or not options.winograd):
        raise InputError("--dtype, --layout, --input-shape and --no-winograd apply to a workload, but none is named")
    if options.input:
        raise InputError("--input applies to one whole model")
    testers = [testing.tester_for(layer.op, name=layer.name, seed=options.seed) for layer in layers_of(options)]
    return testers + (testing.suite(suite, options.sample, options.seed) if suite else [])


def model_to_validate(options: Namespace) -> Model | None:
    return None if options.suite or options.sample is not None else whole_model(options)


def run(options: Namespace) -> int:
    model = model_to_validate(options)
    if model and not model.unsupported:
        return validate_model(model, options)
    testers = testers_of(options)

    checks: list[dict[str, object]] = []

    def on_result(result: testing.Result) -> None:
        advance()
        checks.append(
            {"name": str(result.tester), "passed": result.passed, "config": result.config and result.config.to_dict()}
        )
        checks[-1] |= {} if result.passed else {"error": str(result.error), "repeat_with": result.reproduction}
        if not result.passed:
            say(f"FAILED {result}\n  repeat with: {result.reproduction}")

    with (
        open_device(options.device, options.target, options.cpus, options.cc) as device,
        counting("Validating", len(testers)) as advance,
    ):
        where = {"target": options.target, "threads": options.threads, "log": options.log, "cc": options.cc}
        failures = testing.validate(testers, device=device, on_result=on_result, **where)
    say(f"{len(testers) - len(failures)} passed, {len(failures)} failed on {device.model}.")
    for problem in model.unsupported if model else ():
        say(f"FAILED, since it is not supported: {problem}")
    report = {"passed": not (failures or model), "device": device.model, "target": device.resolve(options.target).name}
    write_json(options, report | {"unsupported": model.unsupported if model else [], "checks": checks})
    return CHECK_FAILED if failures or model else DONE
