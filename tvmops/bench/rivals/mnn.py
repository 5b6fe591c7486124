"""MNN. Its converter is called directly, since the `mnnconvert` command reports its usage over the network."""

import importlib
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tvmops.bench.rivals.base import Declined, Problem, Rival


class MnnSession:
    """A float32 .onnx or .tflite file, converted and loaded. With `packs_ports`, no layout is converted in a run."""

    def __init__(
        self, path: Path, threads: int, inputs: Sequence[np.ndarray], in_halves: bool, packs_ports: bool = False
    ) -> None:
        if len(inputs) > 1 or inputs[0].dtype != "float32":
            raise Declined("only a model with one float32 input is timed in MNN")
        self._engine = engine = importlib.import_module("_mnncengine")
        with tempfile.TemporaryDirectory() as folder:
            options = ["-f", path.suffix[1:].upper(), "--modelFile", str(path), "--MNNModel", f"{folder}/model.mnn"]
            importlib.import_module("_tools").mnnconvert(
                ["mnnconvert", *options, f"--keepInputFormat={int(not packs_ports)}"]
            )
            if not Path(folder, "model.mnn").exists():
                raise Declined("MNN cannot convert it")
            self._net = engine.Interpreter(f"{folder}/model.mnn")
        self._session = self._net.createSession({"numThread": threads, "precision": "low" if in_halves else "normal"})
        self._order = getattr(engine, f"Tensor_DimensionType_{'Caffe' if path.suffix == '.onnx' else 'Tensorflow'}")
        self._port, self._x = self._net.getSessionInput(self._session), self._on_host(inputs[0])
        self._net.resizeTensor(self._port, inputs[0].shape)
        self._net.resizeSession(self._session)

    def _on_host(self, array: np.ndarray) -> object:
        return self._engine.Tensor(array.shape, self._engine.Halide_Type_Float, array, self._order)

    def set_input(self) -> None:
        self._port.copyFrom(self._x)

    def run(self) -> None:
        if self._net.runSession(self._session):
            raise Declined("MNN cannot run it")

    def outputs(self) -> dict[str, np.ndarray]:
        found = {}
        for name, tensor in self._net.getSessionOutputAll(self._session).items():
            tensor.copyToHostTensor(copy := self._on_host(np.zeros(tensor.getShape(), "float32")))
            found[name] = np.array(copy.getNumpyData())  # type: ignore[attr-defined]
        return found


class MnnLayer(Rival):
    has_call_overhead = True

    def __init__(self, problem: Problem, threads: int) -> None:
        from tvmops.bench.rivals.onnx_model import OnnxLayer

        if problem.op.dtype != "float32":
            raise Declined("float32 only")
        self._layer = OnnxLayer(problem)
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "layer.onnx")).write_bytes(self._layer.model)
            self._session = MnnSession(path, threads, [self._layer.x], in_halves=False, packs_ports=True)
        self._session.set_input()

    def call(self) -> None:
        self._session.run()

    def output(self) -> np.ndarray:
        # A run may overwrite its input.
        self._session.set_input()
        self._session.run()
        return self._layer.decode(self._session.outputs()["y"])
