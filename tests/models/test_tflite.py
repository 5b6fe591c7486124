"""The TFLite reader against LiteRT's reference kernels."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from support.marks import mostly_slow
from support.tflite_models import RELU6, SAME, VALID, Maker

from tvmops import load_model
from tvmops.bench.rivals.runtimes import LiteRt
from tvmops.cli import main
from tvmops.graph.reference import run_graph
from tvmops.testing.networks import NetworkTester, random_inputs

DTYPES = ["float32", "int8", "uint8"]


def exactly(dtype):
    return 1e-5 if dtype == "float32" else 0


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_classifier_is_fused_and_exact(dtype, agrees, tmp_path):
    make = Maker(tmp_path, dtype)
    kinds = agrees(make.load(make.logits()), exactly(dtype))
    tail = (
        ["pointwise + add + hard_swish", "pooling"]
        if dtype == "float32"
        else ["pointwise + add", "lookup", "mean pool"]
    )
    assert kinds == ["stem", "depthwise", *tail, "pointwise"]


@pytest.mark.parametrize("stored", ["float16", "int8"])
def test_small_weights_under_float_activations(stored, agrees, tmp_path):
    make = Maker(tmp_path, "float32")
    agrees(make.load(make.logits(stored)))


@pytest.mark.parametrize("seed", mostly_slow(range(6), fast=range(2)))
@pytest.mark.parametrize("dtype", DTYPES)
def test_arithmetic_on_every_pair_of_values(dtype, seed, agrees, tmp_path):
    make, shape = Maker(tmp_path, dtype, seed), (1, 256, 256, 1)
    x, y = make.input(1, 256, 1, 1), make.input(1, 1, 256, 1)
    outputs = [
        make.operator(kind, [x, y], make.image(*shape), getattr(schema, f"{kind.title()}OptionsT")(seed % 4))
        for kind in ("ADD", "SUB", "MUL")
    ]
    for kind in ("HARD_SWISH", "RELU", "RELU6", "RELU_N1_TO_1", *["QUANTIZE"] * (dtype != "float32")):
        outputs.append(make.operator(kind, [x], make.image(1, 256, 1, 1)))
    outputs.append(make.operator("LEAKY_RELU", [x], make.image(1, 256, 1, 1), schema.LeakyReluOptionsT(0.2)))
    lowest = -128 if dtype == "int8" else 0
    for kind, number in (("LOGISTIC", (1 / 256, lowest)), ("TANH", (1 / 128, lowest + 128))):
        outputs.append(make.operator(kind, [x], make.image(1, 256, 1, 1, number=number)))
    model = make.load(*outputs)
    values = np.linspace(-8, 8, 256) if dtype == "float32" else np.arange(256)
    agrees(model, exactly(dtype), [values.astype(dtype).reshape(port.shape) for port in model.inputs])


@pytest.mark.parametrize("dtype", DTYPES)
def test_pooling_and_moving_data(dtype, agrees, tmp_path):
    make = Maker(tmp_path, dtype)
    x = make.input(2, 7, 6, 50)

    def node(kind, others, shape, options=None):
        return make.operator(kind, [x, *others], make.image(*shape, like=x), options)

    outputs = [
        *(
            node(kind, [], (2, 4, 3, 50), schema.Pool2DOptionsT(SAME, 2, 2, 3, 2, RELU6))
            for kind in ("MAX_POOL_2D", "AVERAGE_POOL_2D")
        ),
        node("AVERAGE_POOL_2D", [], (2, 1, 1, 50), schema.Pool2DOptionsT(VALID, 1, 1, 6, 7)),
        node("MEAN", [make.integers(1, 2)], (2, 1, 1, 50), schema.ReducerOptionsT(True)),
        make.operator("MEAN", [x, make.integers(1)], make.image(2, 6, 50), schema.ReducerOptionsT()),
        node("CONCATENATION", [x], (2, 14, 6, 50), schema.ConcatenationOptionsT(1)),
        node("PAD", [make.integers([0, 0], [1, 0], [0, 2], [3, 1])], (2, 8, 8, 54)),
        node("TRANSPOSE", [make.integers(0, 3, 2, 1)], (2, 50, 6, 7)),
        node("EXPAND_DIMS", [make.integers(1)], (2, 1, 7, 6, 50)),
    ]
    shape = make.operator("SHAPE", [x], make.tensor([4], "int32"), schema.ShapeOptionsT(schema.TensorType.INT32))
    options = schema.StridedSliceOptionsT(shrinkAxisMask=1)
    batch = make.operator("STRIDED_SLICE", [shape, *map(make.integers, (0, 1, 1))], make.tensor([], "int32"), options)
    shape = make.operator(
        "PACK", [batch, make.constant(np.array(-1, "int32"))], make.tensor([2], "int32"), schema.PackOptionsT(2)
    )
    agrees(make.load(*outputs, node("RESHAPE", [shape], (2, 2100))), exactly(dtype))


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_fully_connected_rounds_as_litert_does(dtype, per_channel, agrees, tmp_path):
    make = Maker(tmp_path, dtype)
    x, options = make.input(2000, 8), schema.FullyConnectedOptionsT()
    filters = make.filters(x, (100, 8), per_channel=per_channel)
    agrees(make.load(make.operator("FULLY_CONNECTED", [x, *filters], make.image(2000, 100), options)), 0)


@pytest.mark.parametrize("dtype", DTYPES)
def test_softmax_is_within_one(dtype, agrees, tmp_path):
    make = Maker(tmp_path, dtype)
    x = make.input(50, 7)
    agrees(make.load(make.softmax(x, 50, 7), make.softmax(x, 50, 7, beta=0.5)), exactly(dtype) or 1)


def test_float_edges_of_a_quantized_model(agrees, tmp_path):
    make = Maker(tmp_path, "int8")
    make.inputs.append(make.tensor([601], "float32"))
    x = make.operator("QUANTIZE", make.inputs, make.image(601, number=(0.5, 3)))
    model = make.load(make.operator("DEQUANTIZE", [x], make.tensor([601], "float32")))
    agrees(model, 0, [np.arange(-300, 301, dtype="float32") / 4])


def test_fp32_rounding_is_that_of_the_default_path(tmp_path):
    make = Maker(tmp_path, "int8")
    model = make.load(make.residual_block(), rounding="fp32")
    inputs = random_inputs(model)
    (theirs,) = LiteRt(model.path, 1, inputs, None).results().outputs
    np.testing.assert_array_equal(run_graph(model, inputs)[0], theirs)
    assert (run_graph(load_model(model.path), inputs)[0] != theirs).any()


def test_unsupported_operators_are_each_named(tmp_path):
    make = Maker(tmp_path, "float32")
    x = make.operator("LOCAL_RESPONSE_NORMALIZATION", [make.residual_block()], make.image(1, 6, 6, 16))
    x = make.operator(
        "CONV_2D", [x, *make.filters(x, (4, 1, 1, 16))], make.image(1, 6, 6, 4), schema.Conv2DOptionsT(SAME, 1, 1)
    )
    model = make.load(make.operator("CUMSUM", [x, make.integers(1)], make.image(1, 6, 6, 4)))
    assert [problem.split()[-1] for problem in model.unsupported] == ["(LOCAL_RESPONSE_NORMALIZATION)", "(CUMSUM)"]
    assert len(model.layers) == 4


def test_validate_passes_a_compiled_int8_model(tmp_path, capsys):
    make = Maker(tmp_path, "int8")
    assert main(["validate", str(make.load(make.softmax(make.logits(), 1, 10)).path)]) == 0
    assert "agrees with LiteRT" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cortex-a76", "cortex-a53", "cortex-a7", "nehalem"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_other_cpus_give_the_same_outputs(dtype, target, tmp_path):
    make = Maker(tmp_path, dtype)
    block = make.residual_block()
    NetworkTester(make.load(block, make.logits())).test(target, "qemu")


def test_damaged_files_are_refused_or_read(tmp_path, survives_damage):
    make = Maker(tmp_path, "int8")
    survives_damage(make.load(make.softmax(make.logits(), 1, 10)).path)
