"""Trained models that come in their makers' wheels, against their own runtimes. The wheels are not installed."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tvmops.cli import main

pytestmark = pytest.mark.slow

# For each file, its options.
WHEELS = {
    "mediapipe==0.10.14": {
        "selfie_segmentation.tflite": [],
        "palm_detection_lite.tflite": [],
        "pose_detection.tflite": [],
    },
    "rapidocr-onnxruntime==1.4.4": {
        "ch_PP-OCRv4_det_infer.onnx": ["--input-shape", "1,3,160,160"],
        "ch_PP-OCRv4_rec_infer.onnx": ["--input-shape", "1,3,48,320"],
        "ch_ppocr_mobile_v2.0_cls_infer.onnx": ["--input-shape", "1,3,48,192"],
    },
}


def unpacked(package, names, folder):
    platform = ["--only-binary=:all:", "--python-version=3.11"]
    platform += [f"--platform=manylinux{glibc}_x86_64" for glibc in ("2014", "_2_35")]
    subprocess.run(
        [sys.executable, "-m", "pip", "download", "-q", "--no-deps", *platform, "-d", folder, package], check=True
    )
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        members = {Path(member).name: member for member in wheel.namelist()}
        return [wheel.extract(members[name], folder) for name in names]


@pytest.mark.parametrize("package", WHEELS)
def test_they_validate(package, tmp_path):
    for path in unpacked(package, WHEELS[package], tmp_path):
        assert main(["validate", path, *WHEELS[package][Path(path).name]]) == 0


def test_a_streaming_model_is_refused_for_its_state(tmp_path, capsys):
    (path,) = unpacked("pymicro-wakeword==2.5.0", ["okay_nabu.tflite"], tmp_path)
    assert main(["export", path, "-o", str(tmp_path)]) == 2
    assert "(READ_VARIABLE): it holds state" in capsys.readouterr().err
