"""Readers ignore nothing, fold all that is constant, and name the true cause of a refusal."""

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from onnx import TensorProto, helper
from support.tflite_models import Maker

from tvmops import InputError, load_model
from tvmops.frontends.onnx import nodes as onnx_nodes

f32 = np.float32


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        (lambda make, x: make.Dropout(x, f32(0.5), True), "training_mode"),
        (lambda make, x: make.Relu(x, alpha=0.5), "the attribute 'alpha'"),
        (lambda make, x: make.Relu(x, x), "the input 1"),
        (lambda make, x: make.QuantizeLinear(x, f32(1), precision=TensorProto.FLOAT16), "the attribute 'precision'"),
        (lambda make, x: make.MaxPool(x, kernel_shape=[2], auto_pad="SAME"), "the auto_pad 'SAME'"),
        (lambda make, x: make.MaxPool(x, kernel_shape=[2], auto_pad="VALID", pads=[1, 0]), "both pads and auto_pad"),
        (lambda make, x: make.Conv(x, make.weights(2, 2, 3), kernel_shape=[2]), "a kernel_shape other than"),
        (lambda make, x: make.Reshape(x, [0, 8], allowzero=1), "an empty tensor"),
        (lambda make, x: make.Resize(x, "", "", [1, 2, 3], mode="linear", antialias=1), "the attribute 'antialias'"),
    ],
)
def test_onnx_settings_that_would_change_the_result_are_refused_by_name(node, reason, make):
    (problem,) = load_model(make.save(node(make, make.input(1, 2, 4)), opset=23)).unsupported
    assert reason in problem


def test_a_handler_that_forgets_a_setting_is_caught(make, monkeypatch):
    for kind in ("LeakyRelu", "Clip"):
        monkeypatch.setitem(onnx_nodes.HANDLERS, kind, onnx_nodes.HANDLERS["Relu"])
    x = make.input(4)
    outputs = make.LeakyRelu(x, alpha=0.01), make.LeakyRelu(x, alpha=0.2), make.Clip(x, "", f32(6))
    assert load_model(make.save(*outputs)).unsupported == [
        "node 'LeakyRelu1' (LeakyRelu): the attribute 'alpha'",
        "node 'Clip2' (Clip): the input 'max'",
    ]


def _with_details(tensor):
    tensor.quantization.detailsType = schema.QuantizationDetails.CustomQuantization
    tensor.quantization.details = schema.CustomQuantizationT([1])


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda graph: _with_details(graph.tensors[1]), "the quantization field 'details'"),
        (lambda graph: _with_details(graph.tensors[0]), "the quantization field 'details'"),
        (lambda graph: setattr(graph.tensors[1], "externalBuffer", 1), "the tensor field 'externalBuffer'"),
        (lambda graph: setattr(graph.operators[0], "intermediates", [0]), "the operator field 'intermediates'"),
        (lambda graph: setattr(graph.operators[0].builtinOptions, "weightsFormat", 1), "the option 'weightsFormat'"),
        (lambda graph: setattr(graph.operators[0].builtinOptions, "quantizedBiasType", 4), "'quantizedBiasType'"),
        (lambda graph: setattr(graph.operators[0], "builtinOptionsType", 1), "another operator's options"),
    ],
)
def test_tflite_fields_that_nobody_reads_are_refused_by_name(change, reason, tmp_path):
    make = Maker(tmp_path, "int8")
    x = make.input(2, 8)
    y = make.operator(
        "FULLY_CONNECTED", [x, *make.filters(x, (4, 8))], make.image(2, 4), schema.FullyConnectedOptionsT()
    )
    change(make.graph)
    (problem,) = make.load(y).unsupported
    assert reason in problem


def test_onnx_constants_are_folded_whatever_their_operators(make, agrees):
    x = make.input("batch", 2, 6)
    extent = make.Gather(make.Shape(x), 2)
    ramp = make.Sin(make.CastLike(make.Mod(make.Range(0, extent, 1), make.Size(make.Identity([1, 2, 3, 4]))), x))
    make.nodes.append(helper.make_node("Split", [make.Tile(ramp, [2])], ["left", "right"], num_outputs=2))
    table = make.Add(make.CumSum("left", 0), make.ReduceMax(make.Exp("right")))
    weights = make.Reshape(make.DequantizeLinear(np.int8(range(36)), f32(0.1), np.int8(3)), [6, 6])
    y = make.MatMul(make.Mul(x, make.Relu(make.MatMul(table, weights))), make.Softmax(weights))
    assert agrees(load_model(make.save(y))) == ["multiply", "pointwise"]


def test_an_if_on_a_shape_takes_its_branch(make, agrees):
    def branch(kind, source):
        port = helper.make_tensor_value_info(kind, TensorProto.FLOAT, None)
        return helper.make_graph([helper.make_node(kind, [source], [kind])], kind, [], [port])

    x = make.input("batch", 5)
    is_single = make.Equal(make.Gather(make.Shape(x), 0), 1)
    path = make.save(make.If(is_single, then_branch=branch("Tanh", x), else_branch=branch("Abs", x)))
    assert agrees(load_model(path)) == ["tanh"]
    assert agrees(load_model(path, input_shape=(2, 5))) == ["abs"]


def test_chance_is_not_folded_and_its_readers_are_not_blamed(make):
    y = make.Conv(make.input(1, 2, 4, 4), make.Neg(make.RandomNormal(shape=[2, 2, 1, 1])))
    assert load_model(make.save(y)).unsupported == ["node 'RandomNormal0' (RandomNormal): it draws random numbers"]


def test_tflite_constants_are_folded_whatever_their_operators(agrees, tmp_path):
    make = Maker(tmp_path, "float32")
    x = make.input(3, 4)
    shape = make.operator("SHAPE", [x], make.tensor([2], "int32"), schema.ShapeOptionsT(schema.TensorType.INT32))
    shape = make.operator("REVERSE_V2", [shape, make.integers(0)], make.tensor([2], "int32"))
    ones = make.operator("FILL", [shape, make.constant(np.array(1, f32))], make.image(4, 3))
    table = make.operator("ADD", [ones, make.constant(f32([1, 2, 3]))], make.image(4, 3), schema.AddOptionsT())
    table = make.operator("SIN", [table], make.image(4, 3))
    y = make.operator("MUL", [make.operator("RESHAPE", [x, shape], make.image(4, 3)), table], make.image(4, 3))
    assert agrees(make.load(y)) == ["multiply"]


def test_nodes_out_of_order(make, agrees):
    model = onnx.load(make.classifier())
    model.graph.node.reverse()
    onnx.save(model, make.path)
    agrees(load_model(make.path))


def test_a_cycle_is_named(make):
    with pytest.raises(InputError, match="depends on its own output"):
        load_model(make.save(make.Relu(make.Add(make.input(4), "Relu1"))))


def test_no_default_opset(make, agrees):
    number = f32(0.1), np.uint8(128)
    y = make.QLinearSigmoid(make.input(256, dtype="uint8"), *number, f32(1 / 256), np.uint8(0), domain="com.microsoft")
    assert [entry.domain for entry in onnx.load(make.save(y, dtype="uint8")).opset_import] == ["com.microsoft"]
    agrees(load_model(make.path), 1)


def test_empty_tensors(make, agrees):
    x = make.input(2, 3)
    agrees(load_model(make.save(make.Concat(x, np.zeros((2, 0), f32), x, axis=1))))
    (problem,) = load_model(make.save(make.Pad(x, [0, -3, 0, 0]))).unsupported
    assert "keep some of" in problem


def test_tflite_nodes_with_state_and_no_output(tmp_path):
    make = Maker(tmp_path, "float32")
    x = make.input(4)
    make.operator("ASSIGN_VARIABLE", [make.operator("VAR_HANDLE", [], make.tensor([], "resource")), x], 0)
    make.graph.operators[-1].outputs = []
    problems = make.load(make.operator("TANH", [x], make.image(4))).unsupported
    assert [problem.split("(")[1] for problem in problems] == [
        f"{kind}): it holds state from one run to the next" for kind in ("VAR_HANDLE", "ASSIGN_VARIABLE")
    ]


def test_every_missing_node_is_named_after_a_computed_reshape(make):
    x = make.input("batch", 4, 6)
    y = make.Reshape(make.CumSum(x, 1), make.Concat(make.Slice(make.Shape(x), [0], [1]), [6, -1], axis=0))
    y = make.Slice(make.LRN(make.MatMul(y, x), size=3), [0], [6], [1])
    problems = load_model(make.save(make.Det(y))).unsupported
    kinds = [problem.split()[2].strip("():") for problem in problems]
    assert kinds == ["CumSum", "LRN", "Det"]
