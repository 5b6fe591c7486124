"""TVM's own tuner as a baseline: MetaSchedule on stock TOPI layers, against tvmops. One thread; takes minutes."""

import argparse
import os
import tempfile
import time
from functools import partial
from pathlib import Path

# Read when TVM's thread pool starts, also in MetaSchedule's workers.
os.environ["TVM_NUM_THREADS"] = "1"

import numpy as np
import tvm
from tvm import te, topi
from tvm.s_tir import meta_schedule

import tvmops
from tvmops.bench.kernels import compare, kernel_timer
from tvmops.bench.rivals.base import weights_as
from tvmops.bench.tables import brief, microseconds
from tvmops.ops import Convolution
from tvmops.testing.image_case import ImageCase
from tvmops.tuning.site import Site, open_site
from tvmops.tuning.timing import time_calls, warm_time

LAYERS = [
    tvmops.Conv2d((1, 56, 56, 64), out_channels=64, kernel=3, padding="same", activation="relu"),
    tvmops.Conv2d((1, 14, 14, 96), out_channels=576, kernel=1, activation="relu"),
    tvmops.DepthwiseConv2d((1, 56, 56, 144), kernel=3, padding="same", activation="relu"),
]


def metaschedule_call(site: Site, case: ImageCase, trials: int, folder: str) -> partial:
    op: Convolution = case.op
    is_depthwise = op.kind == "depthwise"
    weights = weights_as(op, case.weights, "HWOI" if is_depthwise else "HWIO")
    arrays = [case.input.reshape(op.input_shape), weights, case.bias]
    x, w, b = (te.placeholder(array.shape, name=name) for name, array in zip("xwb", arrays, strict=True))
    convolve = topi.nn.depthwise_conv2d_nhwc if is_depthwise else topi.nn.conv2d_nhwc
    function = te.create_prim_func([x, w, b, topi.nn.relu(convolve(x, w, op.stride, op.pads, op.dilation) + b)])
    target = tvm.target.Target({"kind": "llvm", "mcpu": site.target.cpu, "num-cores": 1})
    database = meta_schedule.tune_tir(
        function,
        target,
        folder,
        max_trials_global=trials,
        # Its workers take most of a minute to import TVM's intrinsics, which the default timeouts do not allow.
        builder=meta_schedule.builder.LocalBuilder(max_workers=site.device.cores, timeout_sec=300),
        runner=meta_schedule.runner.LocalRunner(timeout_sec=300),
    )
    schedule = meta_schedule.tir_integration.compile_tir(database, function, target)
    tensors = [tvm.runtime.tensor(array) for array in (*arrays, np.zeros(op.output_shape, "float32"))]
    call = partial(tvm.compile(schedule.mod, target).jit()["main"], *tensors)
    call()
    case.check(tensors[-1].numpy().ravel(), tvmops.Config("metaschedule"))
    return call


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=128, help="of MetaSchedule, a layer")
    parser.add_argument("--budget", type=float, default=10, help="seconds of tvmops, a layer")
    parser.add_argument("--layers", type=int, nargs="+", default=range(len(LAYERS)), help="which, from 0")
    options = parser.parse_args()
    for case in (ImageCase(LAYERS[index]) for index in options.layers):
        with tempfile.TemporaryDirectory() as folder, open_site(None, "native", 1) as site:
            log = Path(folder, "tvmops.jsonl")
            (tuned,) = tvmops.tune(case.op, threads=1, budget=options.budget, log=log, progress=False)
            start = time.monotonic()
            call = metaschedule_call(site, case, options.trials, folder)
            tuning_seconds = time.monotonic() - start
            with kernel_timer(site, case, tuned.config) as timer:
                ours, theirs = compare([timer, partial(warm_time, partial(time_calls, call))], 1)
        print(
            f"{brief(case.op)}: tvmops {microseconds(ours)} µs after {options.budget:.0f} s;",
            f"MetaSchedule {microseconds(theirs)} µs after {tuning_seconds:.0f} s; {theirs / ours:.2f}×",
            flush=True,
        )


if __name__ == "__main__":
    main()
