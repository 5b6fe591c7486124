"""The options that all commands with a workload share."""

from argparse import Namespace
from typing import Any, NamedTuple

from tvmops import targets
from tvmops.errors import InputError, unknown
from tvmops.frontends.frames import Frames
from tvmops.frontends.model import Model, is_model, load_model
from tvmops.graph.layer import Layer
from tvmops.library.status import thread_count
from tvmops.records import tuned_threads
from tvmops.runtime.devices import open_device
from tvmops.targets import Target
from tvmops.workloads import load_workload

_MODEL_OPTIONS = ("input_shape", "inputs", "outputs", "rounding", "winograd", "precision")


class Destination(NamedTuple):
    """What kernels are chosen for, when none is run."""

    targets: list[Target]
    threads: int
    device_model: str | None


def model_of(options: Namespace) -> Model | None:
    """The workload, if it is one model, whole and as it is."""
    if len(options.workloads) != 1 or not is_model(options.workloads[0]):
        return None
    if options.layers or options.dtype or options.layout:
        return None
    given = {name: getattr(options, name) for name in _MODEL_OPTIONS}
    return load_model(options.workloads[0], frames=_frames(options), **given)


def _frames(options: Namespace) -> Frames | None:
    if not options.frames and (options.mean or options.std):
        raise InputError("--mean and --std normalize frames, so add --frames rgb or --frames bgr")
    return options.frames and Frames(options.frames, options.mean or 0, options.std or 1)


def layers_of(options: Namespace) -> list[Layer]:
    if _frames(options):
        raise InputError("--frames applies to one whole model, not to layers")
    forms = {name: getattr(options, name) for name in ("dtype", "layout", *_MODEL_OPTIONS)}
    layers = {layer.name: layer for layer in load_workload(*options.workloads, **forms)}
    if options.workloads and not layers:
        raise InputError("the model has no convolution, fully connected layer or global pooling that tvmops supports")
    for name in options.layers or ():
        if name not in layers:
            raise unknown("layer", name, layers)
    return [layers[name] for name in dict.fromkeys(options.layers or layers)]


def machine_of(options: Namespace) -> dict[str, Any]:
    """As keywords of `tune` and `open_benchmark`."""
    return {name: getattr(options, name) for name in ("target", "device", "cpus", "threads", "log", "cc")}


def destination_of(options: Namespace) -> Destination:
    """Asks the device, if one is named, for its CPU and cores."""
    names = [name.strip() for name in options.target.split(",")]
    if options.device is None and options.cpus is None:
        wanted = [targets.get_target(name) for name in names]
        threads = tuned_threads(wanted, options.log) if options.threads is None else options.threads
        return Destination(wanted, thread_count(threads), None)
    with open_device(options.device, names[0] if len(names) == 1 else "native", options.cpus, options.cc) as device:
        wanted = [device.resolve(name) for name in names]
        threads = device.cores if options.threads is None else thread_count(options.threads)
        return Destination(wanted, threads, device.model)
