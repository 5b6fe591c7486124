"""A whole model against its rivals on this machine."""

import re
import tempfile
from collections.abc import Collection, Sequence

from tvmops.bench.contenders import Contender, Contest, run_on_gpu
from tvmops.bench.rivals.base import smallest_like
from tvmops.exporting.export import export
from tvmops.frontends.model import Model
from tvmops.records.log import LogPath
from tvmops.runtime.loaded import load_network
from tvmops.targets import Target
from tvmops.testing.networks import random_inputs
from tvmops.toolchain.compilers import Compiler
from tvmops.tuning.site import Site


def contest_for(model: Model, threads: int) -> Contest:
    names = [port.name for port in model.outputs]
    inputs = random_inputs(model)
    return Contest(
        inputs, model.file_inputs(inputs), names, threads, model.sums_in_halves, _smallest_files(model.format)
    )


def _smallest_files(format: str) -> dict[str, bytes]:
    problem = smallest_like(None)
    if format == "tflite":
        from tvmops.bench.rivals.tflite_model import layer_model

        return {".tflite": layer_model(problem.op, problem.weights, None)}
    from tvmops.bench.rivals.onnx_model import OnnxLayer

    in_ncnn = b"7767517\n2 2\nInput input 0 1 in0\nReLU relu 1 1 in0 out0\n"
    return {".onnx": OnnxLayer(problem).model, ".ncnn.param": in_ncnn, ".ncnn.bin": b""}


def time_model(
    model: Model,
    site: Site,
    against: Sequence[str],
    log: LogPath | None,
    seconds: float,
    cpus: Collection[int] = (),
    footprint: bool = True,
) -> tuple[list[Contender], dict[str, str]]:
    """tvmops and then each rival, and the reasons of those that declined. `seconds` is the timing of each.

    Our own `footprint` takes an export.
    """
    where = site.target, site.threads, log, site.cc
    sizes = footprint_of(model, *where, site.device.model) if footprint else (0, 0)
    meter = site.device.memory_meter()
    with load_network(model, site.device, *where) as network:
        if site.target.api:
            inputs = random_inputs(model)
            return run_on_gpu(network, sizes, model.unfused, inputs, model.sums_in_halves, bool(against), seconds)
        with model.as_file() as path:
            return contest_for(model, site.threads).run(network, meter, sizes[1], path, against, seconds, cpus)


def footprint_of(
    model: Model,
    target: Target,
    threads: int,
    log: LogPath | None,
    cc: Compiler,
    device_model: str | None,
    check: bool = False,
) -> tuple[int, int]:
    """The bytes that a handle allocates, and those of the exported shared library."""
    with tempfile.TemporaryDirectory() as folder:
        where = {"target": target, "threads": threads, "device_model": device_model}
        header, library, _ = export(model, folder, name="network", log=log, cc=cc, check=check, **where)  # type: ignore[arg-type]
        sizes = {name: int(size) for name, size in re.findall(r"NETWORK_(\w+)_BYTES (\d+)", header.read_text())}
        return sizes["PACKED"] + sizes["ARENA"] + threads * sizes.get("SCRATCH", 0), library.stat().st_size
