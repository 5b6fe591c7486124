"""The ONNX reader against ONNX Runtime."""

import itertools
from pathlib import Path

import numpy as np
import onnx
import pytest

import tvmops
from tvmops import load_model
from tvmops.testing.networks import NetworkTester

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"


def test_a_classifier_is_fused_and_has_one_layout(make, agrees):
    kinds = agrees(load_model(make.classifier()))
    assert kinds == [
        *("transpose", "stem", "max pool", "pointwise", "depthwise", "pooling", "pointwise", "multiply"),
        *("pointwise + add", "average pool", "pooling", "pointwise", "softmax"),
    ]


def test_a_symbolic_batch_is_1_unless_given(make, agrees):
    path = make.classifier()
    assert load_model(path).outputs[0].shape == (1, 10)
    model = load_model(path, input_shape=(3, 3, 9, 14))
    assert model.outputs[0].shape == (3, 10)
    agrees(model)
    with pytest.raises(tvmops.InputError, match="4 extents"):
        load_model(path, input_shape=(3, 9))


def test_another_symbolic_extent_needs_a_shape(make):
    with pytest.raises(tvmops.InputError, match="--input-shape"):
        load_model(make.save(make.Relu(make.input(1, "length"))))


def test_batch_normalization_and_padding_fold_into_the_convolution(make, agrees):
    x = make.Conv(make.input(1, 1, 9, 9), make.weights(6, 1, 1, 1))
    x = make.Conv(make.Pad(x, [0, 0, 1, 2, 0, 0, 0, 1]), make.weights(6, 1, 3, 3), group=6, pads=[1, 0, 0, 1])
    x = make.BatchNormalization(x, *make.weights(3, 6), np.abs(make.weights(6)))
    assert agrees(load_model(make.save(make.HardSwish(x)))) == ["stem", "depthwise", "transpose"]


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER", "VALID"])
@pytest.mark.parametrize("size", [(9,), (8, 7)])
def test_auto_pad_in_one_and_two_dimensions(make, agrees, mode, size):
    window = {"auto_pad": mode, "strides": [2] * len(size)}
    x = make.Conv(make.input(2, 4, *size), make.weights(6, 2, *[4] * len(size)), make.weights(6), group=2, **window)
    agrees(load_model(make.save(x, make.MaxPool(x, kernel_shape=[2] * len(size), **window))))


@pytest.mark.slow
def test_pooling_windows(make, agrees):
    x, outputs = make.input(1, 2, 7, 8), []
    for ceil, kernel, stride, pads in itertools.product((0, 1), (2, 3), (2, 3), ([0] * 4, [1] * 4, [0, 1, 1, 0])):
        window = {"ceil_mode": ceil, "kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": pads}
        outputs += [make.MaxPool(x, **window), make.MaxPool(x, dilations=[2, 1], **window)]
        outputs += [make.AveragePool(x, count_include_pad=counts, **window) for counts in (0, 1)]
    agrees(load_model(make.save(*outputs, make.GlobalMaxPool(x))))


@pytest.mark.slow
def test_every_permutation_then_a_reshape_mean_softmax_and_concat(make, agrees):
    x, outputs = make.input(2, 3, 4, 5), []
    for number, axes in enumerate(itertools.permutations(range(4))):
        y, axis = make.Transpose(x, perm=axes), number % 4
        outputs += [y, make.Reshape(y, [0, -1, 2]), make.Softmax(y, axis=axis), make.Concat(y, make.Abs(y), axis=axis)]
        outputs += [make.ReduceMean(y, [axis, axis - 2], keepdims=number % 2), make.Pad(y, [0, 1, 0, -1, 0, 2, 1, 0])]
    agrees(load_model(make.save(*outputs)))


def test_broadcasting(make, agrees):
    x, outputs = make.Transpose(make.input(2, 4, 5, 3), perm=[0, 3, 1, 2]), []
    for shape in ((), (5,), (3, 1, 1), (2, 3, 1, 1), (1, 1, 4, 5), (2, 1, 4, 1), (6, 1, 1, 1, 1)):
        for other in (make.input(*shape), make.weights(*shape)):
            outputs += [make.Add(x, other), make.Mul(other, x), make.Sub(other, x)]
    agrees(load_model(make.save(*outputs, make.Div(x, make.weights(5)), make.Sum(x, x, x))))


def test_a_channel_shuffle_with_a_computed_shape_goes_into_the_weights(make, agrees):
    x = make.Conv(make.input("batch", 1, 4, 5), make.weights(12, 1, 1, 1))
    shape = make.Shape(x)
    batch = make.Unsqueeze(make.Gather(shape, make.Constant(value_int=0)), [0])
    groups = make.Reshape(x, make.Concat(batch, [3], make.Div(make.Slice(shape, [1], [2]), [3]), [4, 5], axis=0))
    x = make.Conv(make.Reshape(make.Transpose(groups, perm=[0, 2, 1, 3, 4]), shape), make.weights(1, 12, 1, 1))
    assert agrees(load_model(make.save(x))) == ["stem", "pointwise"]


def test_constant_subgraphs(make, agrees):
    table = make.Transpose(make.Unsqueeze(make.Slice(make.weights(4, 9), [8], [0], [1], [-2]), [0]), perm=[0, 2, 1])
    ones = make.Cast(make.Div(make.Expand([-7], [4]), [2]), to=onnx.TensorProto.FLOAT)
    table = make.Where(make.Equal([1, 2, 1, 2], [1]), make.Pow(table, np.float32(2)), make.Max(ones, make.Neg(table)))
    number = np.float32([0.1, 0.2, 0.3, 0.4]), np.int8([0, 1, 2, 3])
    table = make.DequantizeLinear(make.QuantizeLinear(table, *number, axis=2), *number, axis=2)
    x = make.Add(make.Mul(make.input(4), table), make.ConstantOfShape([4, 1]))
    assert agrees(load_model(make.save(x))) == ["multiply + add"]


def test_activations_and_dense_layers(make, agrees):
    x = make.input(2, 3, 7)
    kinds = ("Relu", "LeakyRelu", "Elu", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Softplus", "Abs", "Identity")
    outputs = [getattr(make, kind)(x) for kind in kinds] + [make.Clip(x, "", np.float32(0.5))]
    outputs += [make.Add(make.MatMul(x, make.weights(7, 4)), make.weights(4))]
    outputs += [make.Gemm(make.Flatten(x), make.weights(2, 5), make.weights(1), transA=1, alpha=0.5, beta=2.0)]
    agrees(load_model(make.save(*outputs, x)))


def test_float16(make, agrees):
    x = make.Conv(make.input(1, 3, 6, 6, dtype="float16"), make.weights(8, 3, 3, 3, dtype="float16"))
    agrees(load_model(make.save(make.Add(make.Relu(x), x), dtype="float16")), 2e-3)


def test_external_data(make, agrees):
    x = make.Conv(make.input(1, 3, 6, 6), make.weights(8, 3, 3, 3), make.weights(8))
    agrees(load_model(make.save(x, save_as_external_data=True, location="weights.bin", size_threshold=0)))


@pytest.mark.parametrize("scale", [1e-7, 0.3, 500.0])
def test_a_quantized_sum_with_any_scales(make, agrees, scale):
    x, y = (make.DequantizeLinear(make.input(999, dtype="uint8"), np.float32(0.1), np.uint8(zero)) for zero in (3, 250))
    model = load_model(make.save(make.QuantizeLinear(make.Add(x, y), np.float32(scale), np.uint8(9)), dtype="uint8"))
    assert (model.inputs[1].number.zero_point, model.outputs[0].number.zero_point) == (250, 9)
    assert agrees(model, 1) == ["add"]


def test_a_bias_that_fills_int32_is_given_room(make, agrees):
    weights, scales = np.full((2, 8, 1, 1), 127, "int8"), np.float32([1e-2, 1e-9])
    x = make.DequantizeLinear(make.input(1, 8, 5, 5, dtype="int8"), np.float32(0.5), np.int8(0))
    bias = make.DequantizeLinear(np.int32([5, 2**31 - 9]), scales * np.float32(0.5), axis=0)
    y = make.Conv(x, make.DequantizeLinear(weights, scales, np.int8([0, 0]), axis=0), bias)
    model = load_model(make.save(make.QuantizeLinear(y, np.float32(0.9), np.int8(3)), dtype="int8"))
    assert {node.op.dtype for node in model.nodes} == {"int8"}
    agrees(model, 1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["squeezenet", "shufflenet", "resnet50", "inception_v2", "densenet121"])
def test_the_onnx_packages_models_with_random_weights(name, agrees, tmp_path):
    source, rng = onnx.load(LIGHT / f"light_{name}.onnx"), np.random.default_rng(0)
    shapes = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in source.graph.initializer}
    for node in source.graph.node:
        if node.op_type == "ConstantOfShape":
            shape = shapes[node.input[0]]
            values = (
                rng.uniform(0.5, 1, shape) if len(shape) == 1 else rng.uniform(-2, 2, shape) / np.sqrt(shape[1:].prod())
            )
            value = onnx.numpy_helper.from_array(values.astype("float32"))
            node.CopyFrom(onnx.helper.make_node("Constant", [], node.output, value=value))
    logits = next((node.input[0] for node in source.graph.node if node.op_type == "Softmax"), None)
    source.graph.output.extend(
        [onnx.helper.make_tensor_value_info(logits, onnx.TensorProto.FLOAT, None)] if logits else []
    )
    onnx.save(source, tmp_path / "model.onnx")
    model = load_model(tmp_path / "model.onnx")
    agrees(model, 1e-4)
    if name in ("squeezenet", "shufflenet"):
        NetworkTester(model).test()


def test_layers_after_an_unsupported_node_are_still_a_workload(tmp_path):
    model = load_model(LIGHT / "light_inception_v1.onnx")
    assert [problem[-5:] for problem in model.unsupported] == ["(LRN)"] * 2
    assert sum(layer.repeats for layer in model.layers if isinstance(layer.op, tvmops.Conv2d)) == 58
    for refused in (lambda: tvmops.build(model), lambda: tvmops.export(model, tmp_path / "out")):
        with pytest.raises(tvmops.InputError, match=r"(?s)node '.*' \(LRN\).*node '.*' \(LRN\)"):
            refused()
    assert not (tmp_path / "out").exists()
