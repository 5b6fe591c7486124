"""Whole models in the runtimes that users have today. Each runs in a `RivalProcess`."""

import importlib
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tvmops.bench.rivals.base import Declined
from tvmops.bench.rivals.mnn import MnnSession
from tvmops.bench.rivals.quiet import import_onnxruntime, import_openvino
from tvmops.targets.host import private_bytes
from tvmops.tuning.timing import time_calls


class Results(NamedTuple):
    outputs: list[np.ndarray]
    taps: dict[Any, np.ndarray]
    memory_bytes: int  # that loading and running the model took, without mapped files
    library_bytes: int  # of the runtime's loaded native code, and the model's file


def _private_bytes() -> int:
    """0 on a Mac, where the runtimes only serve to check a board's results."""
    return private_bytes(Path("/proc/self/status").read_text()) if sys.platform == "linux" else 0


def mapped_bytes(package: str) -> int:
    """Of the native code that this process has loaded from a package. `package` is a pattern."""
    if sys.platform != "linux":
        return 0
    files = set(re.findall(rf"/.*/{package}[/.].*\.so.*", Path("/proc/self/maps").read_text()))
    return sum(Path(file).stat().st_size for file in files)


class Runtime(ABC):
    """With `taps`, the inner tensors to return, it runs in its most literal way. Otherwise it runs as users have it.

    With `in_halves`, one that has float16 arithmetic uses it. `output_names` are for one that loses their order.
    """

    package: str

    def __init__(
        self,
        path: Path,
        threads: int,
        inputs: Sequence[np.ndarray],
        taps: Sequence[Any] | None,
        in_halves: bool = False,
        output_names: Sequence[str] = (),
    ) -> None:
        self._in_halves, self._output_names = in_halves, output_names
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
        size = mapped_bytes(self.package) + self._path.stat().st_size
        return Results(tensors[:count], dict(zip(taps, tensors[count:], strict=True)), self._memory_bytes, size)


class LiteRt(Runtime):
    """Its default path is XNNPACK."""

    package = "ai_edge_litert"

    def _import(self) -> Any:
        from ai_edge_litert import interpreter

        return interpreter

    def _load(self, module: Any, threads: int) -> None:
        if self._taps is None:
            if self._in_halves:
                from tvmops.bench.rivals.tflite_writer import allowing_halves

                self._interpreter = module.Interpreter(
                    model_content=allowing_halves(self._path.read_bytes()), num_threads=threads
                )
            else:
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


class Mnn(Runtime):
    package = "_mnncengine"

    def _import(self) -> Any:
        return importlib.import_module(self.package)

    def _load(self, module: Any, threads: int) -> None:
        self._session = MnnSession(self._path, threads, self._inputs, self._in_halves)

    def call(self) -> None:
        self._session.set_input()
        self._session.run()

    def _tensors(self) -> list[np.ndarray]:
        return list(map(self._session.outputs().__getitem__, self._output_names))


def ncnn_files(path: Path) -> list[Path]:
    """As pnnx names them."""
    return [path.with_suffix(f".ncnn.{part}") for part in ("param", "bin")]


class NcnnModel(Runtime):
    """It reads only its own format, so it takes the files that pnnx has written beside the model."""

    package = "ncnn"

    def _import(self) -> Any:
        return importlib.import_module(self.package)

    def _load(self, module: Any, threads: int) -> None:
        param, weights = ncnn_files(self._path)
        if not (param.is_file() and weights.is_file()):
            raise Declined(f"convert it first: pnnx {self._path.name} fp16=0")
        if any(x.dtype != "float32" or x.shape[:1] != (1,) for x in self._inputs):
            raise Declined("ncnn takes float32 inputs with a batch of 1")
        self._net = module.Net()
        self._net.opt.num_threads, self._net.opt.use_vulkan_compute = threads, False
        for option in ("packed", "storage", "arithmetic"):
            setattr(self._net.opt, f"use_fp16_{option}", self._in_halves)
        if self._net.load_param(str(param)) or self._net.load_model(str(weights)):
            raise Declined("ncnn cannot load its files")
        self._mats = [module.Mat(x[0]).clone() for x in self._inputs]

    def call(self) -> None:
        extractor = self._net.create_extractor()
        for number, mat in enumerate(self._mats):
            extractor.input(f"in{number}", mat)
        self._values = [extractor.extract(f"out{number}")[1] for number in range(len(self._output_names))]

    def _tensors(self) -> list[np.ndarray]:
        return [np.array(mat)[None] for mat in self._values]


RUNTIMES: dict[str, type[Runtime]] = {
    "xnnpack": LiteRt,
    "onnxruntime": OnnxRuntime,
    "openvino": OpenVino,
    "mnn": Mnn,
    "ncnn": NcnnModel,
}
TITLES = {"xnnpack": "LiteRT", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "mnn": "MNN", "ncnn": "ncnn"}
# The runtimes that read each format, its own first.
READERS = {"tflite": ("xnnpack", "openvino", "mnn"), "onnx": ("onnxruntime", "openvino", "mnn", "ncnn")}
