"""Looks for performance cliffs on shapes that nobody tuned for. Exits with 1 if it finds any.

Each run draws new operators; `--seed` repeats one. The seed also fixes each operator by its number, for `--only`.
"""

import argparse
import ctypes
import math
import secrets
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import tvmops
from tvmops.bench.benchmark import Benchmark, open_benchmark
from tvmops.bench.kernels import compare, time_kernels
from tvmops.bench.results import FASTEST, LayerResult
from tvmops.bench.roofline import Roofline
from tvmops.cli.bench import print_report
from tvmops.graph.layer import Layer
from tvmops.library.compiler import plan_for
from tvmops.ops import Convolution, Operator
from tvmops.records import choose
from tvmops.testing.image_case import ImageCase
from tvmops.tuning.site import Site
from tvmops.tuning.timing import time_calls, warm_time
from tvmops.workloads.forms import in_dtype, in_layout

MAX_FLOP, MAX_BYTES = 6e9, 2e8
# Below this, a time is mostly the call.
TINY_SECONDS = 3e-6
LOWEST_ROOFLINE_SHARE = 0.25
WORST_SCALING = 2


def draw(rng: np.random.Generator, is_wanted: Callable[[Operator], bool]) -> Operator:
    while True:
        try:
            op = _draw_any(rng)
        except tvmops.InputError:
            continue
        if op.flop <= MAX_FLOP and op.traffic <= MAX_BYTES and is_wanted(op):
            return op


def _draw_any(rng: np.random.Generator) -> Operator:
    def size(most: int) -> int:
        return int((most + 1) ** rng.random())

    def pick(*options):
        return options[rng.integers(len(options))]

    def channels(most: int) -> int:
        """Powers of two collide in caches, and three channels fill no vector."""
        return pick(size(most), size(most), 1 << size(most).bit_length() - 1, min(3, most))

    side, video = pick(2 + size(200), 2 + size(200), 2 << size(7)), pick((360, 640), (720, 1280), (1080, 1920))
    height, width = pick((side, side), (side, side), (2 + size(200), 2 + size(200)), (1, 50 + size(16000)), video)
    shape = (pick(1, 1, 1, size(32)), height, width, channels(2048))
    kernel = (1, pick(1, 3, 5, 9, 15)) if height == 1 else pick(1, 1, 3, 3, 3, 5, 7, (1, 7), (7, 1))
    window = {"kernel": kernel, "stride": pick(1, 1, 1, 2), "dilation": pick(1, 1, 1, 1, 2, 4), "padding": "same"}
    groups = pick(1, 1, 1, 1 + size(31))
    grouped_shape = (*shape[:3], groups * math.ceil(shape[3] / groups))
    filters = groups * channels(2048 // groups)
    conv = partial(tvmops.Conv2d, grouped_shape, out_channels=filters, groups=groups, activation="relu", **window)
    depthwise = partial(tvmops.DepthwiseConv2d, shape, multiplier=pick(1, 1, 1, 2, 3), activation="relu", **window)
    im2col, pool = partial(tvmops.Im2Col, shape, **window), partial(tvmops.GlobalAvgPool, shape)
    spread = {"kernel": pick(2, 3, 4), "stride": 2, "activation": "relu"}
    transposed = partial(tvmops.ConvTranspose2d, shape, out_channels=channels(512), **spread)
    op = pick(conv, conv, conv, conv, depthwise, depthwise, transposed, im2col, pool)()
    dtype = pick("float32", "float32", "float32", "float16", "int8", "int8", "uint8", "int16")
    return in_dtype(in_layout(op, pick("NHWC", "NHWC", "NCHW")), dtype)


def speed_cliffs(result: LayerResult) -> list[str]:
    if result.seconds < TINY_SECONDS:
        return []
    rival, bar = (FASTEST, 0.9) if result.op.is_float else ("xnnpack", 1.0)
    rival, bar = ("memcpy", 0.7) if result.op.kind == "im2col" else (rival, bar)
    speedup, share = result.speedups.get(rival, math.inf), result.roofline_share or 1
    return [f"{speedup:.2f}× {rival}"] * (speedup < bar) + [f"{share:.0%} of roofline"] * (
        share < LOWEST_ROOFLINE_SHARE
    )


def interface_cliffs(site: Site, case: ImageCase, seconds: float) -> list[str]:
    """Checks the Python call and an exported library, and times them in turns with the bare kernel."""
    op, y = case.op, case.poisoned_output()
    kernel = tvmops.build(op, case.weights, case.bias, threads=site.threads)
    python_call = partial(kernel, case.input.reshape(op.input_shape), y.reshape(op.output_shape))
    with tempfile.TemporaryDirectory() as folder:
        tvmops.export(op, folder, name="layer", weights=case.weights, bias=case.bias, config=kernel.config)
        library, handle = ctypes.CDLL(str(Path(folder, "liblayer.so"))), ctypes.c_void_p()
    if status := library.layer_create(ctypes.byref(handle), site.threads):
        return [f"layer_create returned {status}"]
    c_call = partial(library.layer_run, handle, *(ctypes.c_void_p(array.ctypes.data) for array in (case.input, y)))
    for call in python_call, c_call:
        y[...] = case.poisoned_output()
        call()
        case.check(y, kernel.config)
    timers = [partial(warm_time, partial(time_calls, call)) for call in (python_call, c_call)]
    times = dict(zip(("Python", "the export"), compare(timers, seconds), strict=True))
    library.layer_destroy(handle)
    limit = 1.2 * min(times.values()) + TINY_SECONDS
    return [f"{name} takes {time / min(times.values()):.2f}× the other" for name, time in times.items() if time > limit]


def scaling_cliffs(site: Site, roofline: Roofline, op: Operator, seconds: float) -> list[str]:
    large = op.resized(op.input.batch, op.input.height, 10 * op.input.width)
    if large.flop > 3 * MAX_FLOP or large.traffic > MAX_BYTES:
        return []
    kernels = [(ImageCase(each), choose(each, site.target, site.threads).config) for each in (op, large)]
    times = time_kernels(site, kernels, seconds)
    paths = [plan_for(case.op, site.target, config).variants[-1] for case, config in kernels]
    spaces = [int(path.shared_bytes) + int(path.scratch_bytes) for path in paths]
    work = max(large.flop / max(op.flop, 1), large.traffic / op.traffic)
    cliffs = []
    # Ten times the data may leave a cache, which slows any program.
    slowdown = max(roofline.bandwidth(op.traffic) / roofline.bandwidth(large.traffic), 1)
    if times[1] > WORST_SCALING * work * slowdown * max(times[0], TINY_SECONDS / work):
        cliffs.append(f"{times[1] / times[0]:.0f}× the time for {work:.0f}× the work")
    if spaces[1] > WORST_SCALING * max(work * spaces[0], large.traffic):
        cliffs.append(f"workspace grows from {spaces[0]:,} to {spaces[1]:,} bytes")
    return cliffs


def examine(benchmark: Benchmark, op: Operator, seconds: float, only_speed: bool) -> tuple[LayerResult, list[str]]:
    result = benchmark.measure(Layer("random", op))
    if only_speed:
        return result, speed_cliffs(result)
    site, roofline = benchmark.site, benchmark.roofline
    cliffs = speed_cliffs(result) + interface_cliffs(site, ImageCase(op), seconds)
    return result, cliffs + scaling_cliffs(site, roofline, op, seconds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--count", type=int, default=60)
    parser.add_argument("--only", type=int, nargs="+", help="the numbers of the operators to run")
    parser.add_argument("--float-convolutions", action="store_true", help="draw no others, and check only their speed")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--time", type=float, default=0.4, help="seconds of timing for each operator")
    options = parser.parse_args()
    print(f"seed {options.seed}")

    def is_wanted(op: Operator) -> bool:
        return not options.float_convolutions or (isinstance(op, Convolution) and op.dtype == "float32")

    results, flagged = [], 0
    with open_benchmark(threads=options.threads, seconds=options.time) as benchmark:
        for number in options.only or range(options.count):
            op = draw(np.random.default_rng([options.seed, number]), is_wanted)
            try:
                result, cliffs = examine(benchmark, op, options.time / 4, options.float_convolutions)
                results.append(result)
            except Exception as error:  # A compiler fault is a finding too.
                cliffs = [f"{type(error).__name__}: {error}"]
            flagged += bool(cliffs)
            print(f"{number:3} {op}" + "".join(f"\n      CLIFF {cliff}" for cliff in cliffs), flush=True)
        print_report(benchmark.report(results))
    print(f"{flagged} operators have cliffs (seed {options.seed})")
    return int(flagged > 0)


if __name__ == "__main__":
    sys.exit(main())
