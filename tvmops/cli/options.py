"""The options that all commands with a workload share."""

from argparse import Namespace
from typing import Any, NamedTuple

from tvmops import targets
from tvmops.codegen.status import thread_count
from tvmops.errors import unknown
from tvmops.models import Layer, load_workload
from tvmops.runtime.devices import open_device
from tvmops.targets import Target


class Destination(NamedTuple):
    """What kernels are chosen for, when none is run."""

    targets: list[Target]
    threads: int
    device_model: str | None


def layers_of(options: Namespace) -> list[Layer]:
    forms = {"dtype": options.dtype, "layout": options.layout, "input_shape": options.input_shape}
    layers = {layer.name: layer for layer in load_workload(*options.workloads, **forms)}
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
        return Destination([targets.get_target(name) for name in names], thread_count(options.threads), None)
    with open_device(options.device, names[0] if len(names) == 1 else "native", options.cpus, options.cc) as device:
        wanted = [device.target if name.lower() == "native" else targets.get_target(name) for name in names]
        threads = device.cores if options.threads is None else thread_count(options.threads)
        return Destination(wanted, threads, device.model)
