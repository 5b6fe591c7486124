"""The helpers that spare OpenCL kernels 64-bit arithmetic, against NumPy's own."""

import numpy as np
import pytest

from tvmops.backends.opencl.helpers import helpers_for

RNG, COUNT = np.random.default_rng(0), 1 << 16


@pytest.fixture(params=["", "4"], ids=["scalar", "vector"])
def call(request, opencl):
    cl, arrays, width = pytest.importorskip("pyopencl"), pytest.importorskip("pyopencl.array"), request.param
    queue = cl.CommandQueue(cl.create_some_context(interactive=False))

    def run(name, *inputs, change=lambda helper: helper):
        kind, names = {"i": "int", "f": "float"}[inputs[0].dtype.kind] + width, "abc"[: len(inputs)]
        parameters, arguments = "".join(f", __global {kind} *{x}" for x in names), ", ".join(f"{x}[i]" for x in names)
        source = f"__kernel void f(__global {kind} *y{parameters}) {{ int i = get_global_id(0); "
        source += f"y[i] = {name}{width}({arguments}); }}"
        program = cl.Program(queue.context, change(helpers_for(source)) + source).build("-w")
        buffers = [arrays.to_device(queue, x) for x in (inputs[0], *inputs)]
        program.f(queue, (COUNT // int(width or 1),), None, *(x.data for x in buffers))
        return buffers[0].get()

    return run


def totals():
    """Of every size."""
    values = RNG.integers(-(2**31), 2**31, COUNT) >> RNG.integers(0, 32, COUNT)
    values[:3] = -(2**31), 2**31 - 1, 0
    return values.astype("int32")


def test_the_high_product(call):
    a, b, nudge = totals(), RNG.integers(0, 2**31, COUNT, "int32"), RNG.choice(np.int32([-1, 0, 1 << 30]), COUNT)
    np.testing.assert_array_equal(call("high_product", a, b, nudge), (a.astype("int64") * b + nudge) >> 31)


@pytest.mark.parametrize("near_ties", [False, True])
def test_the_float64_product(call, near_ties):
    total, ratio = totals(), 2 ** RNG.uniform(-45, 12, COUNT)
    if near_ties:
        exact = RNG.integers(1, 1030, COUNT) / 2 / np.maximum(np.abs(total.astype("float64")), 1)
        ratio = (exact.view("int64") + RNG.integers(-2, 3, COUNT)).view("float64")
    low, high = np.ascontiguousarray(ratio.view("int32").reshape(-1, 2).T)
    expected = np.trunc(total * ratio * 2).clip(-1024, 1024)
    np.testing.assert_array_equal(call("double_halves", total, low, high), expected)


def test_a_rough_division_is_corrected(call):
    b = RNG.uniform(0.001, 9, COUNT).astype("float32")
    a = (RNG.integers(-512, 512, COUNT) / 2 * b).astype("float32")
    a[:2] = np.inf, np.nan

    def roughened(helper):
        assert "= a / b," in helper
        return helper.replace("= a / b,", "= a * (0.9999999f / b),")

    np.testing.assert_array_equal(call("quotient", a, b, change=roughened), a / b)
