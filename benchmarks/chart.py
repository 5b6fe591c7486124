"""Draws the README's chart from the table of models in docs/performance.md."""

import argparse
import re
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"


def speed_ups() -> dict[str, list[float]]:
    """Of each model over its fastest rival, on one thread and on two."""
    table = (DOCS / "performance.md").read_text("utf-8").partition("| On Zen 3 |")[2].partition("\n\n")[0]
    found = {}
    for name, _, *rivals in (row.strip("| ").split("|") for row in table.splitlines()[2:]):
        ratios = [list(map(float, pair)) for cell in rivals for pair in re.findall(r"([\d.]+) / ([\d.]+)", cell)]
        if not name.startswith("with "):
            found[name.strip()] = list(map(min, zip(*ratios, strict=True)))
    return dict(sorted(found.items(), key=lambda item: -item[1][0]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chart", nargs="?", type=Path, default=DOCS / "speedup.svg")
    models, figure = speed_ups(), Figure(figsize=(8, 6.5), layout="constrained")
    axes = figure.subplots()
    for column, (label, colour) in enumerate((("One thread", "#3b78b5"), ("Two threads", "#b5c4d4"))):
        places = [row + 0.4 * column - 0.2 for row in range(len(models))]
        bars = axes.barh(places, [ratios[column] for ratios in models.values()], 0.4, color=colour, label=label)
        axes.bar_label(bars, fmt="%.2f×", padding=2, fontsize=7)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(models)), list(models))
    axes.set(xlabel="The fastest rival's time over tvmops's. Right of the line, tvmops is faster", xmargin=0.08)
    axes.set_ylim(len(models) - 0.4, -0.6)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.suptitle("Speed of tvmops on whole models, AMD Zen 3")
    # Text as outlines, since a viewer's wider font would run off the figure.
    with matplotlib.rc_context({"svg.fonttype": "path", "svg.hashsalt": "tvmops"}):
        figure.savefig(parser.parse_args().chart, metadata={"Date": None})


if __name__ == "__main__":
    main()
