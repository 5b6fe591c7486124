"""Refits a CPU cost table to the trials in tuning logs, by least squares on the logarithm of their times.

    python benchmarks/fit_costs.py avx512 tuning_logs/znver5.jsonl --write

One layer in four is held out. The report compares the old prices with the new by how well they choose among the
timed configs of each layer. Those were picked by the old prices, so also compare defaults with regression.py.
"""

import argparse
import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from tvmops import schedules
from tvmops.records.log import Log
from tvmops.schedules.cpu.costs import FOLDER, cost_table
from tvmops.targets import get_target

# How strongly a price stays where it was. It decides those that no trial tells apart.
_INERTIA = 0.1


class Layer(NamedTuple):
    amounts: np.ndarray  # of each trial, by price
    times: np.ndarray  # as shares of the default's


def layers_of(logs: Sequence[Path], family: str, names: Sequence[tuple[str, str]]) -> list[Layer]:
    """Trials on one thread, since the model of threads has no prices."""
    trials, algorithms = defaultdict(dict), {algorithm for algorithm, _ in names}
    for record in (record for path in logs for record in Log(path).records()):
        target = get_target(record.target)
        if record.kind != "trial" or record.threads != 1 or target.api or target.core.family != family:
            continue
        is_priced = record.is_current and record.config.algorithm in algorithms
        if is_priced and schedules.is_legal(record.op, target, record.config):
            work = schedules.space_of(record.op, target, record.config).work(dict(record.config.knobs))
            row = [work.amounts.get(kind, 0) * (own == record.config.algorithm) for own, kind in names]
            trials[record.op, record.device][record.config] = row, record.relative
    return [Layer(*map(np.array, zip(*rows.values(), strict=True))) for rows in trials.values() if len(rows) > 1]


def fitted(layers: Sequence[Layer], prices: np.ndarray) -> np.ndarray:
    """Only ratios within a layer count, so each layer's mean error is taken out."""

    def errors(changes: np.ndarray) -> np.ndarray:
        each = (np.log(layer.amounts @ (prices * np.exp(changes)) / layer.times) for layer in layers)
        return np.concatenate([*(error - error.mean() for error in each), _INERTIA * changes])

    return prices * np.exp(least_squares(errors, np.zeros(len(prices)), loss="soft_l1", f_scale=0.1).x)


def quality(layers: Sequence[Layer], prices: np.ndarray) -> str:
    shares = [layer.times.min() / layer.times[np.argmin(layer.amounts @ prices)] for layer in layers]
    return f"the cheapest has {statistics.geometric_mean(shares):.1%} of the best's speed, worst {min(shares):.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("family", choices=sorted(path.stem for path in FOLDER.glob("*.toml")))
    parser.add_argument("logs", nargs="+", type=Path)
    parser.add_argument("--write", action="store_true", help="replace the table with a fit to all layers")
    options = parser.parse_args()
    table = cost_table(options.family)
    names = [(algorithm, kind) for algorithm, kinds in table.items() for kind in kinds]
    old = np.array([table[algorithm][kind] for algorithm, kind in names], "float64")
    layers = layers_of(options.logs, options.family, names)
    if len(layers) < 8:
        parser.error(f"the logs have one-thread trials of {len(layers)} layers for {options.family}; 8 are needed")
    new = fitted([layer for number, layer in enumerate(layers) if number % 4], old)
    print(f"{sum(len(layer.times) for layer in layers):,} trials of {len(layers)} layers. On those held out:")
    print(f"old prices: {quality(layers[::4], old)}\nnew prices: {quality(layers[::4], new)}")
    if options.write:
        prices = dict(zip(names, fitted(layers, old), strict=True))
        sources = re.sub(r"[^\w.,-]+", " ", ", ".join(path.name for path in options.logs))
        lines = [f"# Fitted to {sources}."]
        for algorithm, kinds in table.items():
            lines += [
                "",
                f"[{algorithm}]",
                *(f"{kind} = {float(f'{prices[algorithm, kind]:.2g}'):g}" for kind in kinds),
            ]
        (FOLDER / f"{options.family}.toml").write_text("\n".join([*lines, ""]), "utf-8")


if __name__ == "__main__":
    main()
