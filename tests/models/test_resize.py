"""Resizing and PReLU in both formats, against their runtimes."""

import itertools

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from support.tflite_models import Maker

from tvmops import load_model

COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
SIZES = [(14, 10), (3, 4), (1, 11)]


@pytest.mark.parametrize("coordinates", COORDINATES)
def test_onnx_modes(make, agrees, coordinates):
    x, outputs = make.input(2, 3, 7, 5), []
    modes = [{"mode": "linear"}, *({"mode": "nearest", "nearest_mode": rounding} for rounding in ROUNDINGS)]
    for mode in modes:
        mode["coordinate_transformation_mode"] = coordinates
        outputs += [make.Resize(x, "", "", [2, 3, *size], **mode) for size in SIZES]
        outputs.append(make.Resize(x, "", np.float32([1, 1, 1.7, 0.7]), **mode))
    agrees(load_model(make.save(*outputs)))


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_onnx_axes_and_aspect_ratio(make, agrees, policy):
    y = make.Resize(make.input(1, 2, 6, 9), "", "", [10, 8], axes=[3, 2], keep_aspect_ratio_policy=policy)
    agrees(load_model(make.save(y)))


@pytest.mark.parametrize(("kind", "opset"), [("Upsample", 9), ("Resize", 10)])
def test_old_opsets(make, agrees, kind, opset):
    x, scales = make.input(1, 3, 4, 5), np.float32([1, 1, 2, 3])
    agrees(load_model(make.save(*(getattr(make, kind)(x, scales, mode=m) for m in ("nearest", "linear")), opset=opset)))


def test_cubic_is_refused(make):
    (problem,) = load_model(
        make.save(make.Resize(make.input(1, 1, 4, 4), "", "", [1, 1, 8, 8], mode="cubic"))
    ).unsupported
    assert "cubic" in problem


def test_a_decoder_needs_no_copy_and_prelu_fuses(make, agrees):
    skip = make.PRelu(make.Conv(make.input(1, 3, 8, 12), make.weights(16, 3, 1, 1)), make.weights(16, 1, 1))
    small = make.Conv(skip, make.weights(32, 16, 2, 2), strides=[2, 2])
    both = make.Concat(make.Resize(small, "", np.float32([1, 1, 2, 2]), mode="linear"), skip, axis=1)
    kinds = agrees(load_model(make.save(make.Conv(both, make.weights(1, 48, 1, 1)))))
    assert [kind for kind in kinds if "prelu" in kind] == ["stem + prelu"]
    assert "concatenate" not in kinds


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
def test_tflite_modes(agrees, tmp_path, dtype):
    make = Maker(tmp_path, dtype)
    x, outputs = make.input(2, 7, 5, 19), []
    kinds = {"RESIZE_NEAREST_NEIGHBOR": schema.ResizeNearestNeighborOptionsT}
    kinds |= {"RESIZE_BILINEAR": schema.ResizeBilinearOptionsT} if dtype == "float32" else {}
    settings = [{}, {"alignCorners": True}, {"halfPixelCenters": True}]
    for kind, size, fields in itertools.product(kinds, SIZES, settings):
        y = make.image(2, *size, 19, like=x)
        outputs.append(make.operator(kind, [x, make.integers(*size)], y, kinds[kind](**fields)))
    agrees(make.load(*outputs), 1e-5 if dtype == "float32" else 0)


def test_tflite_prelu(agrees, tmp_path):
    make = Maker(tmp_path, "float32")
    slopes = make.constant(np.linspace(-1, 2, 19, dtype="float32").reshape(1, 1, 19))
    agrees(make.load(make.operator("PRELU", [make.input(2, 7, 5, 19), slopes], make.image(2, 7, 5, 19))))
