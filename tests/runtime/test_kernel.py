import gc
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import tvmops
from tvmops import InputError, reference
from tvmops.runtime import kernel as kernel_module
from tvmops.targets import get_target

OP = tvmops.Conv2d((2, 23, 23, 8), out_channels=8, kernel=3, padding="same", winograd=False)


def whole_numbers(shape, dtype="float32"):
    """Sums of these are exact in any order."""
    return np.random.default_rng(0).integers(0, 5, shape).astype(dtype)


X, WEIGHTS, BIAS = map(whole_numbers, (OP.input_shape, OP.weight_shape, OP.filters))
Y = reference.compute(OP, X, WEIGHTS, BIAS)


class Foreign:
    """Another library's tensor."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class Recording:
    """Like a PyTorch tensor that records gradients, which refuses to be exported."""

    requires_grad = True

    def __init__(self, array):
        self.detach = lambda: Foreign(array)

    def __dlpack__(self, **_):
        raise BufferError("it requires a gradient")


class Negated(Foreign):
    def is_neg(self):
        return True


def shifted(array, offset):
    result = np.zeros(array.nbytes + offset, "uint8")[offset:].view(array.dtype).reshape(array.shape)
    result[...] = array
    return result


def read_only(array):
    return np.broadcast_to(array, array.shape)


FORMS = {
    "plain": np.copy,
    "transposed": np.asfortranarray,
    "sliced": lambda array: np.repeat(array, 2, axis=2)[:, :, ::2],
    "reversed": lambda array: array[:, ::-1].copy()[:, ::-1],
    "four bytes in": lambda array: shifted(array, 4),
    "one byte in": lambda array: shifted(array, 1),
    "dlpack": lambda array: Foreign(array.copy()),
}


@pytest.fixture(scope="module")
def conv():
    return tvmops.build(OP, WEIGHTS, BIAS, threads=2)


@pytest.mark.parametrize("form", FORMS)
def test_arrays_as_users_pass_them(conv, form):
    x, out = FORMS[form](X), FORMS[form](np.full_like(Y, np.nan))
    np.testing.assert_array_equal(conv(x), Y, strict=True)
    assert conv(X, out=out) is out
    np.testing.assert_array_equal(np.from_dlpack(out) if form == "dlpack" else out, Y)


def test_contiguous_arrays_are_not_copied(conv, monkeypatch):
    monkeypatch.delattr(kernel_module, "new_storage")
    for x in (X, read_only(X), shifted(X, 4), Foreign(X), Foreign(read_only(X)), Recording(X)):
        np.testing.assert_array_equal(conv(x, np.empty_like(Y)), Y)


@pytest.mark.parametrize("offset", [0, 1, X.size - 1])
def test_out_may_overlap_the_input(conv, offset):
    memory = np.concatenate([X.ravel(), X.ravel()])
    x, out = (memory[start : start + X.size].reshape(X.shape) for start in (0, offset))
    np.testing.assert_array_equal(conv(x, out=out), Y)


def test_other_sizes_keep_the_weights(monkeypatch):
    monkeypatch.setattr(kernel_module, "_KEPT_SHAPES", 1)
    weights = np.asfortranarray(WEIGHTS)
    conv = tvmops.build(OP, Foreign(weights), BIAS)
    weights[...] = 0
    for x in (X[:1], X[:, :5, :1], X[:1], X):
        np.testing.assert_array_equal(conv(x), reference.compute(OP.resized(*x.shape[:3]), x, WEIGHTS, BIAS))
    assert len(conv._resized) == 1
    assert conv(X[:0, :7]).shape == (0, 7, 23, 8)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_channel_strides(layout):
    def images(channels, fill):
        array = np.full([{"N": 2, "H": 4, "W": 5, "C": channels}[axis] for axis in layout], fill, "float32")
        return array, np.moveaxis(array, layout.index("C"), 0)

    def first(count, array):
        return array[..., :count] if layout == "NHWC" else array[:, :count]

    (wide, wide_channels), (out, out_channels) = images(5, np.nan), images(9, -1)
    x = first(3, wide)
    x[...] = whole_numbers(x.shape)
    op = tvmops.Conv2d(
        x.shape, out_channels=6, kernel=1, layout=layout, input_channel_stride=5, output_channel_stride=9
    )
    weights = whole_numbers(op.weight_shape)
    conv, y = tvmops.build(op, weights), reference.compute(op, x, weights)
    for given in (wide, x, x.copy()):
        np.testing.assert_array_equal(conv(given), y)
        for destination in (out, first(6, out), np.empty_like(y)):
            first(6, destination)[...] = -1
            np.testing.assert_array_equal(first(6, conv(given, out=destination)), y)
    assert (out_channels[6:] == -1).all()
    assert np.isnan(wide_channels[3:]).all()


@pytest.mark.parametrize(
    ("x", "out", "message"),
    [
        (X.astype("float64"), None, "dtype float64, but must be float32"),
        (X.astype(X.dtype.newbyteorder()), None, "dtype"),
        (X[0], None, r"shape \(23, 23, 8\)"),
        (X[..., :7], None, "same channels"),
        (X[:, :0], None, "shape"),
        (Negated(X), None, "resolve_neg"),
        ([1.0], None, "is a list"),
        (X, Y[:1], "out has shape"),
        (X, Y.astype("int32"), "out has dtype"),
        (X, read_only(Y), "read-only"),
    ],
)
def test_bad_calls(conv, x, out, message):
    with pytest.raises(InputError, match=message):
        conv(x, out)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"op": "conv"}, "an operator"),
        ({"op": tvmops.GlobalAvgPool((1, 2, 2, 2))}, "takes no weights"),
        ({"weights": None}, "missing"),
        ({"weights": WEIGHTS.T.copy()[1:]}, "OHWI"),
        ({"weights": WEIGHTS.astype("float64")}, "astype"),
        ({"bias": BIAS[1:]}, "bias has shape"),
        ({"threads": 0}, "threads"),
        ({"threads": 10**6}, "threads"),
        ({"config": tvmops.Config("direct")}, "not legal"),
    ],
)
def test_bad_builds(changes, message):
    with pytest.raises(InputError, match=message):
        tvmops.build(**{"op": OP, "weights": WEIGHTS, "bias": BIAS} | changes)


def test_another_architecture_is_refused():
    with pytest.raises(tvmops.DeviceError, match="export"):
        tvmops.build(OP, WEIGHTS, target="haswell" if get_target().arch == "aarch64" else "cortex-a53")


def test_a_forced_config():
    config = tvmops.configs(OP)[-1]
    conv = tvmops.build(OP, WEIGHTS, BIAS, config=config)
    assert conv.config == config
    np.testing.assert_array_equal(conv(X), Y)


def test_int8_weights_under_uint8():
    op = tvmops.Conv2d((1, 3, 3, 4), out_channels=2, kernel=1, dtype="uint8", quant=tvmops.Quant(output_zero_point=99))
    conv = tvmops.build(op, np.full(op.weight_shape, -2, "int8"))
    assert conv.op.weight_dtype == "int8"
    assert (conv(np.ones(op.input_shape, "uint8")) == 91).all()


def test_several_threads_call_one_kernel(conv):
    zero = Y - BIAS

    def call(factor):
        return all((conv(X * factor) == zero * factor + BIAS).all() for _ in range(50))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(call, range(8)))


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_forked_child_runs_it(conv):
    conv(X)
    if (child := os.fork()) == 0:
        signal.alarm(30)
        os._exit(int((conv(X) != Y).any()))
    assert os.waitpid(child, 0)[1] == 0


def usage():
    gc.collect()
    process = psutil.Process()
    return np.array([process.num_threads(), process.num_fds(), process.memory_info().rss])


@pytest.mark.slow
def test_a_million_calls_leak_nothing():
    op = tvmops.Conv2d((1, 2, 2, 3), out_channels=2, kernel=1)
    kernel, x = tvmops.build(op, whole_numbers(op.weight_shape)), whole_numbers(op.input_shape)
    out, strided = kernel(x), FORMS["sliced"](x)
    kernel(strided)
    before = usage()
    for number in range(500_000):
        kernel(x)
        kernel(x if number % 50 else strided, out)
    assert (usage() - before <= [0, 0, 1 << 20]).all()


def test_a_thousand_builds_share_their_threads_and_leak_nothing(conv):
    def churn(count):
        for _ in range(count):
            tvmops.build(OP, WEIGHTS, BIAS, threads=2, config=conv.config)(X)

    churn(20)
    before = usage()
    churn(1000)
    other = tvmops.build(OP, WEIGHTS, threads=2)
    assert (usage() - before <= [0, 0, 2 << 20]).all()
    assert (other(X) == Y - BIAS).all()
