"""TFLite's operators beyond those of classifiers, against LiteRT's reference kernels. Random graphs have the others."""

import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from support.tflite_models import SAME, VALID, Maker

import tvmops


@pytest.fixture
def floats(tmp_path):
    return Maker(tmp_path, "float32")


def custom(make, name, inputs, outputs, options):
    make.operator("CUSTOM", inputs, outputs)
    make.model.operatorCodes[-1].customCode = name
    make.graph.operators[-1].customOptions = np.frombuffer(options, "uint8")
    return outputs


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_picking_and_rearranging(agrees, tmp_path, dtype):
    make = Maker(tmp_path, dtype)
    x, ints = make.input(2, 4, 6, 5), make.integers

    def node(kind, inputs, *shapes, options=None):
        return make.operator(kind, inputs, [make.image(*shape, like=x) for shape in shapes], options)

    masks = schema.StridedSliceOptionsT(endMask=8, ellipsisMask=4, newAxisMask=2, shrinkAxisMask=1)
    (batched,) = node("SPACE_TO_BATCH_ND", [x, ints(2, 3), ints([1, 1], [0, 3])], (12, 3, 3, 5))
    outputs = [
        *node("SLICE", [x, ints(1, 0, 2, 1), ints(1, -1, 3, 2)], (1, 4, 3, 2)),
        *node(
            "STRIDED_SLICE", [x, ints(-1, 0, 0, 3), ints(0, 0, 0, 0), ints(1, 1, 1, -2)], (1, 4, 6, 2), options=masks
        ),
        *node("SPLIT", [ints(2), x], *[(2, 4, 2, 5)] * 3, options=schema.SplitOptionsT(3)),
        *node("SPLIT_V", [x, ints(-1, 2), ints(3)], (2, 4, 6, 3), (2, 4, 6, 2), options=schema.SplitVOptionsT(2)),
        *node("UNPACK", [x], *[(4, 6, 5)] * 2, options=schema.UnpackOptionsT(2, 0)),
        *node("PACK", [x, x], (2, 4, 2, 6, 5), options=schema.PackOptionsT(2, 2)),
        *node("BROADCAST_TO", [x, ints(3, 2, 4, 6, 5)], (3, 2, 4, 6, 5)),
        *node("SPACE_TO_DEPTH", [x], (2, 2, 3, 20), options=schema.SpaceToDepthOptionsT(2)),
        *node("GATHER_ND", [x, ints([1, 3], [0, 2], [1, 0])], (3, 6, 5)),
        *node("BATCH_TO_SPACE_ND", [batched, ints(2, 3), ints([0, 1], [2, 0])], (2, 5, 7, 5)),
        batched,
    ]
    for code in make.model.operatorCodes:
        code.version = 2 if code.builtinCode == schema.BuiltinOperator.BROADCAST_TO else 1
    agrees(make.load(*outputs), 0)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_space_to_batch_pairs_are_dilation(agrees, tmp_path, dtype):
    make = Maker(tmp_path, dtype)
    x, signal, ints = make.input(2, 9, 10, 8), make.input(1, 21, 8), make.integers
    batched = make.operator("SPACE_TO_BATCH_ND", [x, ints(2, 3), ints([2, 3], [3, 5])], make.image(12, 7, 6, 8, like=x))
    options = schema.DepthwiseConv2DOptionsT(VALID, 1, 1, 1)
    filters = make.filters(batched, (1, 3, 3, 8), 3)
    y = make.operator("DEPTHWISE_CONV_2D", [batched, *filters], make.image(12, 5, 4, 8), options)
    y = make.operator("BATCH_TO_SPACE_ND", [y, ints(2, 3), ints([0, 1], [0, 2])], make.image(2, 9, 10, 8, like=y))

    z = make.operator("SPACE_TO_BATCH_ND", [signal, ints(4), ints([8, 3])], make.image(4, 8, 8, like=signal))
    z = make.operator("RESHAPE", [z, ints(4, 1, 8, 8)], make.image(4, 1, 8, 8, like=z))
    options = schema.Conv2DOptionsT(VALID, 1, 1)
    z = make.operator("CONV_2D", [z, *make.filters(z, (5, 1, 3, 8))], make.image(4, 1, 6, 5), options)
    z = make.operator("RESHAPE", [z, ints(4, 6, 5)], make.image(4, 6, 5, like=z))
    z = make.operator("BATCH_TO_SPACE_ND", [z, ints(4), ints([0, 3])], make.image(1, 21, 5, like=z))
    agrees(model := make.load(y, z), 1e-5 if dtype == "float32" else 0)
    assert [node.op.dilation for node in model.nodes if node.kind != "pad"] == [(2, 3), (1, 4)]


def test_integers_booleans_and_rankings(floats, agrees):
    make, x = floats, floats.input(6, 40)

    def node(kind, inputs, dtype, options=None, shape=(6,)):
        return make.operator(kind, inputs, make.tensor(shape, dtype), options)

    best = node("ARG_MAX", [x, make.integers(1)], "int32", schema.ArgMaxOptionsT(schema.TensorType.INT32))
    least = node("ARG_MIN", [x, make.integers(0)], "int64", schema.ArgMinOptionsT(schema.TensorType.INT64), (40,))
    shifted = node("SUB", [best, make.integers(20)], "int32", schema.SubOptionsT())
    outputs = [
        node(kind, [shifted, make.integers(7)], "int32") for kind in ("FLOOR_DIV", "FLOOR_MOD", "MUL", "MAXIMUM")
    ]
    is_low = node("LESS", [best, make.integers(20)], "bool")
    outputs += [least, node("CAST", [node("LOGICAL_NOT", [is_low], "bool")], "float32")]
    outputs += [node("REDUCE_ANY", [is_low, make.integers(0)], "bool", schema.ReducerOptionsT(True), (1,))]
    outputs += [node("GATHER", [x, best], "float32", schema.GatherOptionsT(1), (6, 6))]
    top = [make.tensor((6, 3), dtype) for dtype in ("float32", "int32")]
    agrees(make.load(*outputs, *make.operator("TOPK_V2", [x, make.constant(np.array(3, "int32"))], top)))


def test_functions_of_floats(floats, agrees):
    make, x, y = floats, floats.input(3, 37), floats.input(37)

    def node(kind, *inputs, options=None):
        return make.operator(kind, inputs, make.image(3, 37), options)

    positive = node("EXP", x)
    outputs = [node(kind, x) for kind in ("FLOOR", "CEIL", "ROUND", "SIGN")]
    outputs += [
        node("LOG", positive),
        node("POW", positive, y),
        node("SQUARED_DIFFERENCE", x, y),
        node("ADD_N", x, x, positive),
    ]
    outputs += [
        node("DIV", y, positive, options=schema.DivOptionsT(3)),
        node("L2_NORMALIZATION", x, options=schema.L2NormOptionsT()),
    ]
    agrees(make.load(*outputs, *(node("GELU", x, options=schema.GeluOptionsT(way)) for way in (False, True))))


def test_a_spectrum(floats, agrees):
    spectrum = floats.operator(
        "RFFT2D", [floats.input(5, 1, 50), floats.integers(1, 64)], floats.tensor((5, 1, 33), "complex64")
    )
    spectrum = floats.operator("RESHAPE", [spectrum, floats.integers(5, 33)], floats.tensor((5, 33), "complex64"))
    agrees(
        floats.load(
            *(floats.operator(kind, [spectrum], floats.image(5, 33)) for kind in ("COMPLEX_ABS", "REAL", "IMAG"))
        )
    )


@pytest.mark.parametrize(("padding", "taps", "size"), [(SAME, 2, 12), (SAME, 4, 12), (VALID, 3, 13)])
def test_mediapipes_transposed_convolution(floats, agrees, padding, taps, size):
    x, options = floats.input(1, 6, 6, 8), struct.pack("<3i", padding + 1, 2, 2)
    inputs = [x, *floats.filters(x, (3, taps, taps, 8))]
    agrees(floats.load(custom(floats, b"Convolution2DTransposeBias", inputs, floats.image(1, size, size, 3), options)))


def detections(make, codes, scores):
    anchors = make.constant(make.rng.uniform(0.3, 0.6, (90, 4)).astype("float32"))
    options = {"max_detections": 6, "max_classes_per_detection": 1, "num_classes": 4, "nms_iou_threshold": 0.5}
    options |= {"nms_score_threshold": 0.1, "y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}
    outputs = [make.image() for _ in range(4)]
    return custom(make, b"TFLite_Detection_PostProcess", [codes, scores, anchors], outputs, flexbuffers.Dumps(options))


def test_detection_post_processing(floats, agrees):
    agrees(floats.load(*detections(floats, floats.input(1, 90, 4), floats.input(1, 90, 5))))


@pytest.mark.slow
def test_the_detector_example_gives_the_same_boxes_in_python_and_c(floats, tmp_path):
    make, examples = floats, Path(__file__).parents[2] / "examples"
    make.inputs.append(make.tensor((1, 9, 10, 3), "uint8", 1 / 128, 128))
    x = make.operator("DEQUANTIZE", make.inputs, make.image(1, 9, 10, 3))
    x = make.operator("RESHAPE", [x, make.integers(1, 90, 3)], make.image(1, 90, 3))
    options = schema.FullyConnectedOptionsT(keepNumDims=True)
    heads = (
        make.operator("FULLY_CONNECTED", [x, *make.filters(x, (n, 3))], make.image(1, 90, n), options) for n in (4, 5)
    )
    tvmops.export(make.load(*detections(make, *heads)), tmp_path, name="detector")
    (tmp_path / "photograph.ppm").write_bytes(b"P6\n40 30\n255\n" + make.rng.bytes(40 * 30 * 3))

    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    run("cc", examples / "detect.c", "-I.", "libdetector.a", "-pthread", "-o", "detect")
    boxes = run("./detect", "photograph.ppm")
    assert boxes.startswith("class ")
    assert boxes == run(sys.executable, examples / "detect.py", make.path, "photograph.ppm")
