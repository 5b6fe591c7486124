"""Whole models in the runtimes that users have today. Each runs in a `RivalProcess`."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tvmops.bench.rivals.quiet import import_onnxruntime, import_openvino
from tvmops.tuning.timing import time_calls


class Results(NamedTuple):
    outputs: list[np.ndarray]
    taps: dict[Any, np.ndarray]
    memory_bytes: int  # that loading and running the model took, without mapped files
    library_bytes: int  # of the runtime's loaded native code, and the model's file


def _private_bytes() -> int:
    return int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10


class Runtime(ABC):
    """With `taps`, the inner tensors to return, it runs in its most literal way. Otherwise it runs as users have it."""

    package: str

    def __init__(self, path: Path, threads: int, inputs: Sequence[np.ndarray], taps: Sequence[Any] | None) -> None:
        self._path, self._inputs, self._taps = path, list(inputs), taps
        module = self._import()
        before = _private_bytes()
        self._load(module, threads)
        self.call()
        self._memory_bytes = _private_bytes() - before

    @abstractmethod
    def _import(self) -> Any: ...

    @abstractmethod
    def _load(self, module: Any, threads: int) -> None: ...

    @abstractmethod
    def call(self) -> None: ...

    @abstractmethod
    def _tensors(self) -> list[np.ndarray]:
        """The last call's outputs, then its taps."""

    def time(self, repeats: int) -> float:
        return time_calls(self.call, repeats)

    def results(self) -> Results:
        tensors, taps = self._tensors(), self._taps or ()
        count = len(tensors) - len(taps)
        mapped = set(re.findall(rf"/.*/{self.package}/.*\.so.*", Path("/proc/self/maps").read_text()))
        size = sum(Path(file).stat().st_size for file in (*mapped, self._path))
        return Results(tensors[:count], dict(zip(taps, tensors[count:], strict=True)), self._memory_bytes, size)


class LiteRt(Runtime):
    """Its default path is XNNPACK."""

    package = "ai_edge_litert"

    def _import(self) -> Any:
        from ai_edge_litert import interpreter

        return interpreter

    def _load(self, module: Any, threads: int) -> None:
        if self._taps is None:
            self._interpreter = module.Interpreter(str(self._path), num_threads=threads)
        else:
            from tvmops.bench.rivals.tflite_literal import for_reference_kernels

            self._interpreter = module.Interpreter(
                model_content=for_reference_kernels(self._path.read_bytes()),
                experimental_op_resolver_type=module.OpResolverType.BUILTIN_REF,
                experimental_preserve_all_tensors=True,
            )
        ports = self._interpreter.get_input_details()
        for port, array in zip(ports, self._inputs, strict=True):
            self._interpreter.resize_tensor_input(port["index"], array.shape)
        self._interpreter.allocate_tensors()
        for port, array in zip(ports, self._inputs, strict=True):
            self._interpreter.set_tensor(port["index"], array)

    def call(self) -> None:
        self._interpreter.invoke()

    def _tensors(self) -> list[np.ndarray]:
        outputs = [port["index"] for port in self._interpreter.get_output_details()]
        return [self._interpreter.get_tensor(index) for index in (*outputs, *(self._taps or ()))]


class OnnxRuntime(Runtime):
    package = "onnxruntime"

    def _import(self) -> Any:
        return import_onnxruntime()

    def _load(self, module: Any, threads: int) -> None:
        options, source = module.SessionOptions(), str(self._path)
        options.intra_op_num_threads = threads
        if self._taps is not None:
            options.graph_optimization_level = module.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._session = module.InferenceSession(
            source if self._taps is None else self._tapped(), options, ["CPUExecutionProvider"]
        )
        self._feeds = {port.name: x for port, x in zip(self._session.get_inputs(), self._inputs, strict=True)}
        if self._taps is None:
            self._names = [port.name for port in self._session.get_outputs()]

    def _tapped(self) -> Any:
        import onnx

        model = onnx.load(self._path)
        outputs = [port.name for port in model.graph.output]
        self._names = [*outputs, *(self._taps or ())]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in set(self._names) - set(outputs))
        # The input may have been given another shape.
        model.graph.ClearField("value_info")
        for port in (*model.graph.input, *model.graph.output):
            if port.type.HasField("tensor_type"):
                port.type.tensor_type.ClearField("shape")
        return model.SerializeToString()

    def call(self) -> None:
        self._values = self._session.run(self._names, self._feeds)

    def _tensors(self) -> list[np.ndarray]:
        return self._values


class OpenVino(Runtime):
    package = "openvino"

    def _import(self) -> Any:
        return import_openvino()

    def _load(self, module: Any, threads: int) -> None:
        core = module.Core()
        model = core.read_model(self._path)
        model.reshape({index: list(array.shape) for index, array in enumerate(self._inputs)})
        settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
        self._request = core.compile_model(model, "CPU", settings).create_infer_request()
        for index, array in enumerate(self._inputs):
            self._request.set_input_tensor(index, module.Tensor(array))

    def call(self) -> None:
        self._request.infer(share_outputs=True)

    def _tensors(self) -> list[np.ndarray]:
        return [tensor.data.copy() for tensor in self._request.output_tensors]


RUNTIMES: dict[str, type[Runtime]] = {"xnnpack": LiteRt, "onnxruntime": OnnxRuntime, "openvino": OpenVino}
TITLES = {"xnnpack": "LiteRT", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
# The runtimes that read each format, its own first.
READERS = {"tflite": ("xnnpack", "openvino"), "onnx": ("onnxruntime", "openvino")}
