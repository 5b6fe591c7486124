"""The testers must be able to fail. A fake device computes with the reference, and plants a fault."""

import math

import numpy as np
import pytest

import tvmops
from tvmops import CheckError, Conv2d, DepthwiseConv2d, GlobalAvgPool, Im2Col, InputError, KernelCrash, Quant, reference
from tvmops import testing as t
from tvmops.runtime.devices.base import Device, LoadedKernel
from tvmops.targets import get_target

CONV = Conv2d((1, 7, 9, 5), out_channels=7, kernel=3, padding=1)
QUANTIZED = CONV.replace(dtype="int8", quant=Quant(input_scale=0.25, input_zero_point=9))
DEPTHWISE = DepthwiseConv2d((1, 7, 9, 5), kernel=3, dtype="float16")
POOL = GlobalAvgPool((1, 7, 7, 9))


class FakeKernel(LoadedKernel):
    def __init__(self, device, weights, bias):
        self.device, self.weights, self.bias = device, weights, bias

    def run(self, x, out, shape=None, timeout=600):
        op = self.device.op.resized(*shape) if shape else self.device.op
        op.output.view(out)[...] = self.device.compute(
            op, op.input.view(x), self.weights, self.bias, op.output.view(out)
        )
        return out

    def time(self, repeats, timeout=600):
        raise AssertionError("testers do not time kernels")

    def close(self):
        self.device.open_kernels -= 1


class FakeDevice(Device):
    model, cores = "fake", 1

    def __init__(self, op, compute):
        self.op, self.compute, self.target = op, compute, get_target()
        self.loads, self.open_kernels = [], 0

    def load(self, library, weights, bias, threads, guard=False):
        assert guard
        assert library.is_file()
        self.loads.append((weights, bias, threads))
        self.open_kernels += 1
        return FakeKernel(self, weights, bias)

    def close(self):
        raise AssertionError("the caller's device must stay open")


def right(op, x, weights, bias, out):
    return reference.compute(op, x, weights, bias)


def dropped_tap(op, x, weights, bias, out):
    weights = weights.copy()
    weights.flat[-1] = 0
    return reference.compute(op, x, weights, bias)


def dropped_pixel(op, x, weights, bias, out):
    return reference.compute(op, x * (np.arange(op.input.pixels) > 0).reshape(1, 7, 7, 1))


def wrong_rounding(op, x, weights, bias, out):
    return reference.compute(op.replace(quant=op.quant.replace(rounding="rndnu")), x, weights, bias)


def padding_with_zero(op, x, weights, bias, out):
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    return reference.compute(op.replace(input_shape=padded.shape, padding=0), padded, weights, bias)


def unwritten_tail(op, x, weights, bias, out):
    return np.append(reference.compute(op, x, weights, bias).ravel()[:-1], out.flat[-1]).reshape(out.shape)


def unwritten_when_resized(op, x, weights, bias, out):
    return reference.compute(op, x, weights, bias) if op == POOL else out


def crash(*_):
    raise KernelCrash("the kernel died")


@pytest.mark.parametrize(
    ("tester", "fault"),
    [
        (t.ConvolutionTester(CONV), dropped_tap),
        (t.DirectConvolutionTester(CONV), dropped_tap),
        (t.DepthwiseTester(DEPTHWISE), dropped_tap),
        (t.ConvolutionTester(QUANTIZED), wrong_rounding),
        (t.ConvolutionTester(QUANTIZED), padding_with_zero),
        (t.ConvolutionTester(QUANTIZED), unwritten_tail),
        (t.Im2ColTester(Im2Col((1, 5, 5, 3), kernel=3)), unwritten_tail),
        (t.GlobalAvgPoolTester(POOL), dropped_pixel),
        (t.GlobalAvgPoolTester(POOL, next_shapes=[(2, 3, 4)]), unwritten_when_resized),
    ],
    ids=lambda value: getattr(value, "__name__", type(value).__name__),
)
def test_a_planted_fault_is_found(tester, fault):
    tester.test(device=FakeDevice(tester.op, right))
    device = FakeDevice(tester.op, fault)
    with pytest.raises(CheckError, match=r"(?s)output\[.*the reference is.*config: .*seed: "):
        tester.test(device=device)
    assert device.open_kernels == 0


def test_the_users_own_weights_bias_and_threads_are_used():
    weights, bias = np.full(CONV.weight_shape, 1e4, "float32"), np.arange(7, dtype="float32")
    device = FakeDevice(CONV, right)
    t.tester_for(CONV, weights=weights, bias=bias).test(device=device, threads=3)
    assert [((w == weights).all(), (b == bias).all(), threads) for w, b, threads in device.loads] == [(True, True, 3)]


def test_validate_reports_every_result_and_goes_on_after_a_crash():
    faults = iter([right, crash, dropped_tap, right])
    testers = [t.DepthwiseTester(DEPTHWISE, seed=seed) for seed in range(4)]
    results = []
    device = FakeDevice(DEPTHWISE, lambda *arguments: next(faults)(*arguments))
    failures = t.validate(iter(testers), device=device, on_result=results.append)
    assert [result.tester for result in results] == testers
    assert failures == results[1:3]
    assert [type(failure.error) for failure in failures] == [KernelCrash, CheckError]
    assert "seed: 1" in str(failures[0])
    names = {name: getattr(module, name) for module in (tvmops, t) for name in module.__all__ if name[0].isupper()}
    assert eval(failures[1].reproduction, names | {"inf": math.inf}) is None


def test_a_lost_device_ends_validation():
    def lost(*_):
        raise tvmops.DeviceError("unplugged")

    with pytest.raises(tvmops.DeviceError):
        t.validate([t.tester_for(POOL)], device=FakeDevice(POOL, lost))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: t.DepthwiseTester(CONV), "must be a DepthwiseConv2d"),
        (lambda: t.tester_for("conv"), "op is 'conv'"),
        (lambda: t.tester_for(CONV, qmin=200, qmax=100), "qmax is 100"),
        (lambda: t.tester_for(CONV.replace(activation="relu"), qmin=1), "qmin and qmax"),
        (lambda: t.tester_for(CONV, derive_scales=True), "derive_scales"),
        (lambda: t.tester_for(CONV, next_shapes=[(3, 3)]), "next_shapes"),
        (lambda: t.tester_for(CONV, weights=np.zeros(3)).test(), "weights has shape"),
        (lambda: t.tester_for(POOL, bias=np.zeros(3)).test(), "no weights or bias"),
        (lambda: t.tester_for(POOL).test(threads=0), "threads is 0"),
        (lambda: t.tester_for(POOL).test(config=tvmops.Config("winograd")), "winograd"),
    ],
)
def test_misuse_is_refused(misuse, message):
    with pytest.raises(InputError, match=message):
        misuse()
