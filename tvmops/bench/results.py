"""What a benchmark found, and its summary."""

import dataclasses
import statistics
from collections.abc import Sequence
from typing import Any

from tvmops.ops import ImageOperator, Operator
from tvmops.schedules import Config

FASTEST = "fastest"
# A speed-up that does not round to 1.00.
LOSS = 0.995


@dataclasses.dataclass(frozen=True)
class RivalTime:
    seconds: float
    # Integers: the share of outputs that are off by more than rounding explains. Floats: by 0.1% of the largest.
    wrong_share: float = 0.0
    worst_error: float = 0.0


@dataclasses.dataclass(frozen=True)
class Roof:
    """The limits of the device for one layer."""

    flop_per_second: float | None  # None for operators that multiply nothing
    bytes_per_second: float

    def seconds(self, op: Operator) -> float:
        return max(op.flop / self.flop_per_second if self.flop_per_second else 0, op.traffic / self.bytes_per_second)


@dataclasses.dataclass(frozen=True)
class LayerResult:
    name: str
    op: ImageOperator
    repeats: int
    config: Config
    source: str
    seconds: float
    rivals: dict[str, RivalTime]
    declined: dict[str, str]  # why a rival has no time
    roof: Roof | None
    # The best time as a share of the default's, after each trial in the log.
    tuning_curve: list[float]

    @property
    def kind(self) -> str:
        return f"{self.op.dtype} {self.op.kind}"

    @property
    def speedups(self) -> dict[str, float]:
        """Above 1, tvmops is faster."""
        ratios = {name: rival.seconds / self.seconds for name, rival in self.rivals.items()}
        return ratios | {FASTEST: min(ratios.values())} if ratios else {}

    @property
    def roofline_share(self) -> float | None:
        """Above 1 for a kernel that saves multiplications."""
        return self.roof.seconds(self.op) / self.seconds if self.roof else None

    def to_dict(self) -> dict[str, Any]:
        plain = dataclasses.asdict(self) | {"op": self.op.to_dict(), "config": self.config.to_dict()}
        work = {"kind": self.kind, "flop": self.op.flop, "bytes": self.op.traffic}
        return plain | work | {"speedups": self.speedups, "roofline_share": self.roofline_share}


@dataclasses.dataclass(frozen=True)
class Summary:
    """Geometric means over some layers. Each rival counts on the layers that it has."""

    layers: int
    speedups: dict[str, float]
    worst: float | None  # the lowest speed-up over any rival
    losses: int
    roofline_share: float | None


@dataclasses.dataclass(frozen=True)
class Report:
    device: str
    target: str
    threads: int
    layers: list[LayerResult]

    @property
    def title(self) -> str:
        return f"{self.device} ({self.target}), {self.threads} thread{'s' * (self.threads > 1)}"

    @property
    def rivals(self) -> list[str]:
        return list(dict.fromkeys(name for layer in self.layers for name in layer.rivals))

    def summaries(self) -> dict[str, Summary]:
        """For each kind of layer, and for "all"."""
        kinds = sorted({layer.kind for layer in self.layers})
        groups = {kind: [layer for layer in self.layers if layer.kind == kind] for kind in kinds}
        return {kind: _summarize(layers) for kind, layers in (groups | {"all": self.layers}).items()}

    def notes(self) -> list[str]:
        """What a reader of the figures must know."""
        notes = []
        for name in self.rivals:
            timed = [layer.rivals[name] for layer in self.layers if name in layer.rivals]
            if wrong := [rival for rival in timed if rival.wrong_share]:
                share, worst = max(rival.wrong_share for rival in wrong), max(rival.worst_error for rival in wrong)
                extent = f"up to {share:.1%} of outputs are wrong, by up to {worst:.3g}"
                cause = "8-bit kernels that saturate do this, and so do large Winograd tiles in floats"
                notes.append(f"* {name} is not exact on {len(wrong)} of {len(timed)} layers: {extent}; {cause}.")
            if reasons := [layer.declined[name] for layer in self.layers if name in layer.declined]:
                why = "; ".join(list(dict.fromkeys(reasons))[:3])
                notes.append(f"{name} has no time for {len(reasons)} of {len(self.layers)} layers: {why}.")
        if untuned := sum(layer.source == "default" for layer in self.layers):
            notes.append(f"{untuned} of {len(self.layers)} layers are untuned; `tvmops tune` may speed them up.")
        return notes

    def to_dict(self) -> dict[str, Any]:
        where = {"device": self.device, "target": self.target, "threads": self.threads}
        summaries = {kind: dataclasses.asdict(summary) for kind, summary in self.summaries().items()}
        return where | {"summary": summaries, "layers": [layer.to_dict() for layer in self.layers]}


def _summarize(layers: Sequence[LayerResult]) -> Summary:
    ratios: dict[str, list[float]] = {}
    for layer in layers:
        for name, ratio in layer.speedups.items():
            ratios.setdefault(name, []).append(ratio)
    means = {name: statistics.geometric_mean(values) for name, values in ratios.items()}
    fastest = ratios.get(FASTEST, [])
    shares = [layer.roofline_share for layer in layers if layer.roofline_share]
    roofline_share = statistics.geometric_mean(shares) if shares else None
    return Summary(
        len(layers), means, min(fastest, default=None), sum(ratio < LOSS for ratio in fastest), roofline_share
    )
