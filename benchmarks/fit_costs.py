"""Refits a cost table to the trials in tuning logs, by least squares on the logarithm of their times.

    python benchmarks/fit_costs.py avx512 tuning_logs/znver5.jsonl --write
    python benchmarks/fit_costs.py dotprod --simulate cortex-a76 --write    # to estimates, for a core not at hand

One layer in four is held out. The report compares the old prices with the new by how well they choose among the
timed configs of each layer. Those were picked by the old prices, so also compare defaults with regression.py.
"""

import argparse
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from simulation.cores import CORES
from simulation.trials import simulated_trials

from tvmops import schedules
from tvmops.ops import Operator
from tvmops.records.log import Log
from tvmops.schedules.costs import FOLDER, cost_table
from tvmops.targets import Target, get_target

# How strongly a price stays where it was. It decides those that no trial tells apart.
_INERTIA = 0.1
# A simulation has no caches or threads, so these keep their prices.
_UNSIMULATED = (
    "l2",
    "l3",
    "memory",
    "scattered",
    "collisions",
    "unpredicted",
    "far_transposed",
    "strided",
    "long_code",
)


class Trial(NamedTuple):
    op: Operator
    target: Target
    device: str | None  # None if simulated
    config: schedules.Config
    time: float  # in one unit for each layer


class Layer(NamedTuple):
    amounts: np.ndarray  # of each trial, by price
    times: np.ndarray  # as shares of the default's, or simulated cycles


def logged_trials(logs: Sequence[Path], family: str) -> Iterator[Trial]:
    """Those on one thread, since the model of threads has no prices."""
    for record in (record for path in logs for record in Log(path).records()):
        target = get_target(record.target)
        is_usable = record.kind == "trial" and record.is_current and record.threads == 1
        if is_usable and (target.api or target.core.family) == family:
            yield Trial(record.op, target, record.device, record.config, record.relative)


def layers_of(trials: Iterable[Trial], names: Sequence[tuple[str, str]]) -> list[Layer]:
    rows, algorithms = defaultdict(dict), {algorithm for algorithm, _ in names}
    for op, target, device, config, time in trials:
        if config.algorithm in algorithms and schedules.is_legal(op, target, config):
            amounts = schedules.space_of(op, target, config).work(dict(config.knobs)).amounts
            amounts = {kind: amount for kind, amount in amounts.items() if device or kind not in _UNSIMULATED}
            rows[op, device][config] = [amounts.get(kind, 0) * (own == config.algorithm) for own, kind in names], time
    return [Layer(*map(np.array, zip(*own.values(), strict=True))) for own in rows.values() if len(own) > 1]


def fitted(layers: Sequence[Layer], prices: np.ndarray, are_cycles: bool) -> np.ndarray:
    """Ratios within a layer count most, so each layer's mean error is taken out. Cycles keep a part, as a scale."""
    share = 0.7 if are_cycles else 1

    def errors(changes: np.ndarray) -> np.ndarray:
        each = (np.log(layer.amounts @ (prices * np.exp(changes)) / layer.times) for layer in layers)
        return np.concatenate([*(error - share * error.mean() for error in each), _INERTIA * changes])

    def slopes(changes: np.ndarray) -> np.ndarray:
        costs = (layer.amounts * (prices * np.exp(changes)) for layer in layers)
        each = (cost / cost.sum(1, keepdims=True) for cost in costs)
        return np.concatenate([*(own - share * own.mean(0) for own in each), _INERTIA * np.eye(len(prices))])

    return prices * np.exp(least_squares(errors, np.zeros(len(prices)), slopes, loss="soft_l1", f_scale=0.1).x)


def quality(layers: Sequence[Layer], prices: np.ndarray) -> str:
    shares = [layer.times.min() / layer.times[np.argmin(layer.amounts @ prices)] for layer in layers]
    return f"the cheapest has {statistics.geometric_mean(shares):.1%} of the best's speed, worst {min(shares):.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("family", choices=sorted(path.stem for path in FOLDER.glob("*.toml")))
    parser.add_argument("logs", nargs="*", type=Path)
    parser.add_argument("--simulate", choices=CORES, help="fit to estimates for this core")
    parser.add_argument("--layers", type=int, default=80, help="to simulate, beside those kept in build/simulation")
    parser.add_argument("--write", action="store_true", help="replace the table with a fit to all layers")
    options = parser.parse_args()
    table = cost_table(options.family)
    names = [(algorithm, kind) for algorithm, kinds in table.items() for kind in kinds]
    old = np.array([table[algorithm][kind] for algorithm, kind in names], "float64")
    trials, core = logged_trials(options.logs, options.family), options.simulate
    if core:
        if options.logs or (target := get_target(core)).core.family != options.family:
            parser.error("--simulate takes a core of the family, and no logs")
        trials = (
            Trial(op, target, None, *rest)
            for op, *rest in simulated_trials(core, options.layers, Path("build/simulation"))
        )
    layers = layers_of(trials, names)
    if len(layers) < 8:
        parser.error(f"the logs have one-thread trials of {len(layers)} layers for {options.family}; 8 are needed")
    new = fitted([layer for number, layer in enumerate(layers) if number % 4], old, bool(core))
    print(f"{sum(len(layer.times) for layer in layers):,} trials of {len(layers)} layers. On those held out:")
    print(f"old prices: {quality(layers[::4], old)}\nnew prices: {quality(layers[::4], new)}")
    if options.write:
        prices = dict(zip(names, fitted(layers, old, bool(core)), strict=True))
        sources = re.sub(r"[^\w.,-]+", " ", ", ".join(path.name for path in options.logs))
        lines = [
            f"# Fitted to estimates for {core}; the prices of caches are Zen 3's."
            if core
            else f"# Fitted to {sources}."
        ]
        for algorithm, kinds in table.items():
            lines += [
                "",
                f"[{algorithm}]",
                *(f"{kind} = {float(f'{prices[algorithm, kind]:.2g}'):g}" for kind in kinds),
            ]
        (FOLDER / f"{options.family}.toml").write_text("\n".join([*lines, ""]), "utf-8")


if __name__ == "__main__":
    main()
