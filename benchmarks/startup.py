"""Times what a user waits for before a kernel runs, and what a call from Python adds."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial

import tvmops
from tvmops.bench.kernels import compare, kernel_timer
from tvmops.testing.image_case import ImageCase
from tvmops.tuning.site import open_site
from tvmops.tuning.timing import time_calls

BUILD = """
import time, numpy, tvmops
{prelude}
op = tvmops.Conv2d((1, {side}, {side}, 64), out_channels=64, kernel=3, padding="same", activation="relu")
weights, build = numpy.ones(op.weight_shape, "float32"), tvmops.build
start = time.perf_counter()
build(op, weights)
print(time.perf_counter() - start)
"""


def python(*arguments: str) -> str:
    return subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def process_seconds(*arguments: str) -> float:
    start = time.perf_counter()
    python(*arguments)
    return time.perf_counter() - start


def build_seconds(side: int, prelude: str = "") -> float:
    return float(python("-c", BUILD.format(side=side, prelude=prelude)))


def show_call_cost() -> None:
    case = ImageCase(tvmops.Conv2d((1, 1, 1, 8), out_channels=8, kernel=1))
    kernel, x = tvmops.build(case.op, case.weights, case.bias, threads=1), case.input.reshape(case.op.input_shape)
    calls = partial(kernel, x), partial(kernel, x, kernel(x))
    with open_site(None, "native", 1) as site, kernel_timer(site, case, kernel.config) as in_c:
        bare, fresh, given = compare([in_c, *(partial(time_calls, call) for call in calls)], 0.5)
    print(f"a call adds {(fresh - bare) * 1e6:.2f} µs, or {(given - bare) * 1e6:.2f} µs with out=")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="each figure is the median of this many new processes")
    runs = range(parser.parse_args().runs)
    steps = {
        "python, for comparison": lambda _: process_seconds("-c", "pass"),
        "import tvmops": lambda _: process_seconds("-c", "import tvmops"),
        "tvmops --help": lambda _: process_seconds("-m", "tvmops", "--help"),
        "build, loading TVM": lambda run: build_seconds(56 + run),
        "build, TVM loaded": lambda run: build_seconds(55 - run, "import tvmops.backends.cpu.lowering"),
        "build, cached": lambda run: build_seconds(56 + run),
    }
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TVMOPS_CACHE_DIR"] = cache
        show_call_cost()
        for name, step in steps.items():
            print(f"{name:24}{statistics.median(map(step, runs)) * 1e3:7.0f} ms", flush=True)


if __name__ == "__main__":
    main()
