"""Times other forms of a layer in turns with its plain one. Each uses the config that `build` would."""

import argparse
import contextlib
import ctypes
import statistics
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import tvmops
from tvmops.bench.kernels import compare, kernel_timer
from tvmops.bench.tables import brief
from tvmops.ops import Conv2d, Operator
from tvmops.records import choose
from tvmops.testing.image_case import ImageCase
from tvmops.toolchain.compilers import find_toolchain
from tvmops.tuning.site import Site, open_site
from tvmops.tuning.timing import Timer, time_calls
from tvmops.workloads.forms import in_dtype, in_layout

FIXED_POINT = [
    Conv2d(shape, layout="NCHW", out_channels=filters, kernel=kernel, dtype=dtype, quant=tvmops.FixedPoint(bits))
    for shape, filters, kernel in (((1, 8, 35, 33), 16, 3), ((1, 64, 28, 28), 64, 1), ((1, 32, 30, 30), 32, 3))
    for dtype, bits in (("int8", 5), ("int16", 10))
]


def forms_of(op: Operator) -> dict[str, Operator]:
    forms = {"plain": op, "float16": in_dtype(op, "float16"), "NCHW": in_layout(op, "NCHW"), "resizable": op}
    if isinstance(op, Conv2d) and op.can_be_sparse and op.output.pixels > 1:
        forms |= {"80% sparse": op.replace(sparsity=0.8), "80% sparse NCHW": forms["NCHW"].replace(sparsity=0.8)}
    return forms


@contextlib.contextmanager
def plain_loop(site: Site, case: ImageCase) -> Iterator[Timer]:
    """The baseline for fixed point: what one would write by hand, compiled with -O2."""
    op, bits = case.op, 8 * case.input.itemsize
    sizes = {"C": op.input.channels, "H": op.input.height, "W": op.input.width, "K": op.filters, "R": op.kernel[0]}
    macros = sizes | {"T": f"int{bits}_t", "BITS": bits, "P": op.quant.fractional_bits}
    source = Path(__file__).with_name("fixed_point.c").read_text()
    with find_toolchain(site.target.arch).workshop({"loop.c": source}) as shop:
        shop.link("-shared", shop.compile("loop.c", *(f"-D{name}={value}" for name, value in macros.items())))
        library = ctypes.CDLL(str(shop.folder / "linked"))
    y = case.poisoned_output()
    call = partial(
        library.convolve, *(ctypes.c_void_p(a.ctypes.data) for a in (case.input, case.weights, case.bias, y))
    )
    call()
    case.check(y, tvmops.Config("plain loop"))
    yield partial(time_calls, call)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["mobilenet_v2", "resnet18"])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--log", type=Path)
    parser.add_argument("--budget", type=float, help="first tune all forms for this many seconds in all")
    parser.add_argument("--time", type=float, default=0.5, help="seconds of timing a layer")
    options = parser.parse_args()
    layers = [forms_of(layer.op) for layer in tvmops.load_workload(*options.workloads)]
    if options.budget:
        ops = [op for forms in layers for op in forms.values()] + FIXED_POINT
        tvmops.tune(ops, threads=options.threads, budget=options.budget, log=options.log)
    speeds = defaultdict(list)

    def timer(case: ImageCase, resizable: bool = False) -> contextlib.AbstractContextManager[Timer]:
        return kernel_timer(site, case, choose(case.op, site.target, site.threads, options.log).config, resizable)

    def show(op: Operator, timers: dict[str, contextlib.AbstractContextManager[Timer]]) -> None:
        with contextlib.ExitStack() as stack:
            baseline, *times = compare([stack.enter_context(timer) for timer in timers.values()], options.time)
        for name, seconds in zip(list(timers)[1:], times, strict=True):
            speeds[name].append(baseline / seconds)
        print(
            f"{brief(op):36}", *(f"{name} {speeds[name][-1]:.2f}×" for name in list(timers)[1:]), sep="  ", flush=True
        )

    with open_site(None, "native", options.threads) as site:
        for forms in layers:
            show(forms["plain"], {name: timer(ImageCase(op), name == "resizable") for name, op in forms.items()})
        for case in map(ImageCase, FIXED_POINT):
            show(case.op, {"loop": plain_loop(site, case), "fixed point": timer(case)})
    print("Speed against float32 NHWC, dense and fixed-shape; for fixed point, against the plain loop:")
    for name, ratios in speeds.items():
        print(f"{name:16} geometric mean {statistics.geometric_mean(ratios):.2f}×, worst {min(ratios):.2f}×")


if __name__ == "__main__":
    main()
