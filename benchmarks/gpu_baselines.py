"""Tuned OpenCL kernels against TVM's dlight default schedule and CLBlast's convolution, all by device events.

"Fallback" is dlight with only its plainest rule, one work item for each output, which suits PoCL better.

Usage: python benchmarks/gpu_baselines.py [--budget SECONDS] [--log FILE]. Needs pyopencl and `apt install libclblast1`.
"""

import argparse
import ctypes
import functools
import math
import re
import statistics
import tempfile

import numpy as np
import pyopencl as cl
import tvm
import tvm_ffi
from tvm import ir, te, tirx
from tvm.s_tir import dlight

import tvmops
from tvmops import reference
from tvmops.bench.kernels import compare, kernel_timer
from tvmops.bench.rivals.base import transposed, weights_as
from tvmops.ops import Convolution
from tvmops.records import choose
from tvmops.testing.image_case import ImageCase
from tvmops.tuning.site import open_site

_SAME = {"kernel": 3, "padding": 1, "activation": "relu"}
LAYERS = {
    "3x3": tvmops.Conv2d((1, 28, 28, 128), out_channels=128, **_SAME),
    "pointwise": tvmops.Conv2d((1, 14, 14, 96), out_channels=576, kernel=1, activation="relu"),
    "stem": tvmops.Conv2d((1, 224, 224, 3), out_channels=32, stride=2, **_SAME),
    "grouped": tvmops.Conv2d((1, 28, 28, 256), out_channels=256, groups=32, **_SAME),
    "depthwise": tvmops.DepthwiseConv2d((1, 56, 56, 144), **_SAME),
    "pooling": tvmops.GlobalAvgPool((8, 14, 14, 672)),
    "im2col": tvmops.Im2Col((1, 56, 56, 64), kernel=3, padding=1),
}


def plain_te(op):
    """The textbook form of a float32 NHWC operator: its inputs, then its output."""
    x = te.placeholder(op.input_shape, name="x")
    if isinstance(op, tvmops.GlobalAvgPool):
        y, z = (te.reduce_axis((0, n)) for n in op.input_shape[1:3])
        sums = te.compute(op.output_shape, lambda n, _, __, c: te.sum(x[n, y, z, c], axis=[y, z]))
        return [x, te.compute(op.output_shape, lambda *i: sums[i] / op.input.pixels)]
    rows, columns = op.sweeps

    def tap(n, oy, ox, ky, kx, c):
        y, z = rows.position(oy, ky), columns.position(ox, kx)
        return te.if_then_else(tirx.all(y >= 0, y < rows.size, z >= 0, z < columns.size), x[n, y, z, c], 0.0)

    if isinstance(op, tvmops.Im2Col):
        return [x, te.compute((op.input.batch, rows.outputs, columns.outputs, *op.kernel, op.group_inputs), tap)]
    w = te.placeholder((*op.kernel, op.group_inputs, op.filters), name="w")
    bias = te.placeholder((op.filters,), name="b")
    ky, kx, c = axes = [te.reduce_axis((0, n)) for n in w.shape[:3]]

    def total(n, y, z, k):
        return te.sum(tap(n, y, z, ky, kx, k // op.group_outputs * op.group_inputs + c) * w[ky, kx, c, k], axis=axes)

    sums = te.compute(op.output_shape, total)
    return [x, w, bias, te.compute(op.output_shape, lambda *i: te.max(sums[i] + bias[i[-1]], 0.0))]


def on_device(queue, array):
    return cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=np.ascontiguousarray(array))


def checked_timer(queue, enqueue, output, expected):
    """`enqueue` returns the events of one run."""

    def timer(repeats):
        events = [event for _ in range(repeats) for event in enqueue()]
        queue.finish()
        return sum(event.profile.end - event.profile.start for event in events) * 1e-9 / repeats

    timer(1)
    cl.enqueue_copy(queue, result := np.empty(expected.shape, "float32"), output)
    np.testing.assert_allclose(result, expected, atol=1e-3 * np.abs(expected).max())
    return timer


def dlight_timer(queue, case, rules=("Matmul", "GEMV", "Reduction", "GeneralReduction", "Fallback")):
    op, x = case.op, case.op.input.view(case.input)
    tensors, target = plain_te(op), tvm.target.Target({"kind": "opencl", "max_num_threads": 256})
    with target:
        module = tvm.IRModule({"main": te.create_prim_func(tensors)})
        module = dlight.ApplyDefaultSchedule(*(getattr(dlight.gpu, rule)() for rule in rules))(module)
    split = []

    @tvm.instrument.pass_instrument
    class Capture:
        def run_after_pass(self, module, info):
            split.extend([module] * (info.name == "tirx.SplitHostDevice"))

    with tvm.transform.PassContext(instruments=[Capture()]):
        source = tirx.build(module, target).imports[0].inspect_source()
    arrays = [x, *([weights_as(op, case.weights, "HWIO"), case.bias] if isinstance(op, Convolution) else [])]
    arrays.append(np.empty(op.output_shape, "float32"))
    buffers = {tensor.op.name: on_device(queue, array) for tensor, array in zip(tensors, arrays, strict=True)}
    program, calls, launches = cl.Program(queue.context, source).build(), [], []
    tvm_ffi.structural_walk(split[0]["main"].body, (ir.Call, calls.append))
    for call in (call for call in calls if call.op.name.endswith("call_ffi_kernel")):
        name = call.args[0].value
        axes = list(split[0][name].attrs["tirx.kernel_launch_params"])
        extents = dict(zip(axes, map(int, list(call.args)[-len(axes) :]), strict=True))
        items = [extents.get(f"threadIdx.{axis}", 1) for axis in "xyz"]
        grid = [extents.get(f"blockIdx.{axis}", 1) * count for axis, count in zip("xyz", items, strict=True)]
        kernel = cl.Kernel(program, name)
        for index, parameter in enumerate(split[0][name].params):
            key = re.sub("_ptr$", "", parameter.name)
            buffers.setdefault(key, cl.Buffer(queue.context, 0, 4 * math.prod(op.output_shape)))
            kernel.set_arg(index, buffers[key])
        launches.append(functools.partial(cl.enqueue_nd_range_kernel, queue, kernel, grid, items))
    expected = reference.compute(op, x, case.weights, case.bias)
    enqueue = lambda _alive=buffers: [launch() for launch in launches]  # noqa: E731
    return checked_timer(queue, enqueue, buffers[tensors[-1].op.name], expected)


def clblast_timer(queue, case):
    """Its own layout, NCHW, with neither bias nor activation, and its own parameters for the device."""
    op, x = case.op, case.op.input.view(case.input)
    expected = transposed(reference.compute(op.replace(activation=None), x, case.weights), "NHWC", "NCHW")
    arrays = transposed(x, "NHWC", "NCHW"), weights_as(op, case.weights, "OIHW"), np.zeros_like(expected)
    buffers = [on_device(queue, array) for array in arrays]
    sizes = (*arrays[0].shape[1:], *op.kernel, *op.pads[:2], *op.stride, *op.dilation, op.filters, op.input.batch)
    convgemm, cross_correlation = ctypes.CDLL("libclblast.so.1").CLBlastSconvgemm, 151

    def enqueue():
        event, words = ctypes.c_void_p(), [*sizes, *(word for buffer in buffers for word in (buffer.int_ptr, 0))]
        handle = ctypes.byref(ctypes.c_void_p(queue.int_ptr))
        assert not convgemm(cross_correlation, *map(ctypes.c_size_t, words), handle, ctypes.byref(event))
        return [cl.Event.from_int_ptr(event.value, retain=False)]

    return checked_timer(queue, enqueue, buffers[-1], expected)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=float, default=150, help="seconds of tuning in all; 0 takes the log as it is")
    parser.add_argument("--log", default=f"{tempfile.mkdtemp()}/opencl.jsonl")
    options = parser.parse_args()
    if options.budget:
        tvmops.tune(LAYERS.values(), target="opencl", budget=options.budget, log=options.log)
    context = cl.create_some_context(interactive=False)
    queue, gains = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE), []
    with open_site(None, "opencl", None) as site:
        print(f"{site.device.model}\n{'layer':10} {'tvmops µs':>10} {'dlight':>8} {'Fallback':>8} {'CLBlast':>8}")
        for name, op in LAYERS.items():
            case, config = ImageCase(op), choose(op, site.target, 1, options.log).config
            fallback = functools.partial(dlight_timer, rules=["Fallback"])
            rivals = [fallback, *[clblast_timer] * (isinstance(op, Convolution) and op.group_count == 1)]
            with kernel_timer(site, case, config) as timer:
                ours, *others = compare([timer, *(rival(queue, case) for rival in rivals)], 2)
            # One run will do: on a CPU, its work-group for each output takes up to a second.
            others.insert(0, dlight_timer(queue, case)(1))
            ratios = [f"{seconds / ours:7.1f}×" for seconds in others]
            gains.append(min(others[:2]) / ours)
            print(f"{name:10} {ours * 1e6:10.0f} {' '.join(ratios):26}  {config}", flush=True)
    mean = statistics.geometric_mean(gains)
    print(f"Against the faster dlight schedule: {mean:.1f}× (geometric mean), {min(gains):.1f}× at worst")


if __name__ == "__main__":
    main()
