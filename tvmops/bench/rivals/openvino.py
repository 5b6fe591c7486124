"""OpenVINO, whose CPU kernels are oneDNN's. Its counters give the layer's time without the layout conversions."""

import re

import numpy as np

from tvmops.bench.rivals.base import Declined, Problem, Rival
from tvmops.bench.rivals.onnx_model import OnnxLayer
from tvmops.bench.rivals.quiet import import_openvino

_LAYER_NODE = re.compile("Convolution|Deconvolution|Pool|Reduce|MatMul|FullyConnected")


class OpenVinoLayer(Rival):
    def __init__(self, problem: Problem, threads: int) -> None:
        openvino = import_openvino()
        self._layer = OnnxLayer(problem, per_channel_as_qdq=True)  # Its QLinearConv takes one scale.
        core = openvino.Core()
        settings = {"INFERENCE_NUM_THREADS": threads, "PERF_COUNT": True, "INFERENCE_PRECISION_HINT": "f32"}
        model = core.compile_model(core.read_model(model=self._layer.model, weights=b""), "CPU", settings)
        self._request = model.create_infer_request()
        self._request.set_input_tensor(openvino.Tensor(self._layer.x))
        self._calls, self._seconds = 0, 0.0

    def call(self) -> None:
        self._request.infer(share_outputs=True)

    def output(self) -> np.ndarray:
        return self._layer.decode(self._request.get_output_tensor().data)

    def time(self, repeats: int) -> float:
        mean = super().time(repeats)
        self._calls += repeats
        self._seconds += mean * repeats
        return mean

    def kernel_seconds(self, call_seconds: float) -> float:
        nodes = [node for node in self._request.profiling_info if _LAYER_NODE.search(node.node_type)]
        if not nodes:
            raise Declined("its counters do not show the layer")
        # A counter is a mean over all calls, disturbed ones too, so it is scaled down as far as the whole call is.
        # It is cut to whole microseconds, which takes off half of one on average.
        mean = sum(node.real_time.total_seconds() for node in nodes) + 0.5e-6
        return mean * min(call_seconds * self._calls / self._seconds, 1)
