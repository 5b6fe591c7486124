"""Times the generic CPU schedule, untuned: memory-bound definitions against copying, and products against the peak."""

import argparse
import contextlib
import ctypes
from functools import partial

import numpy as np
from tvm import te, topi

from tvmops import Custom
from tvmops.bench.kernels import compare, kernel_timer
from tvmops.bench.roofline import Roofline
from tvmops.ops import Conv2d, Operator
from tvmops.ops.elementwise.spec import Binary
from tvmops.ops.movement.spec import Pad
from tvmops.ops.resize.spec import Resize
from tvmops.schedules import default_config
from tvmops.testing.cases import case_for
from tvmops.tuning.site import Site, open_site
from tvmops.tuning.timing import time_calls


def matmul(a: te.Tensor, b: te.Tensor) -> te.Tensor:
    k = te.reduce_axis((0, a.shape[1]))
    return te.compute((a.shape[0], b.shape[1]), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))


def layer_norm(x: te.Tensor, scale: te.Tensor, shift: te.Tensor) -> te.Tensor:
    return topi.nn.layer_norm(x, scale, shift, [-1])


def memory_bound(side: int, channels: int) -> dict[str, Operator]:
    nhwc, nchw, half = (1, side, side, channels), (1, channels, side, side), side // 2
    return {
        "add, NHWC + C": Binary(nhwc, operand_shape=(1, 1, 1, channels), function="add"),
        "multiply, NCHW × C": Binary(nchw, operand_shape=(1, channels, 1, 1), function="multiply"),
        "a × b + c, three broadcasts": Custom(lambda a, b, c: a * b + c, [nhwc, (side, 1, 1), (side, channels)]),
        "nearest 2×, NHWC": Resize((1, half, half, channels), shape=nhwc, mode="floor", coordinates="asymmetric"),
        "nearest 2×, NCHW": Resize((1, channels, half, half), shape=nchw, mode="floor", coordinates="asymmetric"),
        "linear 2×, NHWC": Resize((1, half, half, channels), shape=nhwc, mode="linear"),
        "linear 2×, NCHW": Resize((1, channels, half, half), shape=nchw, mode="linear"),
        "pad, NHWC": Pad(nhwc, before=(0, 1, 1, 0), after=(0, 1, 1, 0)),
        "pad, NCHW": Pad(nchw, before=(0, 0, 1, 1), after=(0, 0, 1, 1)),
        "layer normalization": Custom(layer_norm, [(side * side // 4, 4 * channels), *[(4 * channels,)] * 2]),
    }


def timer(site: Site, op: Operator) -> contextlib.AbstractContextManager:
    op = op.with_strides(op.inputs, op.outputs)
    return kernel_timer(site, case_for(op), default_config(op, site.target, site.threads))


def share_of_copying(site: Site, op: Operator, seconds: float) -> float:
    """Against a `memmove` that reads and writes as many bytes in all."""
    source, destination = np.ones((2, op.traffic // 2), "uint8")
    copy = partial(ctypes.memmove, destination.ctypes.data, source.ctypes.data, source.nbytes)
    with timer(site, op) as ours:
        own, copying = compare([ours, partial(time_calls, copy)], seconds)
    return copying / own


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time", type=float, default=0.3, help="seconds of timing each")
    parser.add_argument("--only", default="", help="the definitions with this in their name")
    options = parser.parse_args()
    seconds = options.time
    sizes = (28, 72), (80, 64), (320, 40)
    with open_site(None, "native", 1) as site:
        print(f"{'share of copying speed':30}", *(f"{f'{side}×{side}×{channels}':>12}" for side, channels in sizes))
        columns = [memory_bound(*size) for size in sizes]
        for name in (name for name in columns[0] if options.only in name):
            print(f"{name:30}", *(f"{share_of_copying(site, ops[name], seconds):12.0%}" for ops in columns), flush=True)
        peak = Roofline(site).peak(Conv2d((1, 1, 1, 1), out_channels=1, kernel=1))
        for rows, depth, columns in (256, 256, 256), (197, 64, 197), (50, 1000, 333):
            with timer(site, op := Custom(matmul, [(rows, depth), (depth, columns)], reference=np.matmul)) as ours:
                rate = op.flop / compare([ours], seconds)[0]
            print(f"matrix product {rows}×{depth}×{columns}: {rate / 1e9:.0f} GFLOP/s, {rate / peak:.0%} of the peak")


if __name__ == "__main__":
    main()
