"""Times this tvmops in turns with another version, through Python, on the distinct layers of workloads and on models.

    pip install --no-deps --target old OLD_CHECKOUT
    python benchmarks/regression.py old mobilenet_v2 resnet18 model.onnx

Both run untuned, unless --shipped-logs. Above 1, this version is the faster.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import tvmops
from tvmops.bench.kernels import compare
from tvmops.bench.tables import brief
from tvmops.tuning.timing import Timer

# It uses only what every release has. Each line is a count of runs to time, or else what to build.
SERVER = """
import sys, time, numpy as np, tvmops
from tvmops import *
threads, is_tuned = map(int, sys.argv[1:])
for line in sys.stdin:
    if line.strip().isdigit():
        run(*inputs, out=out)
        start = time.perf_counter()
        for _ in range(int(line)):
            run(*inputs, out=out)
        print((time.perf_counter() - start) / int(line), flush=True)
        continue
    work, rng = eval(line), np.random.default_rng(0)
    if isinstance(work, Model):
        run, ports = build(work, threads=threads), [(x.shape, x.number.dtype) for x in work.inputs]
    else:
        weights = [rng.normal(0, 2, work.weight_shape).astype(work.dtype)] if hasattr(work, "weight_shape") else []
        config = None if is_tuned else configs(work, threads=threads)[0]
        run, ports = build(work, *weights, threads=threads, config=config), [(work.input_shape, work.dtype)]
    inputs = [rng.uniform(1, 9, shape).astype(dtype) for shape, dtype in ports]
    out = run(*inputs)
    print(0, flush=True)
"""


@contextlib.contextmanager
def server(folder: Path | None, options: argparse.Namespace) -> Iterator[Timer]:
    command = [sys.executable, "-P", "-c", SERVER, str(options.threads), str(int(options.shipped_logs))]
    environment = os.environ | ({"PYTHONPATH": str(folder.resolve())} if folder else {})
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as process:

        def ask(line: object) -> float:
            print(line, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield ask


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", type=Path, help="the folder that holds the other version's package")
    parser.add_argument("workloads", nargs="+")
    parser.add_argument("--dtype")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--shipped-logs", action="store_true", help="layers take their configs as models do")
    parser.add_argument("--time", type=float, default=0.3, help="seconds of timing each")
    options = parser.parse_args()
    files = [name for name in options.workloads if name.endswith((".onnx", ".tflite"))]
    work = {f"load_model({name!r})": Path(name).name for name in files}
    if names := [name for name in options.workloads if name not in files]:
        work |= {repr(layer.op): brief(layer.op) for layer in tvmops.load_workload(*names, dtype=options.dtype)}
    ratios = []
    with server(None, options) as ours, server(options.other, options) as theirs:
        for code, name in work.items():
            ours(code), theirs(code)
            own, other = compare([ours, theirs], options.time)
            ratios.append(other / own)
            print(f"{name:50}{own * 1e6:10,.1f} µs {ratios[-1]:6.2f}×", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.3f}×, worst {min(ratios):.2f}×")


if __name__ == "__main__":
    main()
