"""Turns the --json files of `tvmops bench` into the tables of layers in docs/performance.md."""

import argparse
import json
import statistics
from collections import defaultdict
from pathlib import Path

Speedups = dict[str, dict[int, list[dict[str, float]]]]


def read(paths: list[Path]) -> Speedups:
    """By kind and thread count. A layer that several networks share counts once."""
    speedups: Speedups = defaultdict(lambda: defaultdict(list))
    for report in (json.loads(path.read_text("utf-8")) for path in paths):
        for layer in {json.dumps(layer["op"]): layer for layer in report["layers"]}.values():
            speedups[layer["kind"]][report["threads"]].append(layer["speedups"])
    return speedups


def mean(layers: list[dict[str, float]], rival: str) -> float:
    return statistics.geometric_mean(layer[rival] for layer in layers if rival in layer)


def print_table(speedups: Speedups) -> None:
    print("| Layers | Count | XNNPACK | Fastest rival | Worst against XNNPACK | Worst against fastest |")
    print("|---" * 6 + "|")
    for kind, by_threads in sorted(speedups.items()):
        runs = [by_threads[threads] for threads in sorted(by_threads)]
        means = (" / ".join(f"{mean(run, rival):.2f}" for run in runs) for rival in ("xnnpack", "fastest"))
        worst = (
            " / ".join(f"{min(layer[rival] for layer in run if rival in layer):.2f}" for run in runs)
            for rival in ("xnnpack", "fastest")
        )
        print(f"| {kind} | {len(runs[0])} | {' | '.join([*means, *worst])} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", nargs="+", type=Path)
    print_table(read(parser.parse_args().reports))


if __name__ == "__main__":
    main()
