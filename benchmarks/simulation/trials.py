"""Estimated cycles of many configs of random small layers, to fit a cost table to."""

import json
import random

from simulation.sampling import estimate_requests
from tvmops import Conv2d, DepthwiseConv2d, schedules
from tvmops.graph.nodes import SingleOperator
from tvmops.library.compiler import Request
from tvmops.ops import operator_from_dict
from tvmops.targets import get_target
from tvmops.workloads.forms import in_dtype, in_halves, in_layout

_WINDOWS = 24
# Few instructions depend on these, and the simulation has no caches.
_BLOCK_KNOBS = ("pixel_blocks", "column_blocks", "filter_blocks", "batch")


def random_layer(rng, target):
    def channels(most):
        return rng.randrange(8, most, 8) if rng.random() < 0.85 else rng.randrange(2, 30)

    shape = (1, rng.randrange(5, 21), rng.randrange(5, 27))
    fields = {"padding": "same", "activation": rng.choice([None, "relu6", "relu6"])}
    window = {"kernel": rng.choice([3, 3, 3, 5]), "stride": rng.choice([1, 1, 2]), **fields}
    op = rng.choice(
        [Conv2d((*shape, channels(rng.choice([40, 400]))), out_channels=channels(150), kernel=1, **fields)] * 7
        + [DepthwiseConv2d((*shape, channels(130)), **window)] * 7
        + [Conv2d((*shape, channels(80)), out_channels=channels(80), **window)] * 4
        + [Conv2d((1, 40, 44, 3), out_channels=channels(50), **window)] * 2
        + [Conv2d((*shape, 48), out_channels=48, groups=rng.choice([2, 6, 12]), **window)]
    )
    op = in_layout(op, "NCHW") if rng.random() < 0.08 else op
    form = rng.choice(
        ["int8", "int8", "int8", "float32", "float32", *["float16"] * ("fullfp16" in target.isa.features)]
    )
    if form != "int8":
        return in_halves(op) if form == "float16" else op
    op = in_dtype(op, form)
    return op.replace(quant=op.quant.replace(rounding="tflite"))


def _candidates(op, target, rng, count):
    """Each algorithm's best guess, and others that lean towards the good ones."""
    distinct = {}
    for config in schedules.configs(op, target):
        if config.algorithm != "generic":
            distinct.setdefault(
                (config.algorithm, *(knob for knob in config.knobs if knob[0] not in _BLOCK_KNOBS)), config
            )
    ranked = list(distinct.values())
    guesses = list({config.algorithm: config for config in reversed(ranked)}.values())
    return list(dict.fromkeys(guesses + [ranked[int(len(ranked) * rng.random() ** 3)] for _ in range(count)]))


def simulated_trials(core, layers, folder):
    """(operator, config, cycles). `folder` keeps them, and each call adds so many layers."""
    kept, target = folder / f"trials-{core.replace(':', '-')}.json", get_target(core)
    rows = json.loads(kept.read_text()) if kept.exists() else []
    rng = random.Random(len(rows))
    ops = [random_layer(rng, target) for _ in range(layers)]
    pairs = [(op, config) for op in ops for config in _candidates(op, target, rng, 8)]
    estimates = estimate_requests(
        core, [Request(SingleOperator(op), target, [config]) for op, config in pairs], _WINDOWS
    )
    rows += [[op.to_dict(), config.to_dict(), x.cycles] for (op, config), x in zip(pairs, estimates, strict=True)]
    folder.mkdir(parents=True, exist_ok=True)
    kept.write_text(json.dumps(rows))
    return [(operator_from_dict(op), schedules.Config.from_dict(config), cycles) for op, config, cycles in rows]
