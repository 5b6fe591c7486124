"""XNNPACK, as LiteRT's default delegate."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from tvmops.bench.rivals.base import Declined, Problem, Rival, transposed
from tvmops.bench.rivals.tflite_model import layer_model


class Xnnpack(Rival):
    has_call_overhead = True

    def __init__(self, problem: Problem, threads: int) -> None:
        op, x, weights, bias = problem
        self._interpreter = Interpreter(model_content=layer_model(op, weights, bias), num_threads=threads)
        self._interpreter.allocate_tensors()
        if not any(node["op_name"] == "DELEGATE" for node in self._interpreter._get_ops_details()):
            raise Declined("XNNPACK declined the layer")
        self._interpreter.set_tensor(
            self._interpreter.get_input_details()[0]["index"], transposed(x, op.layout, "NHWC")
        )

    def call(self) -> None:
        self._interpreter.invoke()

    def output(self) -> np.ndarray:
        return self._interpreter.get_tensor(self._interpreter.get_output_details()[0]["index"])
