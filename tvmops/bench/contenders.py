"""Times a network in tvmops and in the runtimes that read its file, in turns, on the same data and cores."""

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tvmops.bench.rivals.base import Declined
from tvmops.bench.rivals.process import RivalProcess
from tvmops.bench.rivals.runtimes import TITLES, Results
from tvmops.bench.tables import Cell, TextTable, microseconds
from tvmops.graph.nodes import Graph
from tvmops.graph.reference import run_graph
from tvmops.runtime.loaded import LoadedNetwork
from tvmops.testing.differences import largest_difference
from tvmops.tuning.timing import Timer, time_in_turns, warm_time

Entry = tuple[str, Results, Timer]


class Contender(NamedTuple):
    name: str
    seconds: float
    memory_bytes: int
    library_bytes: int  # with the weights
    difference: float  # of its outputs from ours, or on a GPU from the reference's, as `Difference` counts


class Contest(NamedTuple):
    """What all contenders are given."""

    inputs: Sequence[np.ndarray]
    file_inputs: Sequence[np.ndarray]  # the same for the rivals, which take no frames
    output_names: Sequence[str]
    threads: int
    in_halves: bool
    smallest: Mapping[str, bytes]  # the files of a model of one element, by suffix

    def run(
        self,
        network: LoadedNetwork,
        memory_meter: Callable[[], int],
        library_bytes: int,
        path: Path,
        against: Sequence[str],
        seconds: float,
        cpus: Collection[int] = (),
    ) -> tuple[list[Contender], dict[str, str]]:
        """tvmops and then each rival, and the reasons of those that declined. `seconds` is the timing of each.

        The `memory_meter` was started before the network was loaded.
        """
        outputs, declined = network.run(self.inputs), {}
        ours = Results(outputs, {}, memory_meter(), library_bytes)
        entries: list[Entry] = [("tvmops", ours, partial(warm_time, network.time))]
        processes = []
        with contextlib.ExitStack() as stack:
            for name in against:
                process = stack.enter_context(RivalProcess(name, cpus))
                try:
                    results = process.ask(
                        "load_model", path, self.threads, self.file_inputs, None, self.in_halves, self.output_names
                    )
                    if [y.size for y in results.outputs] != [y.size for y in outputs]:
                        raise Declined("its outputs have other shapes")
                    entries.append((TITLES[name], results, partial(process.ask, "time")))
                    processes.append(process)
                except Declined as error:
                    declined[TITLES[name]] = str(error)
            times = _in_turns(network, entries, seconds)
            # We are timed in C, so the rivals are not charged for Python.
            for number, process in enumerate(processes, 1):
                times[number] = process.ask("model_seconds", times[number], self.smallest)
        return _contenders(entries, times, outputs), declined


def run_on_gpu(
    network: LoadedNetwork,
    footprint: tuple[int, int],
    unfused: Graph,
    inputs: Sequence[np.ndarray],
    in_halves: bool,
    with_pytorch: bool,
    seconds: float,
) -> tuple[list[Contender], dict[str, str]]:
    """Like `Contest.run`. The rivals differ in precision, so all outputs are compared with the reference's."""
    entries: list[Entry] = [("tvmops", Results(network.run(inputs), {}, *footprint), partial(warm_time, network.time))]
    expected, declined = run_graph(unfused, inputs), {}
    if with_pytorch:
        from tvmops.bench.rivals.pytorch import pytorch_entries

        try:
            entries += pytorch_entries(unfused, inputs, expected, in_halves)
        except (Declined, RuntimeError) as error:
            declined["PyTorch"] = str(error).partition("\n")[0]
    return _contenders(entries, _in_turns(network, entries, seconds), expected), declined


def _in_turns(network: LoadedNetwork, entries: Sequence[Entry], seconds: float) -> list[float]:
    # A turn holds a few runs, so that no contender is timed on the caches that another has left.
    turn = max(4 * network.time(1), 0.01)
    return time_in_turns([timer for *_, timer in entries], max(round(seconds / turn), 3), turn)


def _contenders(entries: Sequence[Entry], times: Sequence[float], outputs: Sequence[np.ndarray]) -> list[Contender]:
    return [
        Contender(name, time, results.memory_bytes, results.library_bytes, largest_difference(results.outputs, outputs))
        for (name, results, _), time in zip(entries, times, strict=True)
    ]


def contender_table(contenders: Sequence[Contender]) -> TextTable:
    rows = []
    for name, seconds, memory, library, difference in contenders:
        speed_up, sizes = seconds / contenders[0].seconds, (Cell(f"{size / 2**20:,.2f}") for size in (memory, library))
        speed = Cell(microseconds(seconds)), Cell(f"{speed_up:.2f}×", speed_up < 1)
        rows.append([Cell(name), *speed, *sizes, Cell(f"{difference:.2g}")])
    headers = ["Runtime", "Latency µs", "Of ours", "Memory MiB", "Code and weights MiB", "Output differs by"]
    return TextTable(headers, rows, 1)
