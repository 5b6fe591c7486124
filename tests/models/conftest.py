from functools import partial

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tvmops import InputError, load_model
from tvmops.bench.rivals.runtimes import LiteRt, OnnxRuntime
from tvmops.graph.reference import run_graph
from tvmops.runtime.devices import open_device
from tvmops.runtime.loaded import load_network
from tvmops.testing.differences import Difference
from tvmops.testing.networks import random_inputs


class OnnxMaker:
    """`make.Conv(x, weights, strides=[2, 2])` adds a node and gives its output's name. Arrays become initializers."""

    def __init__(self, folder):
        self.path, self.nodes, self.inputs, self.constants = folder / "model.onnx", [], [], []
        self.rng = np.random.default_rng(0)

    def input(self, *shape, dtype="float32", name=None):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name or f"input{len(self.inputs)}", kind, shape))
        return self.inputs[-1].name

    def weights(self, *shape, dtype="float32"):
        return (self.rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(dtype)

    def __getattr__(self, kind):
        return partial(self._node, kind)

    def _node(self, kind, *inputs, **attributes):
        name = f"{kind}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, list(map(self._name, inputs)), [name], **{"name": name} | attributes))
        return name

    def _name(self, value):
        if isinstance(value, str):
            return value
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def save(self, *outputs, opset=19, dtype="float32", **options):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        ports = [helper.make_tensor_value_info(name, kind, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, ports, self.constants)
        versions = {"": opset, "com.microsoft": 1}
        imports = [helper.make_opsetid(domain, versions[domain]) for domain in {node.domain for node in self.nodes}]
        onnx.save(helper.make_model(graph, opset_imports=imports, ir_version=10), self.path, **options)
        return self.path

    def classifier(self, size=12):
        """A little of each mobile network."""
        x = self.Conv(self.input("batch", 3, size, size), self.weights(16, 3, 3, 3), self.weights(16), pads=[1] * 4)
        x = self.MaxPool(self.Relu(x), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        y = self.Conv(x, self.weights(24, 16, 1, 1), self.weights(24))
        y = self.Clip(
            self.Conv(self.Mul(y, self.Sigmoid(y)), self.weights(24, 1, 3, 3), group=24, pads=[1] * 4),
            *np.float32([0, 6]),
        )
        y = self.Mul(y, self.HardSigmoid(self.Conv(self.GlobalAveragePool(y), self.weights(24, 24, 1, 1))))
        x = self.Relu(self.Add(x, self.Conv(y, self.weights(16, 24, 1, 1), self.weights(16))))
        x = self.AveragePool(self.Concat(x, y, axis=1), kernel_shape=[2, 2], strides=[2, 2])
        x = self.Flatten(self.GlobalAveragePool(x))
        return self.save(self.Softmax(self.Gemm(x, self.weights(10, 40), self.weights(10), transB=1)))


@pytest.fixture
def make(tmp_path):
    return OnnxMaker(tmp_path)


@pytest.fixture
def agrees():
    """Checks a model against its own runtime: compiled, and in NumPy both fused and unfused."""

    def check(model, allowed=1e-5, inputs=None):
        assert not model.unsupported
        inputs = inputs or random_inputs(model)
        theirs = {"onnx": OnnxRuntime, "tflite": LiteRt}[model.format](model.path, 1, inputs, []).results().outputs
        with open_device() as device, load_network(model, device, device.target, 2, guard=True) as network:
            compiled = network.run(inputs)
        for outputs in (compiled, run_graph(model, inputs), run_graph(model.unfused, inputs)):
            for found, expected in zip(outputs, theirs, strict=True):
                assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
                difference = Difference.between("the output", found, expected, allowed)
                assert not difference.beyond, str(difference)
        return [node.kind for node in model.nodes]

    return check


@pytest.fixture
def survives_damage():
    """Cuts a file short, and changes some of its bytes. Loading then works, or raises InputError."""

    def fuzz(path, trials=150):
        content, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
        for trial in range(trials):
            damaged = np.frombuffer(content, "uint8").copy()
            damaged[rng.integers(len(damaged), size=4)] = rng.choice([0, 1, 127, 128, 255, rng.integers(256)], 4)
            path.write_bytes(damaged.tobytes() if trial % 5 else content[: rng.integers(len(content) // 2)])
            try:
                load_model(path).check_supported()
                assert trial % 5, "half a file was taken for a model"
            except InputError as error:
                assert str(path) in str(error) or "not supported" in str(error)
                refused += 1
        assert refused > trials // 5

    return fuzz
