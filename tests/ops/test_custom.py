"""Users' own TE functions, built for each kind of target and checked against NumPy."""

import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
from support.custom_functions import FUNCTIONS, elementwise, layer_norm, matmul
from tvm import te, tirx, topi

import tvmops
from tvmops import CheckError, Custom, InputError
from tvmops.definition.maths import INTRINSICS
from tvmops.runtime.devices import open_device
from tvmops.testing import tester_for


@pytest.fixture(scope="module")
def device():
    with open_device() as opened:
        yield opened


@pytest.mark.parametrize("name", FUNCTIONS)
def test_native(name, device):
    tester_for(FUNCTIONS[name]()).test(device=device, threads=3)


@pytest.mark.slow
@pytest.mark.parametrize("name", FUNCTIONS)
def test_on_a_gpu(name, api):
    tester_for(FUNCTIONS[name]()).test(api)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cortex-a76", "cortex-a7", "nehalem", "haswell"])
def test_on_other_cpus(target):
    with open_device("qemu", target) as emulator:
        for make in FUNCTIONS.values():
            tester_for(make()).test(target, emulator, threads=2)


def test_a_call_takes_the_inputs_and_gives_the_outputs():
    a, b = np.ones((3, 5), "float32"), np.arange(10, dtype="float32").reshape(5, 2)
    assert np.array_equal(tvmops.build(Custom(matmul, [a.shape, b.shape]))(a, b), a @ b)
    total, product = tvmops.build(Custom(lambda x, y: [x + y, x * y], [(5, 2)] * 2))(b, b)
    assert np.array_equal(total, b + b)
    assert np.array_equal(product, b * b)


def test_a_wrong_reference_fails_the_check():
    with pytest.raises(CheckError, match="the reference is"):
        tester_for(Custom(topi.exp, [(9,)], reference=np.expm1)).test()
    with pytest.raises(InputError, match=r"gives \(\), but its function \(9,\)"):
        tester_for(Custom(topi.exp, [(9,)], reference=np.sum)).test()


def test_without_a_reference_stock_tvm_is_one():
    tester_for(Custom(layer_norm, [(5, 40), (40,), (40,)])).test()


def test_every_config_is_right(device):
    op = Custom(matmul, [(37, 50), (50, 83)], reference=np.matmul)
    for config in tvmops.configs(op)[::7]:
        tester_for(op).test(device=device, config=config, threads=2)


def test_equal_graphs_are_equal_in_every_process():
    op = Custom(topi.nn.softmax, [(4, 9)])
    assert op == Custom(lambda x: topi.nn.softmax(x), [(4, 9)]) == pickle.loads(pickle.dumps(op))
    assert op != Custom(topi.nn.log_softmax, [(4, 9)])
    assert Custom(lambda x: x * 2.0, [(4,)]) != Custom(lambda x: x * 2.0000002, [(4,)])
    code = "import tvmops; from tvm import topi; print(tvmops.Custom(topi.nn.softmax, [(4, 9)]).digest)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == op.digest


@pytest.mark.slow
def test_tuning_records_are_found_again_and_an_export_is_checked(tmp_path):
    def make():
        return Custom(matmul, [(24, 32), (32, 40)], reference=np.matmul)

    log = tmp_path / "log.jsonl"
    tvmops.tune(make(), budget=15, progress=False, log=log)
    kernel = tvmops.build(make(), log=log)
    assert kernel.source == str(log)
    tvmops.export({"product": make()}, tmp_path / "dist", name="own", log=log)
    assert "own_product_run" in (tmp_path / "dist/own.h").read_text()


EXTREMES = [
    0,
    -0.0,
    1,
    -1,
    0.5,
    -0.5,
    1.5,
    2.5,
    -2.5,
    1e-40,
    1e-20,
    88.5,
    -100,
    8388609,
    3e38,
    math.inf,
    -math.inf,
    math.nan,
]
UNARY = {
    **{
        name: getattr(np, name)
        for name in [
            "exp",
            "exp2",
            "log",
            "log2",
            "log10",
            "log1p",
            "sqrt",
            "tanh",
            "sinh",
            "cosh",
            "sin",
            "cos",
            "tan",
        ]
    },
    **{name: getattr(np, name) for name in ("exp", "exp2", "log", "log2", "log10", "log1p", "sqrt", "fabs", "isnan")},
    **{name: getattr(np, name) for name in ("tanh", "sinh", "cosh", "sin", "cos", "tan", "trunc", "floor", "ceil")},
    **{"atan": np.arctan, "asin": np.arcsin, "acos": np.arccos, "round": np.rint, "nearbyint": np.rint},
    "exp10": lambda x: 10**x,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf),
}


def test_every_maths_function_has_a_test():
    assert {*UNARY, "pow", "copysign", "fma"} == set(INTRINSICS)


def assert_close(found, expected, relative, absolute=1e-44):
    np.testing.assert_allclose(found, expected.astype(found.dtype), rtol=relative, atol=absolute)


@pytest.mark.parametrize("name", UNARY)
def test_maths_functions_element_by_element(name):
    is_periodic = name in ("sin", "cos", "tan")
    x = np.float32([*np.linspace(-30, 30, 3001), *np.geomspace(1e-30, 1e3, 500), *EXTREMES])
    x = x[~(abs(x) > 1e4) | ~np.isfinite(x)] if is_periodic else x
    function = getattr(tirx, {"fabs": "abs"}.get(name, name))
    kernel = tvmops.build(Custom(lambda t: elementwise(function, t), [x.shape]))
    with np.errstate(all="ignore"):
        assert_close(kernel(x), UNARY[name](x.astype("float64")), 1e-5, 2e-7 if is_periodic else 1e-38)


def test_powers_and_signs():
    values = np.float32([*EXTREMES, -3, 2, 3, 0.3, 7.7])
    x, y = (side.ravel() for side in np.meshgrid(values, values))

    def function(x, y):
        return [elementwise(f, x, y) for f in (te.power, tirx.copysign)]

    powers, signed = tvmops.build(Custom(function, [x.shape] * 2))(x, y)
    with np.errstate(all="ignore"):
        assert_close(powers, x.astype("float64") ** y, 2e-5, 1e-38)
    np.testing.assert_array_equal(signed, np.copysign(x, y))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((None, [(3,)]), "must be a function"),
        ((topi.exp, (3,)), "shape of each input"),
        ((topi.exp, [(3,)], "complex64"), "dtype"),
        ((topi.exp, [(3,)], ["float32"] * 2), "one for each"),
        ((lambda x: 3, [(3,)]), "must return a te.Tensor"),
        ((lambda x: x + te.placeholder((3,), name="stray"), [(3,)]), "'stray'"),
        ((topi.sort, [(3,)]), "must come from te.compute"),
        ((lambda x: topi.broadcast_to(x, (2**20, 2**20)), [(1,)]), "elements"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        Custom(*arguments)


def test_an_unknown_call_is_named():
    with pytest.raises(InputError, match="cannot call exp on float64"):
        tvmops.build(Custom(topi.exp, [(3,)], "float64"))
