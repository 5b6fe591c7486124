"""A report's charts, as SVG."""

import io
import statistics
from collections.abc import Iterator
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from tvmops.bench.results import FASTEST, Report
from tvmops.bench.tables import brief

_WIN, _LOSS, _FAINT = "#8fb8e0", "#e8867c", "#aab2bb"
_MARKERS = "osD^v"
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tvmops",
    "font.size": 9,
    "font.family": "sans-serif",
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def charts(report: Report) -> Iterator[tuple[str, str, str]]:
    """The title, caption and SVG of each chart for which the report has data."""
    with matplotlib.rc_context(_STYLE):
        if report.rivals:
            caption = "Bars: against the fastest rival of each layer. Right of 1×, tvmops is faster."
            yield "Speed-up per layer", caption, _svg(_speedups(report))
        if any(layer.roof and layer.op.flop for layer in report.layers):
            caption = (
                "Slopes: the bandwidth measured at each working-set size. Levels: the peak of each dtype. "
                "Operations are those of the plain definition, so Winograd and sparse kernels can pass the peak."
            )
            yield "Roofline", caption, _svg(_roofline(report))
        if any(layer.tuning_curve for layer in report.layers):
            yield "Tuning", "The best trial so far of each layer, and the geometric mean.", _svg(_tuning(report))


def _speedups(report: Report) -> Axes:
    layers = [layer for layer in report.layers if layer.rivals]
    axes = _axes(1.2 + 0.2 * len(layers))
    ratios = np.array([layer.speedups[FASTEST] for layer in layers])
    axes.barh(range(len(layers)), ratios - 1, left=1, color=np.where(ratios < 1, _LOSS, _WIN), height=0.7)
    for index, name in enumerate(report.rivals):
        against = [layer.speedups.get(name, np.nan) for layer in layers]
        axes.plot(against, range(len(layers)), _MARKERS[index % len(_MARKERS)], markersize=3.5, label=name)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(layers)), [brief(layer.op) for layer in layers])
    axes.set(xscale="log", ylim=(len(layers) - 0.4, -0.6))
    _plain_ticks(axes.xaxis, "×", (1, 1.5, 2, 3, 5, 7))
    axes.grid(axis="x", color="#e4e8ec")
    axes.set_axisbelow(True)
    axes.legend(ncols=5, loc="lower center", bbox_to_anchor=(0.5, 1))
    return axes


def _roofline(report: Report) -> Axes:
    layers = [layer for layer in report.layers if layer.roof and layer.op.flop]
    roofs = [layer.roof for layer in layers if layer.roof]
    intensity = np.array([layer.op.flop / layer.op.traffic for layer in layers])
    speed = np.array([layer.op.flop / layer.seconds / 1e9 for layer in layers])
    axes = _axes(4.5)
    rates = {
        layer.op.dtype: roof.flop_per_second for layer, roof in zip(layers, roofs, strict=True) if roof.flop_per_second
    }
    peaks = [rate / 1e9 for rate in rates.values()]
    across = np.geomspace(intensity.min() / 2, intensity.max() * 2, 200)
    for bandwidth in {roof.bytes_per_second / 1e9 for roof in roofs}:
        axes.plot(across, np.minimum(across * bandwidth, max(peaks, default=np.inf)), color=_FAINT, linewidth=0.8)
    for peak in set(peaks):
        dtypes = ", ".join(dtype for dtype, rate in rates.items() if rate / 1e9 == peak)
        axes.axhline(peak, color="black", linewidth=0.8)
        axes.annotate(f"{dtypes}: {peak:.0f}", (across[0], peak), (3, 3), textcoords="offset points")
    kinds = np.array([layer.kind for layer in layers])
    for index, kind in enumerate(np.unique(kinds)):
        marker = _MARKERS[index // 10 % len(_MARKERS)]
        axes.plot(intensity[kinds == kind], speed[kinds == kind], marker, markersize=5, alpha=0.8, label=kind)
    axes.set(xscale="log", yscale="log", xlabel="Operations per byte", ylabel="GOP/s", xlim=(across[0], across[-1]))
    axes.set_ylim(speed.min() / 2, 1.4 * max(speed.max(), max(peaks, default=0)))
    for axis in axes.xaxis, axes.yaxis:
        _plain_ticks(axis, "", (1, 2, 5))
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return axes


def _tuning(report: Report) -> Axes:
    curves = [1 / np.array(layer.tuning_curve) for layer in report.layers if layer.tuning_curve]
    trials = np.arange(1, max(map(len, curves)) + 1)
    axes = _axes(3.5)
    for curve in curves:
        axes.step(trials[: len(curve)], curve, where="post", color=_FAINT, linewidth=0.7)
    mean = [statistics.geometric_mean(curve[:count][-1] for curve in curves) for count in trials]
    axes.step(trials, mean, where="post", color="#1f6fb8", linewidth=2)
    axes.set(xlabel="Trials", ylabel="Speed over the default config")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return axes


def _axes(height: float) -> Axes:
    return Figure(figsize=(9, height), layout="constrained").subplots()


def _plain_ticks(axis: matplotlib.axis.Axis, unit: str, steps: tuple[float, ...]) -> None:
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}{unit}"))
    axis.set_minor_formatter(NullFormatter())


def _svg(axes: Axes) -> str:
    text = io.StringIO()
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "<svg" + text.getvalue().partition("<svg")[2]
