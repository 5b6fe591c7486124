"""From a photograph to a detector's boxes: python detect.py detector.tflite photograph.jpg

The model is an SSD that takes uint8 RGB and ends in TFLite's detection post-processing, such as TensorFlow's
coco_ssd_mobilenet_v1_1.0_quant. Reading the photograph needs Pillow.
"""

import sys

import numpy as np
from PIL import Image

import tvmops

model = tvmops.load_model(sys.argv[1])
_, height, width, _ = model.inputs[0].shape
pixels = np.asarray(Image.open(sys.argv[2]).convert("RGB"))

# The nearest pixels, as detect.c takes them.
rows, columns = np.arange(height) * pixels.shape[0] // height, np.arange(width) * pixels.shape[1] // width
boxes, classes, scores, _ = tvmops.build(model)(pixels[np.ix_(rows, columns)][None])

for corners, label, score in zip(boxes[0], classes[0], scores[0], strict=True):
    if score >= 0.5:
        top, left, bottom, right = corners * np.tile(pixels.shape[:2], 2)
        print(f"class {label:.0f}, score {score:.2f}: x {left:.0f} to {right:.0f}, y {top:.0f} to {bottom:.0f}")
