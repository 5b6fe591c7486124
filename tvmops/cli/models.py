"""`tvmops validate` and `bench` for a whole model."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from tvmops.bench import rivals
from tvmops.bench.agreement import Agreement, agreement, runtime_results
from tvmops.bench.benchmark import check_rivals_can_run, shared_cpus
from tvmops.bench.contenders import Contender, contender_table
from tvmops.bench.models import time_model
from tvmops.bench.profile import profile_model, profile_tables
from tvmops.bench.rivals.process import RivalProcess
from tvmops.bench.rivals.runtimes import READERS, TITLES
from tvmops.cli import CHECK_FAILED, DONE
from tvmops.cli.options import model_of
from tvmops.cli.output import print_table, say, write_json
from tvmops.errors import InputError, ToolError
from tvmops.frontends.model import Model
from tvmops.graph.tensors import Port
from tvmops.runtime.devices.cpus import parse_cpus
from tvmops.targets import api_of
from tvmops.testing.networks import random_inputs, tapped_on
from tvmops.testing.rig import Rig
from tvmops.tuning.site import Site, open_site


def whole_model(options: Namespace) -> Model | None:
    """The workload, if it is one model. With unsupported parts, commands take its layers one by one."""
    model = model_of(options)
    if model and model.unsupported:
        say("Parts of the model are not supported (see `tvmops show`), so its other layers are taken one by one.")
    return model


def _stack(path: Path, port: Port) -> np.ndarray:
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"cannot read {path} as a .npy file: {error}") from None
    fits = isinstance(array, np.ndarray) and array.size and array.dtype == port.number.dtype
    if not fits or port.shape not in (array.shape, array.shape[1:]):
        raise InputError(f"{path} must hold input {port.name!r}, {port.number.dtype} {port.shape}, or a stack of such")
    return np.asarray(array).reshape(-1, *port.shape)


def samples_of(model: Model, options: Namespace) -> Sequence[Sequence[np.ndarray]]:
    if not options.input:
        return [random_inputs(model, abs(options.seed))]
    stacks = list(map(_stack, options.input, model.inputs))
    if len(options.input) != len(model.inputs) or len(set(map(len, stacks))) > 1:
        raise InputError(f"give --input once for each of the model's {len(model.inputs)} inputs, with equal counts")
    return list(zip(*stacks, strict=True))


def _say_failures(found: Agreement, place: str) -> bool:
    """Returns whether there are any."""
    if found.failures:
        say(f"FAILED {place}. First, {found.failures[0]}")
        say(f"{len(found.failures)} of {len(found.checks)} checks failed.")
    return bool(found.failures)


def validate_model(model: Model, options: Namespace) -> int:
    samples, (runtime,) = samples_of(model, options), rivals.select(READERS[model.format][:1])
    checks: list[dict[str, object]] = []
    with (
        Rig(options.target, options.device, options.threads, None, options.log, options.cc, options.cpus) as rig,
        RivalProcess(runtime) as process,
        tapped_on(rig, model, options.threads, options.log) as network,
    ):
        for number, inputs in enumerate(samples, 1):
            found = agreement(model, network, inputs, runtime_results(process, model, inputs))
            checks += [{"input": number, "passed": not check.beyond, **check._asdict()} for check in found.checks]
            if failed := _say_failures(found, f"on input {number}, against {TITLES[runtime]}"):
                break
            _say_largest_differences(number, found)
    where = {"model": model.path.name, "device": rig.device.model, "target": rig.target.name}
    write_json(options, {"passed": not failed, **where, "against": TITLES[runtime], "checks": checks})
    if failed:
        return CHECK_FAILED
    if model.sums_in_halves:
        say("The outputs' differences are the price of float16, as shares of the largest float32 output.")
        if not rig.target.api and "fullfp16" not in rig.target.isa.features:
            say(f"{rig.target} sums in float32. For an Armv8.2 CPU, validate with its --target.")
    say(f"The model agrees with {TITLES[runtime]} on {rig.device.model}.")
    return DONE


def _say_largest_differences(number: int, found: Agreement) -> None:
    inexact = [layer for layer in found.layers if layer.largest]
    say(f"Input {number}: {len(found.layers)} layers agree, {len(found.layers) - len(inexact)} exactly.")
    for kind in (inexact, [node for node in found.compiled if node.largest]):
        for difference in sorted(kind, key=lambda layer: layer.largest)[-1:]:
            say(f"  {difference}")
    for difference in found.outputs:
        say(f"  {difference}")


def _is_right(model: Model, site: Site, options: Namespace) -> bool:
    """Against the model's own runtime where that is installed and runs it, and in any case against the reference."""
    inputs, runtime, theirs = random_inputs(model), READERS[model.format][0], None
    rig = Rig(site.target, site.device, None, None, None, site.cc)
    with RivalProcess(runtime) as process, tapped_on(rig, model, site.threads, options.log) as network:
        if rivals.LIBRARIES[runtime].is_installed:
            with suppress(ToolError):
                theirs = runtime_results(process, model, inputs)
        if theirs is not None:
            found = agreement(model, network, inputs, theirs)
        else:
            found = Agreement([], network.check(model.unfused, inputs)[1], [])
    disputed = [layer for layer in found.layers if layer.beyond]
    if disputed and model.has_qlinear_products:
        say(f"In ONNX Runtime, whose QLinear products can saturate or wrap, {disputed[0]}.")
        found = found._replace(layers=[])
    return not _say_failures(found, "before timing, so there is no speed to report")


def print_profile(model: Model, options: Namespace) -> int:
    if options.html or options.against:
        raise InputError("--profile times tvmops alone, so it takes neither --against nor --html")
    with open_site(options.device, options.target, options.threads, options.cpus, options.cc) as site:
        if not _is_right(model, site, options):
            return CHECK_FAILED
        times = profile_model(model, site, options.log, 4 * options.time, options.roofline)
    say(f"{model.path.name} on {site.device.model}, target {site.target}, threads={site.threads}\n")
    for table in profile_tables(times):
        print_table(table)
    _write_json(model, site, options, nodes=[node._asdict() for node in times])
    return DONE


def _write_json(model: Model, site: Site, options: Namespace, **results: object) -> None:
    where = {"model": model.path.name, "device": site.device.model, "target": site.target.name, "threads": site.threads}
    write_json(options, where | results)


def print_contenders(contenders: Sequence[Contender], declined: Mapping[str, str]) -> None:
    print_table(contender_table(contenders))
    for name, reason in declined.items():
        say(f"{name} cannot run the model: {reason}")


def _cpu_rivals(model: Model, against: Sequence[str] | None) -> list[str]:
    readers = READERS[model.format]
    names = [name for name in rivals.select(against) if against or name in readers]
    if not set(names) <= set(readers):
        raise InputError(f"--against is {','.join(names)}, but only {', '.join(readers)} read this format")
    return names


def _gpu_rivals(api: str, against: Sequence[str] | None) -> list[str]:
    if against and (api != "cuda" or {name.lower() for name in against} != {"pytorch"}):
        raise InputError(f"--against is {','.join(against)}, but the only rival on a GPU is pytorch, for CUDA")
    if against and not find_spec("torch"):
        raise ToolError("pytorch is not installed. Run: pip install torch")
    return ["pytorch"] if api == "cuda" and against != [] and find_spec("torch") else []


def bench_model(model: Model, against: Sequence[str] | None, options: Namespace) -> int:
    if options.html:
        raise InputError("--html charts layers; add --per-layer, or use --json")
    if api := api_of(options.target):
        names, cpus = _gpu_rivals(api, against), options.cpus
    else:
        names, cpus = _cpu_rivals(model, against), shared_cpus(options.device, options.threads, options.cpus)
    with open_site(options.device, options.target, options.threads, cpus, options.cc) as site:
        check_rivals_can_run(site, against)
        if not _is_right(model, site, options):
            return CHECK_FAILED
        names = names if site.device.is_local else []
        contenders, declined = time_model(model, site, names, options.log, 4 * options.time, parse_cpus(cpus))
    say(f"{model.path.name} on {site.device.model}, target {site.target}, threads={site.threads}\n")
    print_contenders(contenders, declined)
    _write_json(model, site, options, runtimes=[entry._asdict() for entry in contenders], declined=declined)
    return DONE
