import ctypes
import re

import numpy as np
import pytest

import tvmops
from tvmops import InputError, ToolError
from tvmops.library.status import Status
from tvmops.targets import get_target
from tvmops.testing.image_case import ImageCase
from tvmops.toolchain.compilers import Workshop

OP = tvmops.Conv2d((1, 5, 6, 4), out_channels=3, kernel=1)
WEIGHTS = np.ones(OP.weight_shape, "float32")
DIRECT = tvmops.Config("direct")


@pytest.mark.parametrize(
    "name",
    ["", "1st", "a-b", "a b", "../a", "a*/", "a\n", "é", "x" * 65, 7, "int", "class", "m", "free", "timer", "tvmops"],
)
def test_bad_names(tmp_path, name):
    with pytest.raises(InputError, match="name is"):
        tvmops.export(OP, tmp_path / "new", name=name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("ops", "options", "message"),
    [
        ([], {}, "at least one"),
        ([OP, "conv"], {}, "an operator"),
        ({"a;b": OP}, {}, "an operator's name"),
        ({"a": OP, "A": OP}, {}, "clash"),
        ({"context": OP}, {}, "clash"),
        ({"a": OP}, {"weights": {"b": WEIGHTS}}, "keys"),
        ([OP, OP], {"weights": [WEIGHTS]}, "each of the 2"),
        (OP, {"bias": np.ones(3, "float32")}, "weights are missing"),
        (OP, {"weights": WEIGHTS[1:]}, r"\(3, 1, 1, 4\) \(OHWI\)"),
        (OP, {"format": "zip"}, "format"),
        (OP, {"target": ["haswell", "cortex-a53"]}, "same architecture"),
        (OP, {"target": "haswell,skylake"}, "instruction sets differ"),
        (OP, {"config": DIRECT}, "not legal"),
        (OP, {"cc": "'"}, "cc is"),
    ],
)
def test_bad_arguments(tmp_path, ops, options, message):
    with pytest.raises(InputError, match=message):
        tvmops.export(ops, tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_a_missing_or_wrong_compiler(tmp_path, monkeypatch):
    with pytest.raises(ToolError, match="no program 'no-such-cc'"):
        tvmops.export(OP, tmp_path, cc="no-such-cc -O2")
    foreign = "haswell" if get_target().arch == "aarch64" else "cortex-a53"
    with pytest.raises(ToolError, match="but the target needs"):
        tvmops.export(OP, tmp_path, target=foreign, cc="cc")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("importlib.util.find_spec", lambda _: None)
    with pytest.raises(ToolError, match=r"apt install gcc-arm-linux-gnueabihf.*pip install ziglang"):
        tvmops.export(OP, tmp_path, target="cortex-a7")


def test_a_failed_export_leaves_the_old_files(tmp_path, monkeypatch):
    before = {path: path.read_bytes() for path in tvmops.export(OP, tmp_path, name="conv")}
    assert sorted(path.name for path in before) == ["conv.h", "libconv.a", "libconv.so"]
    with pytest.raises(InputError, match="cannot write"):
        tvmops.export(OP, tmp_path / "conv.h")
    monkeypatch.setattr(Workshop, "_archiver", lambda _: ("false",))
    with pytest.raises(ToolError):
        tvmops.export(OP, tmp_path, name="conv", weights=WEIGHTS)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_python_and_c_refuse_the_same_overflowing_weights(tmp_path):
    quant = tvmops.Quant(input_scale=0.5, input_zero_point=-3, weight_scale=[1, 2], output_scale=1e6)
    op = tvmops.Conv2d((1, 2, 2, 2), out_channels=2, kernel=1, dtype="int8", quant=quant)
    header, shared, _ = tvmops.export(op, tmp_path, name="q")
    for line in (
        "Q_INPUT_SCALE 0.5f",
        "Q_INPUT_ZERO_POINT (-3)",
        "Q_WEIGHT_SCALES {1.0f, 2.0f}",
        "const int32_t *bias",
    ):
        assert line in header.read_text()
    library, handle = ctypes.CDLL(shared), ctypes.c_void_p()
    weights = np.array([100, -7, 100, -7], "int8").reshape(op.weight_shape)
    # Less their zero point, inputs run from -125 to 130.
    highest, lowest = 2**31 - 1 - (100 * 130 + 7 * 125), -(2**31) + (100 * 125 + 7 * 130)
    for bias, status in (
        ([highest, lowest], 0),
        ([highest + 1, 0], Status.OVERFLOW),
        ([0, lowest - 1], Status.OVERFLOW),
    ):
        values = np.array(bias, "int32")
        assert library.q_create(ctypes.byref(handle), weights.ctypes, values.ctypes, 1) == status
        library.q_destroy(handle)
        if status:
            with pytest.raises(InputError, match="overflow"):
                tvmops.export(op, tmp_path, weights=weights, bias=values)
        else:
            tvmops.build(op, weights, values)


def test_embedded_zeros_are_seen(tmp_path):
    op = tvmops.Conv2d((1, 4, 4, 10), out_channels=10, kernel=1)
    header = tvmops.export(op, tmp_path, weights=np.eye(10, dtype="float32").reshape(op.weight_shape))[0]
    assert re.search(r"sparsity=0\.9\b", header.read_text())


def test_a_tvm_module(tmp_path):
    import tvm

    case = ImageCase(OP)
    embedded = {"weights": [None, case.weights], "bias": [None, case.bias]}
    (path,) = tvmops.export([OP, OP], tmp_path, name="net", format="tvm", resizable=True, **embedded)
    module = tvm.runtime.load_module(str(path))

    def check(function, case):
        output = tvm.runtime.empty(case.op.output_shape, "float32")
        module[function](tvm.runtime.tensor(case.input.reshape(case.op.input_shape)), output)
        case.check(output.numpy().ravel(), DIRECT)

    with pytest.raises(ValueError, match="_set_weights first"):
        check("net_0", case)
    module["net_0_set_weights"](case.weights, case.bias)
    for function in ("net_0", "net_1"):
        check(function, case)
        check(function, case.resized(2, 9, 3))
    x, y = np.zeros(OP.input_shape, "float32"), np.zeros(OP.output_shape, "float32")
    for arguments in ((x, x), (y, y), (x.astype("int32"), y), (x[:, ::-1], y), (x, 1), (x,)):
        with pytest.raises(ValueError, match="must be"):
            module["net_1"](*arguments)
