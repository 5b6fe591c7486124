"""Models that were once computed wrongly. Each runs compiled, against its own runtime."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from onnx import TensorProto
from support.tflite_models import SAME, Maker

import tvmops
from tvmops import load_model, reference
from tvmops.cli import main
from tvmops.ops.pooling.spec import Pool

f32, u8 = np.float32, np.uint8
MICROSOFT = {"domain": "com.microsoft"}


def test_fused_constants_keep_their_order(make):
    x = make.input(3)
    model = load_model(make.save(make.Add(make.Mul(x, f32(3)), f32(6)), make.Div(make.Sub(x, f32(127.5)), f32(127.5))))
    assert len(model.nodes) == 2
    assert tvmops.build(model)(f32([0, 1, 2]))[0].tolist() == [6, 9, 12]
    np.testing.assert_allclose(tvmops.build(model)(f32([0, 127.5, 255]))[1], [-1, 0, 1], atol=1e-6)


FUSIONS = {
    "scaled skip": lambda make, x, skip: make.Add(make.Mul(x, f32(0.1)), skip),
    "gated skip": lambda make, x, skip: make.Add(make.Mul(x, make.input(1, 64, 1, 1)), skip),
    "hard swish in pieces": lambda make, x, _: make.Div(
        make.Mul(x, make.Clip(make.Add(x, f32(3)), f32(0), f32(6))), f32(6)
    ),
    "normalized pooling": lambda make, x, _: make.BatchNormalization(
        make.GlobalAveragePool(x), *make.weights(3, 64), np.abs(make.weights(64))
    ),
}


@pytest.mark.parametrize("name", FUSIONS)
def test_fused_tensors_keep_their_order(name, make, agrees):
    x, skip = (make.input(1, 64, 256, 256) for _ in range(2))
    assert " + " in agrees(load_model(make.save(FUSIONS[name](make, x, skip))))[-1]


def test_a_sum_of_three_quantized_tensors(make, agrees):
    def real(x, scale):
        return make.DequantizeLinear(x, f32(scale), np.uint8(128))

    a, b, c = (real(make.input(999, dtype="uint8"), scale) for scale in (0.1, 0.02, 0.3))
    total = real(make.QuantizeLinear(make.Add(a, b), f32(0.125), np.uint8(128)), 0.125)
    model = load_model(make.save(make.QuantizeLinear(make.Add(total, c), f32(0.5), np.uint8(128)), dtype="uint8"))
    assert agrees(model, 1) == ["add + add"]


@pytest.mark.parametrize("after_convolution", [False, True])
def test_long_fused_chains_compile(after_convolution, make, agrees):
    """Time that is exponential in the steps would never end."""
    x = make.input(1, 1, 9, 11)
    curved = clamped = make.Conv(x, make.weights(1, 1, 3, 3), pads=[1] * 4) if after_convolution else x
    for _ in range(12):
        curved, clamped = make.Tanh(curved), make.Relu(make.Add(clamped, x))
    assert len(agrees(load_model(make.save(curved, clamped)))) == 2 + after_convolution


def test_an_empty_auto_pad_keeps_the_pads(make, agrees):
    x, window = make.input(1, 2, 8, 8), {"auto_pad": "", "pads": [1] * 4, "kernel_shape": [3, 3]}
    outputs = make.Conv(x, make.weights(2, 2, 3, 3), **window), make.MaxPool(x, **window), make.AveragePool(x, **window)
    model = load_model(make.save(*outputs))
    assert {port.shape for port in model.outputs} == {(1, 2, 8, 8)}
    agrees(model)


def test_qlinear_concat_takes_the_outputs_scale(make, agrees):
    x = make.input(3, dtype="uint8")
    model = load_model(
        make.save(make.QLinearConcat(f32(0.05), u8(0), *[x, f32(0.1), u8(128)] * 2, axis=0, **MICROSOFT), dtype="uint8")
    )
    assert tvmops.build(model)(u8([128, 138, 148])).tolist() == [0, 20, 40] * 2
    agrees(model, 0)


@pytest.mark.parametrize("alpha", [2.0, 0.3])
def test_qgemms_alpha_scales_the_bias_too(alpha, make, agrees):
    x, weights = make.input(9, 16, dtype="uint8"), make.rng.integers(256, size=(16, 5), dtype="uint8")
    bias = make.rng.integers(-9999, 9999, 5, "int32")
    sides = x, f32(0.02), u8(128), weights, f32(0.01), u8(120)
    model = load_model(make.save(make.QGemm(*sides, bias, f32(0.1), u8(128), alpha=alpha, **MICROSOFT), dtype="uint8"))
    assert [node.op.dtype for node in model.nodes] == ["uint8"]
    agrees(model, 1)


def test_output_dtype_without_a_zero_point(make, agrees):
    x = make.input(99)
    agrees(
        load_model(make.save(make.QuantizeLinear(x, f32(0.01), output_dtype=TensorProto.INT8), opset=21, dtype="int8"))
    )
    wide = make.DequantizeLinear(make.QuantizeLinear(x, f32(0.01), output_dtype=TensorProto.INT16), f32(0.01))
    agrees(load_model(make.save(wide, opset=21)))


def test_cast_like_saturates_as_told(make, agrees):
    like = make.Cast(f32([0]), to=TensorProto.FLOAT8E5M2)
    casts = [make.Cast(make.CastLike(f32([1e6]), like, saturate=on), to=TensorProto.FLOAT) for on in (0, 1)]
    model = load_model(make.save(make.Add(make.input(2), make.Concat(*casts, axis=0))))
    assert tvmops.build(model)(f32([0, 0])).tolist() == [np.inf, 57344]


def test_the_reference_takes_the_maximum_of_a_max_pool():
    op = Pool((1, 4, 4, 1), function="max", kernel=2, stride=2)
    assert reference.compute(op, np.arange(16, dtype=f32).reshape(1, 4, 4, 1)).ravel().tolist() == [5, 7, 13, 15]
    with pytest.raises(tvmops.InputError, match="no sums"):
        reference.accumulate(op, np.zeros(op.input_shape, f32))


def test_uint8_scales_are_multiplied_in_float64(agrees, tmp_path):
    """The product's last bits decide about one output in a million."""
    make = Maker(tmp_path, "uint8")
    x, options = make.input(1, 200, 200, 8), schema.Conv2DOptionsT(SAME, 1, 1)
    shape = (1, 200, 200, 32)
    outputs = [
        make.operator("CONV_2D", [x, *make.filters(x, (32, 1, 1, 8))], make.image(*shape), options) for _ in range(8)
    ]
    agrees(make.load(*outputs), 0)


def test_an_operator_code_in_the_new_field_only(agrees, tmp_path):
    make = Maker(tmp_path, "float32")
    y = make.operator("MUL", [make.input(9), make.input(9)], make.image(9), schema.MulOptionsT())
    make.model.operatorCodes[0].deprecatedBuiltinCode = 0
    assert agrees(make.load(y)) == ["multiply"]


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_moves_copy_bytes_whatever_the_scale(dtype, agrees, tmp_path):
    make = Maker(tmp_path, dtype)
    x = make.input(1, 4, 6)
    moved = [
        make.operator("RESHAPE", [x, make.integers(24)], make.image(24)),
        make.operator("PAD", [x, make.integers([0, 0], [1, 0], [0, 2])], make.image(1, 5, 8)),
        make.operator("SQUEEZE", [x], make.image(4, 6), schema.SqueezeOptionsT()),
        make.operator("TRANSPOSE", [x, make.integers(2, 0, 1)], make.image(6, 1, 4)),
    ]
    real = make.operator("DEQUANTIZE", moved[:1], make.tensor([24], "float32"))
    agrees(make.load(*moved, real), 1e-6)


def test_uint8_concatenation_rounds_as_the_reference_kernel(agrees, tmp_path):
    make = Maker(tmp_path, "uint8")
    make.inputs = [make.image(256, number=(scale, 128)) for scale in (0.05, 0.15, 0.25, 0.03, 0.1)]
    y = make.operator("CONCATENATION", make.inputs, make.image(1280, number=(0.1, 120)), schema.ConcatenationOptionsT())
    agrees(make.load(y), 0, [np.arange(256, dtype="uint8")] * 5)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_logistic_rounds_near_ties_as_the_reference_kernel(dtype, agrees, tmp_path):
    """After a softmax the scale is 1/256, and the input 2/256 gives 128.499997 steps."""
    make, lowest = Maker(tmp_path, dtype), int(np.iinfo(dtype).min)
    make.inputs = [make.image(256, number=(scale, lowest)) for scale in (1 / 256, 1 / 512, 1 / 1024, 0.9)]
    outputs = [make.operator("LOGISTIC", [x], make.image(256, number=(1 / 256, lowest))) for x in make.inputs]
    agrees(make.load(*outputs), 0, [np.arange(lowest, lowest + 256).astype(dtype)] * 4)


def test_mul_takes_its_ratio_in_float64(agrees, tmp_path):
    """With these scales, a float32 ratio rounds 73 × 114 the other way."""
    make = Maker(tmp_path, "int8")
    make.inputs = [make.image(256, 256, number=(scale, 0)) for scale in (0.016265401616692543, 0.029500557109713554)]
    y = make.operator("MUL", make.inputs, make.image(256, 256, number=(0.055855266749858856, 0)))
    agrees(make.load(y), 0, list(np.mgrid[-128:128, -128:128].astype("int8")))


def test_an_open_shape_signature_needs_a_shape(agrees, tmp_path):
    make = Maker(tmp_path, "float32")
    y = make.operator("TANH", [make.input(1, 1, 1, 3)], make.image(1, 1, 1, 3))
    make.graph.tensors[0].shapeSignature = [-1, -1, -1, 3]
    with pytest.raises(tvmops.InputError, match="--input-shape"):
        make.load(y)
    agrees(make.load(y, input_shape=(2, 5, 4, 3)))


@pytest.mark.parametrize(("layers", "is_centred"), [(20, True), (50, False)])
def test_winograds_errors_do_not_add_up_past_the_bound(layers, is_centred, make):
    """Against float64. Centring each channel makes a random stack chaotic: by 30 layers, direct sums fail too."""
    image = make.rng.standard_normal((1, 32, 28, 28), "float32")
    x, exact = make.input(*image.shape), image[0].astype("float64")
    for _ in range(layers):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(exact, [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2))
        weights = make.weights(32, 32, 3, 3)
        sums = np.tensordot(weights, windows, ([1, 2, 3], [0, 3, 4]))
        weights = f32(weights / sums.std((1, 2))[:, None, None, None])
        bias = f32(-sums.mean((1, 2)) / sums.std((1, 2)) * is_centred)
        exact = np.maximum(np.tensordot(weights, windows, ([1, 2, 3], [0, 3, 4])) + bias[:, None, None], 0)
        x = make.Relu(make.Conv(x, weights, bias, pads=[1] * 4))
    net = tvmops.build(load_model(make.save(x)))
    assert sum(choice.config.algorithm == "winograd" for choice in net.configs) == layers
    assert np.abs(net(image) - exact).max() <= 1e-4 * exact.max()


def test_winograd_can_be_switched_off(make, capsys):
    path = str(make.save(make.Conv(make.input(1, 32, 28, 28), make.weights(32, 32, 3, 3))))
    for winograd in (True, False):
        net = tvmops.build(load_model(path, winograd=winograd))
        assert any(choice.config.algorithm == "winograd" for choice in net.configs) == winograd
        for workload in (path, "resnet18"):
            assert main(["show", workload, *["--no-winograd"] * (not winograd)]) == 0
            assert ("winograd " in capsys.readouterr().out) == winograd
