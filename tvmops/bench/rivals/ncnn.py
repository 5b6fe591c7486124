"""ncnn, in float32. It is the one rival that uses Winograd."""

import math
import tempfile
from pathlib import Path

import ncnn
import numpy as np

from tvmops import targets
from tvmops.bench.rivals.base import (
    Declined,
    Problem,
    Rival,
    bias_or_zeros,
    clamped_operator,
    real_bounds,
    transposed,
    weights_as,
)
from tvmops.ops import Convolution

_KEEP_PACKING = 1


class Ncnn(Rival):
    has_call_overhead = True

    def __init__(self, problem: Problem, threads: int) -> None:
        if problem.op.dtype != "float32":
            raise Declined("float32 only")
        # With pools of the caller's, a result is neither allocated afresh nor copied.
        self._pools = ncnn.PoolAllocator(), ncnn.PoolAllocator()
        self._net = ncnn.Net()
        options = self._net.opt
        options.num_threads = threads
        options.blob_allocator, options.workspace_allocator = self._pools
        for option in ("vulkan_compute", "fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
            setattr(options, f"use_{option}", False)
        layer, parameters = _describe(problem)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "param").write_text(f"7767517\n2 2\nInput in 0 1 x\n{layer}\n")
            Path(folder, "bin").write_bytes(parameters)
            if self._net.load_param(f"{folder}/param") or self._net.load_model(f"{folder}/bin"):
                raise Declined("ncnn declined the layer")
        self._inputs = [_packed(image) for image in transposed(problem.x, problem.op.layout, "NCHW")]
        self._outputs = [ncnn.Mat() for _ in self._inputs]
        self._shape = problem.op.output._replace(layout="NCHW").shape

    def call(self) -> None:
        for x, y in zip(self._inputs, self._outputs, strict=True):
            y.release()
            extractor = self._net.create_extractor()
            extractor.input("x", x)
            extractor.extract("y", y, _KEEP_PACKING)

    def output(self) -> np.ndarray:
        images = [np.array(_repacked(y, 1)) for y in self._outputs]
        return transposed(np.reshape(images, self._shape), "NCHW", "NHWC")

    def __del__(self) -> None:
        # Whatever a pool has handed out must return before the pool goes.
        for name in ("_outputs", "_net"):
            vars(self).pop(name, None)


def _describe(problem: Problem) -> tuple[str, bytes]:
    """The layer's line in a .param file, and the .bin file."""
    op = clamped_operator(problem.op)
    if not isinstance(op, Convolution):
        if op.activation:
            raise Declined("no clamp after pooling")
        return "Pooling layer 1 1 x y 0=1 4=1", b""
    top, left, bottom, right = op.pads
    fields = {0: op.filters, 4: left, 14: top, 15: right, 16: bottom, 5: 1, 6: math.prod(op.weight_shape)}
    for key, (height, width) in enumerate((op.kernel, op.dilation, op.stride), start=1):
        fields |= {key: width, key + 10: height}
    line = " ".join(f"{key}={value}" for key, value in fields.items())
    if real_bounds(op) == (0, np.inf):
        line += " 9=1"
    elif op.activation:
        line += " 9=3 -23310=2,{:e},{:e}".format(*np.clip(real_bounds(op), -1e38, 1e38))
    kind = "Convolution" if op.group_count == 1 else "ConvolutionDepthWise"
    # Four zero bytes announce float32 weights.
    parameters = (
        bytes(4) + weights_as(op, problem.weights, "OIHW").tobytes() + bias_or_zeros(op, problem.bias).tobytes()
    )
    return f"{kind} layer 1 1 x y {line} 7={op.group_count}", parameters


def _packed(image: np.ndarray) -> ncnn.Mat:
    """An image with its channels interleaved, as the layer before would leave it."""
    lanes = targets.get_target("native").isa.lanes
    pack = next(pack for pack in (16, 8, 4, 1) if pack <= lanes and len(image) % pack == 0)
    return _repacked(ncnn.Mat(image).clone(), pack)


def _repacked(source: ncnn.Mat, pack: int) -> ncnn.Mat:
    result = ncnn.Mat()
    ncnn.convert_packing(source, result, pack)
    return result
