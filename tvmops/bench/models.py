"""Times a whole model in tvmops and in the runtimes that read its file, in turns, on the same data and cores."""

import contextlib
import re
import tempfile
from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

from tvmops.bench.rivals.base import Declined
from tvmops.bench.rivals.process import RivalProcess
from tvmops.bench.rivals.runtimes import TITLES, Results
from tvmops.exporting.export import export
from tvmops.frontends.model import Model
from tvmops.records.log import LogPath
from tvmops.runtime.loaded import load_network
from tvmops.testing.differences import Difference
from tvmops.testing.networks import random_inputs
from tvmops.tuning.site import Site
from tvmops.tuning.timing import Timer, time_in_turns, warm_time


class Contender(NamedTuple):
    name: str
    seconds: float
    memory_bytes: int
    library_bytes: int  # with the weights
    difference: float  # of its outputs from ours, as `Difference` counts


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
    inputs, declined = random_inputs(model), {}
    with contextlib.ExitStack() as stack:
        network = stack.enter_context(load_network(model, site.device, site.target, site.threads, log, site.cc))
        outputs = network.run(inputs)
        sizes = _footprint(model, site, log) if footprint else (0, 0)
        entries: list[tuple[str, Results, Timer]] = [
            ("tvmops", Results(outputs, {}, *sizes), partial(warm_time, network.time))
        ]
        for name in against:
            process = stack.enter_context(RivalProcess(name, cpus))
            try:
                with model.as_file() as path:
                    results = process.ask("load_model", path, site.threads, inputs, None)
                entries.append((TITLES[name], results, partial(process.ask, "time")))
            except Declined as error:
                declined[TITLES[name]] = str(error)
        # A turn holds a few runs, so that no contender is timed on the caches that another has left.
        turn = max(4 * network.time(1), 0.01)
        times = time_in_turns([timer for *_, timer in entries], max(round(seconds / turn), 3), turn)
    contenders = []
    for (name, results, _), time in zip(entries, times, strict=True):
        pairs = zip(results.outputs, outputs, strict=True)
        difference = max(Difference.between(name, theirs, ours, 0).largest for theirs, ours in pairs)
        contenders.append(Contender(name, time, results.memory_bytes, results.library_bytes, difference))
    return contenders, declined


def _footprint(model: Model, site: Site, log: LogPath | None) -> tuple[int, int]:
    """The bytes that a handle allocates, and those of the exported shared library."""
    with tempfile.TemporaryDirectory() as folder:
        where = {"target": site.target, "threads": site.threads, "device_model": site.device.model}
        header, library, _ = export(model, folder, name="network", log=log, cc=site.cc, check=False, **where)  # type: ignore[arg-type]
        sizes = {name: int(size) for name, size in re.findall(r"NETWORK_(\w+)_BYTES (\d+)", header.read_text())}
        return sizes["PACKED"] + sizes["ARENA"] + site.threads * sizes["SCRATCH"], library.stat().st_size
