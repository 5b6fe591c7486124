"""Writes a small ONNX classifier that tells which way an image's stripes run: python make_model.py stripes.onnx

Its weights are designed, not trained, so it needs no data.
"""

import sys

import numpy as np
import onnx
from onnx import helper, numpy_helper

# Filter k subtracts the next pixel in direction k, so it is silent on stripes that run that way.
DIRECTIONS = {"horizontal": (0, 1), "vertical": (1, 0), "falling": (1, 1), "rising": (-1, 1)}
edges = np.zeros((4, 1, 3, 3), "float32")
for channel, (down, right) in enumerate(DIRECTIONS.values()):
    edges[channel, 0, 1, 1], edges[channel, 0, 1 + down, 1 + right] = 1, -1
weights = {
    "edges": edges,
    "blur": np.full((4, 1, 3, 3), 1 / 9, "float32"),
    "silence": -4 * np.eye(4, dtype="float32"),
}

nodes = [
    helper.make_node("Conv", ["image", "edges"], ["differences"]),
    helper.make_node("Relu", ["differences"], ["contrast"]),
    helper.make_node("MaxPool", ["contrast"], ["peaks"], kernel_shape=[2, 2], strides=[2, 2]),
    helper.make_node("Conv", ["peaks", "blur"], ["smooth"], group=4, auto_pad="SAME_UPPER"),
    helper.make_node("Add", ["peaks", "smooth"], ["evidence"]),
    helper.make_node("GlobalAveragePool", ["evidence"], ["means"]),
    helper.make_node("Flatten", ["means"], ["features"]),
    helper.make_node("Gemm", ["features", "silence"], ["logits"]),
    helper.make_node("Softmax", ["logits"], ["probabilities"]),
]
graph = helper.make_graph(
    nodes,
    "stripes",
    [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 1, 64, 64])],
    [helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, ["batch", 4])],
    [numpy_helper.from_array(array, name) for name, array in weights.items()],
)
onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), sys.argv[1])
