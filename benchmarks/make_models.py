"""Exports trained ResNet-18 and MobileNetV3 to ONNX, and makes their int8 forms with ONNX Runtime's quantizer.

    pip install torch torchvision timm onnx onnxruntime scikit-image
    python benchmarks/make_models.py DIR

It needs no tvmops, so it can run in an environment of its own. It also writes DIR/photographs.npy, which
`tvmops validate MODEL --input DIR/photographs.npy` runs through a model.
"""

import argparse
import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import timm
import torch
from onnxruntime import quantization
from skimage import data, transform

MODELS = {"resnet18": "resnet18.a1_in1k", "mobilenetv3_small": "mobilenetv3_small_100.lamb_in1k"}
# Those that scikit-image ships, and does not download.
PHOTOGRAPHS = (data.chelsea, data.coffee, data.astronaut, data.rocket)
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def prepared(image: np.ndarray) -> np.ndarray:
    side = min(image.shape[:2])
    top, left = ((extent - side) // 2 for extent in image.shape[:2])
    square = transform.resize(image[top : top + side, left : left + side], (224, 224))
    return ((square - IMAGENET_MEAN) / IMAGENET_DEVIATION).transpose(2, 0, 1)[None].astype("float32")


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, images: np.ndarray) -> None:
        self._feeds = ({"image": image} for image in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    images = np.stack([prepared(photograph()) for photograph in PHOTOGRAPHS])
    np.save(folder / "photographs.npy", images)
    for name, source in MODELS.items():
        path, model = folder / f"{name}.onnx", timm.create_model(source, pretrained=True).eval()
        names = {"input_names": ["image"], "output_names": ["logits"], "dynamic_axes": {"image": {0: "batch"}}}
        torch.onnx.export(model, (torch.from_numpy(images[0]),), path, opset_version=17, dynamo=False, **names)
        forms = {
            "qdq": (quantization.QuantFormat.QDQ, quantization.QuantType.QInt8),
            "qlinear": (quantization.QuantFormat.QOperator, quantization.QuantType.QUInt8),
        }
        for suffix, (form, activations) in forms.items():
            settings = {"quant_format": form, "activation_type": activations, "per_channel": True, "reduce_range": True}
            # Without this, a dead channel's bias fills int32, and QLinearConv's sums wrap in ONNX Runtime.
            settings["extra_options"] = {"MinimumRealRange": 1e-4} if suffix == "qlinear" else {}
            quantization.quantize_static(path, folder / f"{name}_{suffix}.onnx", Calibration(images), **settings)


if __name__ == "__main__":
    main()
