"""ONNX Runtime. Its profiler gives the layer's time without the layout conversions around it."""

import re
import tempfile
from pathlib import Path

import numpy as np

from tvmops.bench.rivals.base import Declined, Problem, Rival
from tvmops.bench.rivals.onnx_model import OnnxLayer
from tvmops.bench.rivals.quiet import import_onnxruntime

_LAYER_EVENT = re.compile(r'"dur" *: *(\d+),.*"op_name" *: *"\w*(?:Conv|ConvTranspose|Pool)"')
# Each run adds kilobytes to the profile.
_MAX_REPEATS = 50


class OnnxRuntimeLayer(Rival):
    def __init__(self, problem: Problem, threads: int) -> None:
        onnxruntime = import_onnxruntime()
        self._layer = OnnxLayer(problem)
        self._folder = tempfile.TemporaryDirectory()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.enable_profiling = True
        options.profile_file_prefix = f"{self._folder.name}/profile"
        self._session = onnxruntime.InferenceSession(self._layer.model, options, providers=["CPUExecutionProvider"])

    def call(self) -> None:
        (self._y,) = self._session.run(None, {"x": self._layer.x})

    def output(self) -> np.ndarray:
        return self._layer.decode(self._y)

    def time(self, repeats: int) -> float:
        return super().time(min(repeats, _MAX_REPEATS))

    def kernel_seconds(self, call_seconds: float) -> float:
        with self._folder:
            events = _LAYER_EVENT.findall(Path(self._session.end_profiling()).read_text())
        if not events:
            raise Declined("its profile does not show the layer")
        # Durations are cut to whole microseconds. A mean over those near the 20th percentile restores the fraction.
        durations = np.sort(np.array(events, "float64"))
        return (float(durations[len(events) // 10 : 3 * len(events) // 10 + 1].mean()) + 0.5) * 1e-6
