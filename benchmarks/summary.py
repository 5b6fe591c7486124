"""Turns the --json files of `tvmops bench` into the table and the chart of docs/performance.md."""

import argparse
import json
import math
import statistics
from collections import defaultdict
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

CHARTED = ["3x3", "large kernel", "depthwise", "narrow groups", "stem", "strided", "pointwise"]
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


def draw(speedups: Speedups, path: Path) -> None:
    """For the fewest threads among the reports."""
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    threads = min(threads for by_threads in speedups.values() for threads in by_threads)
    for axes, dtype in zip(figure.subplots(1, 2, sharey=True), ("float32", "int8"), strict=True):
        for offset, rival, label, colour in (
            (-0.2, "xnnpack", "XNNPACK", "#3b78b5"),
            (0.2, "fastest", "the fastest rival of each layer", "#b5c4d4"),
        ):
            runs = (speedups[f"{dtype} {kind}"][threads] for kind in CHARTED)
            ratios = [mean(run, rival) if run else math.nan for run in runs]
            bars = axes.barh([row + offset for row in range(len(ratios))], ratios, 0.4, color=colour, label=label)
            axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_yticks(range(len(CHARTED)), [kind.replace("x3", "×3") for kind in CHARTED])
        title = f"{dtype}, {threads} thread{'s' * (threads > 1)}: times as fast as"
        axes.set(title=title, ylim=(len(CHARTED) - 0.5, -0.5), xmargin=0.1)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(loc="lower right", frameon=False, fontsize=8)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tvmops"}):
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", nargs="+", type=Path)
    parser.add_argument("--chart", type=Path, help="the SVG file to write")
    options = parser.parse_args()
    speedups = read(options.reports)
    print_table(speedups)
    if options.chart:
        draw(speedups, options.chart)


if __name__ == "__main__":
    main()
