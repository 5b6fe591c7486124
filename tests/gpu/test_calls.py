"""`tvmops.build` for GPU targets, on host and device arrays."""

import ctypes
import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.gpus import OnMockGpu

import tvmops
from tvmops import DeviceError, InputError, KernelCrash, reference
from tvmops.runtime.devices import open_device
from tvmops.testing.image_case import ImageCase

CASE = ImageCase(
    tvmops.Conv2d((1, 5, 6, 8), out_channels=12, kernel=3, dtype="int8", quant=tvmops.Quant(output_scale=99))
)
OP, X = CASE.op, CASE.op.input.view(CASE.input)


def build(target, op=OP):
    return tvmops.build(op, CASE.weights, CASE.bias, target=target)


def expected(x):
    return reference.compute(OP.resized(*x.shape[:3]), x, CASE.weights, CASE.bias)


def test_numpy_arrays_are_copied_in_and_out(api):
    kernel, larger = build(api), np.concatenate([X, X[:, ::-1]])
    assert np.array_equal(kernel(X), build("native")(X))
    assert np.array_equal(kernel(larger[:, :, ::-1]), expected(larger[:, :, ::-1]))
    with pytest.raises(InputError, match="no queue"):
        kernel(X, queue=0)
    wide = np.full((1, 3, 4, 15), 77, "int8")
    build(api, OP.replace(output_channel_stride=15))(X, out=wide)
    assert np.array_equal(wide[..., :12], expected(X)) and (wide[..., 12:] == 77).all()


def test_threads_share_a_kernel(opencl):
    kernel, inputs = build("opencl"), [np.roll(X, shift) for shift in range(24)]
    with ThreadPoolExecutor(3) as threads:
        assert all(map(np.array_equal, threads.map(kernel, inputs), map(expected, inputs)))


def test_pyopencl_arrays_are_used_in_place(opencl):
    cl, arrays = pytest.importorskip("pyopencl"), pytest.importorskip("pyopencl.array")
    context = cl.create_some_context(interactive=False)
    queue, other, kernel = cl.CommandQueue(context), cl.CommandQueue(context), build("opencl")
    x, out = arrays.to_device(queue, X), arrays.empty(queue, OP.output_shape, "int8")
    assert np.array_equal(kernel(x).get(), expected(X))
    assert kernel(x, out, other) is out
    assert np.array_equal(out.get(), expected(X))
    for arguments, message in [
        ((x, x), "out is int8 of shape"),
        ((x[:, 1:],), "C-contiguous"),
        ((x, np.zeros(OP.output_shape, "int8")), "pyopencl array"),
        ((X, out), "host's memory"),
        ((x, out, cl.CommandQueue(cl.Context(context.devices))), "another context"),
    ]:
        with pytest.raises(InputError, match=message):
            kernel(*arguments)


def test_dlpack_arrays_are_used_in_place_on_the_callers_stream(mock_cuda):
    kernel, x, out = build("cuda"), OnMockGpu(X.copy()), OnMockGpu(np.zeros(OP.output_shape, "int8"))
    assert kernel(x, out, queue=0x5000) is out
    assert np.array_equal(out.array, expected(X))
    assert x.stream == out.stream == ctypes.c_void_p.in_dll(mock_cuda, "mock_last_stream").value == 0x5000
    kernel(x, out)
    assert x.stream == 1
    misaligned = np.zeros(X.size + 1, "int8")[1:].reshape(X.shape)
    for bad, message in [
        (OnMockGpu(X.astype("uint8")), "x is uint8"),
        (OnMockGpu(np.zeros((1, 5, 6, 16), "int8")[..., ::2]), "C-contiguous"),
        (OnMockGpu(misaligned), "multiples of 16"),
        (OnMockGpu(X.copy(), device=1), "first CUDA device"),
    ]:
        with pytest.raises(InputError, match=message):
            kernel(bad, out)
    with pytest.raises(InputError, match="out is needed"):
        kernel(x)


def test_a_kernel_frees_what_it_has_on_the_gpu(mock_cuda):
    live = ctypes.c_int.in_dll(mock_cuda, "mock_live_objects")
    gc.collect()
    before, kernel = live.value, build("cuda")
    kernel(X)
    assert live.value > before
    del kernel
    assert live.value == before


def test_a_driver_error_costs_one_kernel(mock_cuda, monkeypatch):
    monkeypatch.setenv("MOCK_CUDA_FAULT", "1")
    with pytest.raises(DeviceError, match=r"error -700\. mock failure"):
        build("cuda")(X)
    with open_device(None, "cuda") as device:
        monkeypatch.delenv("MOCK_CUDA_FAULT")
        tester = tvmops.testing.tester_for(tvmops.GlobalAvgPool((1, 2, 2, 4)))
        with pytest.raises(KernelCrash, match="mock failure"):
            tester.test("cuda", device)
        tester.test("cuda", device)
    with pytest.raises(DeviceError, match="Mock GPU cannot run"):
        build("cuda:sm_90")
