"""Predicts which configs are fast, by learning where the schedules' analytic estimate is wrong.

The target is log(measured / estimated), less its mean over the layer. That removes the layer's size and the machine's
speed, so what is learnt on one layer carries over to the next. One XGBoost model learns from the logs, once. A second,
small one learns what the first gets wrong on the layers being tuned, and is cheap enough to train after every round.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tvmops import schedules, targets
from tvmops.errors import InputError
from tvmops.ops import AnyConvolution, ImageOperator, Operator
from tvmops.records import Record
from tvmops.schedules import Config
from tvmops.targets import Target

# Describing a trial takes 0.15 ms, which counts against the budget.
_MAX_HISTORY = 5000

Row = dict[str, float]


class Samples(NamedTuple):
    """The measured configs of one layer."""

    rows: Sequence[Row]
    times: Sequence[float]  # in any one unit


def describe(op: Operator, target: Target, threads: int, configs: Iterable[Config]) -> list[Row]:
    layer: Row = {"layer.threads": threads, "layer.lanes": target.isa.lanes, "layer.registers": target.isa.registers}
    layer |= {"layer.bytes": op.traffic, f"layer.{op.inputs[0].dtype}": 1, f"layer.{op.kind}": 1}
    if isinstance(op, ImageOperator):
        layer |= {"layer.pixels": op.output.pixels, "layer.channels": op.output.channels, f"layer.{op.layout}": 1}
    if isinstance(op, AnyConvolution):
        layer |= {"layer.reduction": op.reduction, "layer.stride": op.stride[1]}
    return [layer | schedules.features(op, target, config, threads) for config in configs]


def history_samples(records: Iterable[Record], target: Target, ops: Collection[Operator]) -> list[Samples]:
    """The trials to learn from for tuning `ops`, by layer: the most alike, and of those the newest."""
    shapes, dtypes = {(op.kind, op.inputs[0].shape) for op in ops}, {op.inputs[0].dtype for op in ops}
    kinds = {kind for kind, _ in shapes}

    def likeness(record: Record) -> tuple[bool, ...]:
        kind, x = record.op.kind, record.op.inputs[0]
        return kind in kinds, record.target == target.name, x.dtype in dtypes, (kind, x.shape) in shapes

    layers: dict[tuple[Operator, str, int, str], dict[Config, float]] = defaultdict(dict)
    trials = [record for record in records if record.kind == "trial" and record.is_current]
    # A CPU teaches nothing about a GPU.
    apis = {name: targets.api_of(name) for name in {record.target for record in trials}}
    trials = [record for record in trials if apis[record.target] == targets.api_of(target.name)]
    for record in sorted(trials, key=likeness)[-_MAX_HISTORY:]:
        layers[record.op, record.target, record.threads, record.device][record.config] = record.relative
    samples = []
    for (op, name, threads, _), times in layers.items():
        try:
            measured_on = target if name == target.name else targets.get_target(name)
        except InputError:
            continue
        legal = [config for config in times if schedules.is_legal(op, measured_on, config)]
        samples.append(Samples(describe(op, measured_on, threads, legal), [times[config] for config in legal]))
    return samples


class CostModel:
    def __init__(self, history: Sequence[Samples]) -> None:
        self._stages: list[_Trees] = []
        self._stages.append(self._fit(history, rounds=120, depth=6, rate=0.1, leaf=3))

    def update(self, current: Sequence[Samples]) -> None:
        """Learns from all trials so far of the layers being tuned."""
        del self._stages[1:]
        self._stages.append(self._fit(current, rounds=30, depth=4, rate=0.2, leaf=1))

    def predict(self, rows: Sequence[Row]) -> np.ndarray:
        """The logarithm of each config's time, plus a constant of the layer."""
        return sum((stage.predict(rows) for stage in self._stages), np.log([row["estimate"] for row in rows]))

    def _fit(self, layers: Sequence[Samples], rounds: int, depth: int, rate: float, leaf: int) -> "_Trees":
        layers = [layer for layer in layers if len(layer.rows) > 1]
        rows = [row for layer in layers for row in layer.rows]
        if not rows:
            return _Trees([], None)
        predictions = np.split(self.predict(rows), np.cumsum([len(layer.rows) for layer in layers])[:-1])
        errors, weights = [], []
        for layer, predicted in zip(layers, predictions, strict=True):
            # Telling the good configs apart matters; how bad the bad ones are does not.
            weight = np.maximum(min(layer.times) / np.array(layer.times), 0.3)
            error = np.log(layer.times) - predicted
            errors.append(np.clip(error - np.average(error, weights=weight), -1, 1))
            weights.append(weight)
        # Loaded only now, which takes most of a second, while the compilers are starting too.
        import xgboost

        columns = sorted({name for row in rows for name in row})
        data = xgboost.DMatrix(
            _matrix(rows, columns), np.concatenate(errors), weight=np.concatenate(weights), nthread=1
        )
        # One thread: idle OpenMP threads would spin while kernels are timed.
        settings = {"max_depth": depth, "eta": rate, "min_child_weight": leaf / 2, "base_score": 0, "nthread": 1}
        return _Trees(columns, xgboost.train(settings | {"colsample_bynode": 0.5, "max_bin": 64}, data, rounds))


class _Trees(NamedTuple):
    columns: list[str]
    booster: Any  # None where there was nothing to learn from

    def predict(self, rows: Sequence[Row]) -> np.ndarray:
        if self.booster is None:
            return np.zeros(len(rows))
        return self.booster.inplace_predict(_matrix(rows, self.columns))


def _matrix(rows: Sequence[Row], columns: Sequence[str]) -> np.ndarray:
    place = {name: index for index, name in enumerate(columns)}
    # Unknown features land in a last column, which is dropped.
    matrix = np.full((len(rows), len(columns) + 1), math.nan, "float32")
    for values, row in zip(matrix, rows, strict=True):
        values[[place.get(name, -1) for name in row]] = list(row.values())
    return np.ascontiguousarray(matrix[:, :-1])
