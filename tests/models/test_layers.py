"""The operators around a network's convolutions, compiled, against their references, between guard pages."""

import numpy as np
import pytest
from support.stock import stock_kernel

from tvmops import InputError, Quant
from tvmops.ops.elementwise.spec import Activate, Binary, Cast, Convert, Lookup, Map
from tvmops.ops.gather.spec import Gather, Remap
from tvmops.ops.matmul.spec import MatMul
from tvmops.ops.movement.spec import Concatenate, Pad, Reshape, Slice, Transpose
from tvmops.ops.pooling.spec import Pool
from tvmops.ops.reduction.spec import Normalize, Rank, Reduce
from tvmops.ops.resize.spec import Resize
from tvmops.ops.softmax.spec import Softmax
from tvmops.runtime.devices import open_device
from tvmops.testing.testers import LayerTester

QUANT = Quant(
    input_scale=0.3, input_zero_point=7, weight_scale=0.02, weight_zero_point=99, output_scale=0.4, output_zero_point=20
)
EXACT = QUANT.replace(rounding="tflite")
TABLE = np.random.default_rng(0).bytes(256)
WINDOW = {"kernel": (3, 2), "stride": (2, 1), "padding": (1, 1, 2, 0)}

LAYERS = [
    Activate((1, 1, 1, 40_003), activation="hard_swish"),
    Binary((2, 3, 5, 19), operand_shape=(2, 1, 1, 19), function="multiply"),
    Binary((1, 3, 1, 1), operand_shape=(2, 1, 5, 3), function="subtract", activation="relu"),
    Binary((1, 1, 300, 70), operand_shape=(1, 1, 1, 70), function="multiply", dtype="int8", quant=QUANT),
    Binary((1, 1, 1, 999), operand_shape=(1, 1, 1, 999), function="multiply", dtype="uint8", quant=EXACT),
    Binary((1, 1, 256, 1), operand_shape=(1, 1, 1, 255), function="add", dtype="int8", quant=EXACT, activation="relu"),
    Binary((1, 1, 1, 999), operand_shape=(1, 1, 1, 1), function="subtract", dtype="uint8", quant=EXACT),
    Binary((1, 1, 1, 77), operand_shape=(1, 1, 1, 77), function="add", dtype="int8", linear=(900, -700, 33, 10)),
    *(Lookup((1, 1, 1, size), dtype="int8", output_dtype="uint8", table=TABLE) for size in (1, 5, 20, 3001)),
    Convert((1, 1, 1, 999), output_dtype="int8", scale=0.01, zero_point=-5),
    Convert((1, 1, 1, 35), dtype="uint8", output_dtype="float32", scale=0.3, zero_point=200),
    Convert((1, 1, 1, 35), output_dtype="float16"),
    Convert((1, 1, 1, 35), dtype="float16", output_dtype="float32"),
    Pool((2, 9, 8, 75), function="max", dilation=(1, 2), **WINDOW),
    Pool((1, 9, 8, 3), function="average", counted_padding=(1, 1, 1, 0), activation="relu", **WINDOW),
    Pool((1, 40, 40, 40), function="max", dtype="int8", quant=QUANT, activation="relu6", **WINDOW),
    Pool((1, 9, 8, 21), function="average", dtype="uint8", quant=QUANT, counted_padding=(1, 0, 0, 0), **WINDOW),
    Pool((1, 9, 8, 21), function="average", dtype="int8", quant=EXACT, **WINDOW),
    Pool((3, 7, 7, 70), function="mean", kernel=7, dtype="int8", quant=EXACT.replace(output_scale=0.05)),
    *(Softmax((1, 2, 3, channels)) for channels in (1, 10, 1001)),
    Transpose((1, 3, 9001, 1), axes=(0, 2, 1, 3)),
    Transpose((2, 301, 70, 1), axes=(0, 2, 1, 3), dtype="int8"),
    Transpose((99, 3, 5, 1), axes=(0, 2, 1, 3), dtype="float16"),
    Transpose((2, 3, 4, 9), axes=(0, 2, 1, 3), dtype="uint8"),
    Transpose((2, 301, 70), axes=(0, 2, 1), dtype="int8"),
    Transpose((3, 9001), axes=(1, 0)),
    Transpose((5, 3, 17, 9), axes=(3, 1, 0, 2), dtype="float16"),
    Resize((1, 5, 7, 19), shape=(1, 10, 9, 19), mode="linear"),
    Resize((2, 3, 9, 40), shape=(2, 3, 18, 80), mode="linear", coordinates="align_corners", dtype="float16"),
    Resize((1, 9, 40, 3), shape=(1, 4, 97, 3), mode="floor", dtype="uint8"),
    Binary((2, 3, 5, 19), operand_shape=(1, 1, 1, 19), function="prelu"),
    Resize((1, 5, 7, 21), shape=(1, 17, 9, 21), mode="linear", coordinates="tf_fixed_half_pixel", dtype="int8"),
    *(Binary((3, 41), operand_shape=(1, 41), function=name) for name in ("divide", "minimum", "maximum")),
    *(Map((3, 41), operand_shape=(3, 1), function=name, dtype="int32") for name in ("less", "bit_xor", "minimum")),
    Map((3, 41), operand_shape=(1, 1), condition_shape=(1, 41), function="where", dtype="int64"),
    Map((99,), operand_shape=(99,), function="not_equal", dtype="bool"),
    *(Map((99,), function=name) for name in ("sign", "expm1", "asinh", "floor")),
    *(Cast((77,), dtype=a, output_dtype=b) for a, b in [("float32", "uint8"), ("int64", "int16"), ("bool", "float32")]),
    *(
        Reduce((3, 19, 70), axes=axes, function=name)
        for axes, name in [((2,), "min"), ((0, 1), "mean"), ((0,), "product")]
    ),
    Reduce((5, 300), axes=(1,), function="max", dtype="int8"),
    Rank((40, 21), axes=(1,), dtype="uint8"),
    Rank((300, 17), axes=(0,), takes_least=True, prefers_last=True, dtype="int8", output_dtype="int32"),
    Rank((3, 100), axes=(1,), best=7, dtype="uint8"),
    Normalize((9, 77), axes=(1,), epsilon=1e-5),
    Normalize((2, 5, 7, 19), axes=(1, 2), epsilon=0.1, is_centred=False),
    Softmax((3, 40), is_logarithm=True),
    Remap((4, 30), sources=((1, 0, 1, 2, 3, 2), (2, 1, *range(30), 28))),
    Gather((9, 37), axis=0, index_shape=(2, 3), index_dtype="int32"),
    Gather((5, 9), axis=1, index_shape=(4, 20), by_element=True, dtype="int8"),
    MatMul((2, 1, 13, 29), operand_shape=(1, 3, 29, 35)),
    Reshape((6, 35), shape=(7, 2, 15)),
    *(Slice((3, 50, 41), axis=axis, start=38, count=12, step=step) for axis in (1, 2) for step in (-1, -3)),
    Softmax((2, 19, 5, 7), axis=1),
    Concatenate((2, 3, 19), axis=1, others=(1, 4)),
    Pad((2, 3, 4, 21), before=(0, 1, -1, 2), after=(1, 0, 2, -3), value=1.5),
    Pad((1, 1, 5, 7), before=(0, 0, 2, -2), after=(0, 0, 0, 40), value=-7, dtype="int8"),
    Concatenate((1, 1, 700, 37), others=(1, 8, 300)),
    Concatenate((1, 1, 1, 3), others=(70,), dtype="uint8"),
]


@pytest.fixture(scope="module")
def device():
    with open_device() as opened:
        yield opened


@pytest.mark.parametrize("op", LAYERS, ids=lambda op: f"{op.kind} {op.dtype} {op.input_shape}")
def test_layer(op, device):
    LayerTester(op).test(device=device, threads=3)


@pytest.mark.parametrize("op", LAYERS, ids=lambda op: f"{op.kind} {op.dtype} {op.input_shape}")
def test_stock_tvm_compiles_the_definition(op):
    LayerTester(op).test(kernel=stock_kernel)


@pytest.mark.slow
@pytest.mark.parametrize("op", LAYERS, ids=lambda op: f"{op.kind} {op.dtype} {op.input_shape}")
def test_layer_on_a_gpu(op, api):
    LayerTester(op).test(api)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cortex-a76", "cortex-a7", "nehalem"])
def test_layers_on_other_cpus(target):
    with open_device("qemu", target) as emulator:
        for op in LAYERS:
            LayerTester(op).test(target, emulator, threads=2)


@pytest.mark.parametrize("ties_away", [False, True])
def test_quantizing_ties_and_extremes(ties_away, device):
    x = np.float32([*np.arange(-20, 20) / 4, np.nextafter(np.float32(0.25), 0), np.inf, -np.inf, np.nan, 1e30, -1e30])
    op = Convert((1, 1, 1, x.size), output_dtype="uint8", scale=0.5, zero_point=9, ties_away=ties_away)
    LayerTester(op, inputs=[x.reshape(op.input_shape)]).test(device=device)


@pytest.mark.parametrize(
    "op", [Pool((1, 4, 4, 9), function="max", kernel=3, padding=1), Softmax((1, 4, 4, 9))], ids=str
)
def test_nan_infinity_and_large_values(op, device):
    x = np.random.default_rng(0).normal(-500, 100, op.input_shape).astype("float32")
    x[0, 1, 1, 0], x[0, 2, 2, 8] = np.nan, -np.inf
    LayerTester(op, inputs=[x]).test(device=device)


@pytest.mark.parametrize(
    "op",
    [
        *(Rank((4, 40), axes=(1,), best=best, takes_least=least) for best in (1, 5) for least in (False, True)),
        *(Reduce((4, 40), axes=(1,), function=name) for name in ("min", "max")),
        *(Map((4, 40), function=name) for name in ("is_nan", "sign", "acosh", "atanh", "asinh")),
        *(Cast((4, 40), output_dtype=dtype) for dtype in ("bool", "int32", "int64")),
    ],
    ids=str,
)
def test_ties_nan_and_infinity(op, device):
    x = np.random.default_rng(0).integers(-4, 5, op.input_shape).astype("float32") / 2
    x[0, 7], x[0, 30], x[1, 3], x[1, 39], x[2, 0] = np.nan, np.nan, np.inf, -np.inf, 1e30
    LayerTester(op, inputs=[x]).test(device=device)


@pytest.mark.parametrize("function", ["divide", "floor_divide", "modulo", "remainder"])
@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_integer_division_never_traps(function, dtype, device):
    values = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, -7, -2, -1, 0, 1, 2, 7], dtype)
    op = Map((9, 1), operand_shape=(1, 9), function=function, dtype=dtype)
    LayerTester(op, inputs=[values[:, None], values[None]]).test(device=device)


def test_fields_are_checked():
    with pytest.raises(InputError, match="broadcasts"):
        Binary((1, 1, 2, 3), operand_shape=(1, 1, 3, 3), function="add")
    with pytest.raises(InputError, match="every window"):
        Pool((1, 4, 4, 1), function="max", kernel=2, padding=2)
    with pytest.raises(InputError, match="keep some"):
        Pad((1, 1, 1, 4), before=(0, 0, 0, -4), after=(0, 0, 0, 9))
