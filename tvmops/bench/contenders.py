"""Times a network in tvmops and in the runtimes that read its file, in turns, on the same data and cores."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tvmops.bench.rivals.base import Declined
from tvmops.bench.rivals.process import RivalProcess
from tvmops.bench.rivals.runtimes import TITLES, Results
from tvmops.bench.tables import Cell, TextTable, microseconds
from tvmops.runtime.loaded import LoadedNetwork
from tvmops.testing.differences import Difference
from tvmops.tuning.timing import Timer, time_in_turns, warm_time


class Contender(NamedTuple):
    name: str
    seconds: float
    memory_bytes: int
    library_bytes: int  # with the weights
    difference: float  # of its outputs from ours, as `Difference` counts


class Contest(NamedTuple):
    """What all contenders are given."""

    inputs: Sequence[np.ndarray]
    output_names: Sequence[str]
    threads: int
    in_halves: bool
    smallest: Mapping[str, bytes]  # the files of a model of one element, by suffix

    def run(
        self,
        network: LoadedNetwork,
        footprint: tuple[int, int],
        path: Path,
        against: Sequence[str],
        seconds: float,
        cpus: Collection[int] = (),
    ) -> tuple[list[Contender], dict[str, str]]:
        """tvmops and then each rival, and the reasons of those that declined. `seconds` is the timing of each."""
        outputs, declined = network.run(self.inputs), {}
        entries: list[tuple[str, Results, Timer]] = [
            ("tvmops", Results(outputs, {}, *footprint), partial(warm_time, network.time))
        ]
        processes = []
        with contextlib.ExitStack() as stack:
            for name in against:
                process = stack.enter_context(RivalProcess(name, cpus))
                try:
                    results = process.ask(
                        "load_model", path, self.threads, self.inputs, None, self.in_halves, self.output_names
                    )
                    if [y.size for y in results.outputs] != [y.size for y in outputs]:
                        raise Declined("its outputs have other shapes")
                    entries.append((TITLES[name], results, partial(process.ask, "time")))
                    processes.append(process)
                except Declined as error:
                    declined[TITLES[name]] = str(error)
            # A turn holds a few runs, so that no contender is timed on the caches that another has left.
            turn = max(4 * network.time(1), 0.01)
            times = time_in_turns([timer for *_, timer in entries], max(round(seconds / turn), 3), turn)
            # We are timed in C, so the rivals are not charged for Python.
            for number, process in enumerate(processes, 1):
                times[number] = process.ask("model_seconds", times[number], self.smallest)
        contenders = []
        for (name, results, _), time in zip(entries, times, strict=True):
            pairs = zip(results.outputs, outputs, strict=True)
            difference = max(Difference.between(name, theirs, ours, 0).largest for theirs, ours in pairs)
            contenders.append(Contender(name, time, results.memory_bytes, results.library_bytes, difference))
        return contenders, declined


def contender_table(contenders: Sequence[Contender]) -> TextTable:
    rows = []
    for name, seconds, memory, library, difference in contenders:
        speed_up, sizes = seconds / contenders[0].seconds, (Cell(f"{size / 2**20:,.2f}") for size in (memory, library))
        speed = Cell(microseconds(seconds)), Cell(f"{speed_up:.2f}×", speed_up < 1)
        rows.append([Cell(name), *speed, *sizes, Cell(f"{difference:.2g}")])
    headers = ["Runtime", "Latency µs", "Of ours", "Memory MiB", "Code and weights MiB", "Output differs by"]
    return TextTable(headers, rows, 1)
