"""One layer as an ONNX model, in NCHW."""

import platform
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from tvmops.bench.rivals.base import Problem, bias_or_zeros, clamped_operator, real_bounds, transposed, weights_as
from tvmops.ops import Convolution, ConvTranspose2d, Quant
from tvmops.ops.transposed.spec import padding_fields

# The 8-bit activations that the runtimes are fastest with. Their weights are int8.
_BYTE = "uint8" if platform.machine() == "x86_64" else "int8"


class OnnxLayer:
    """A serialized `model` from "x" to "y", and its input `x`."""

    def __init__(self, problem: Problem, per_channel_as_qdq: bool = False) -> None:
        self._per_channel_as_qdq = per_channel_as_qdq
        self._op = op = clamped_operator(problem.op, *[ConvTranspose2d] * problem.op.is_float)
        self._nodes: list[Any] = []
        self._constants: dict[str, np.ndarray] = {}
        self.x = transposed(problem.x, op.layout, "NCHW")
        if isinstance(op.quant, Quant):
            self.x = _recoded(self.x, op.dtype, _BYTE)
            self._add_quantized(problem, op.quant)
        else:
            self._add_float(problem)
        self._nodes[-1].output[0] = "y"
        element = helper.np_dtype_to_tensor_dtype(self.x.dtype)
        graph = helper.make_graph(
            self._nodes,
            "layer",
            [helper.make_tensor_value_info("x", element, self.x.shape)],
            [helper.make_tensor_value_info("y", element, op.output._replace(layout="NCHW").shape)],
            [numpy_helper.from_array(np.asarray(value), name) for name, value in self._constants.items()],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
        self.model: bytes = model.SerializeToString()

    def decode(self, y: np.ndarray) -> np.ndarray:
        """The model's output as the operator's, in NHWC."""
        op, y = self._op, transposed(y, "NCHW", "NHWC")
        # ONNX folds a quantized clamp into the output's range, so it costs the runtimes nothing.
        return y if op.is_float else _recoded(y, _BYTE, op.dtype).clip(*op.integer_bounds)

    def _add_float(self, problem: Problem) -> None:
        op = self._op
        if isinstance(op, Convolution):
            weights, bias = weights_as(op, problem.weights, "OIHW"), bias_or_zeros(op, problem.bias)
            y = self._node("Conv", "x", weights, bias, **_geometry(op))
        elif isinstance(op, ConvTranspose2d):
            by_group = weights_as(op, problem.weights, "OIHW").reshape(op.groups, op.group_outputs, -1, *op.kernel)
            weights, cuts = (
                by_group.swapaxes(1, 2).reshape(-1, op.group_outputs, *op.kernel),
                padding_fields(*op.spreads),
            )
            fields = {"strides": op.stride, "dilations": op.dilation, "group": op.groups, "pads": cuts.pop("padding")}
            y = self._node("ConvTranspose", "x", weights, bias_or_zeros(op, problem.bias), **fields | cuts)
        else:
            y = self._node("GlobalAveragePool", "x")
        if real_bounds(op) == (0, np.inf):
            self._node("Relu", y)
        elif op.activation:
            self._node("Clip", y, *np.array(real_bounds(op), "float32"))

    def _add_quantized(self, problem: Problem, quant: Quant) -> None:
        op = self._op
        for_x = np.float32(quant.input_scale), _recoded(quant.input_zero_point, op.dtype, _BYTE)
        for_y = np.float32(quant.output_scale), _recoded(quant.output_zero_point, op.dtype, _BYTE)
        if isinstance(op, Convolution):
            scales = np.array(quant.weight_scale, "float32")
            zero_points = _recoded(np.full(scales.shape, quant.weight_zero_point), op.weights_dtype, "int8")
            weights = _recoded(weights_as(op, problem.weights, "OIHW"), op.weights_dtype, "int8")
            bias = bias_or_zeros(op, problem.bias)
            if not (self._per_channel_as_qdq and scales.ndim):
                self._node("QLinearConv", "x", *for_x, weights, scales, zero_points, *for_y, bias, **_geometry(op))
                return
            self._constants |= {"weights": weights, "bias": bias}
            reals = [
                self._node("DequantizeLinear", "x", *for_x),
                self._node("DequantizeLinear", "weights", scales, zero_points, axis=0),
                self._node("DequantizeLinear", "bias", scales * for_x[0], axis=0),
            ]
            self._nodes.append(helper.make_node("Conv", reals, ["sums"], **_geometry(op)))
            self._node("QuantizeLinear", "sums", *for_y)
        else:
            mean = self._node("GlobalAveragePool", self._node("DequantizeLinear", "x", *for_x))
            self._node("QuantizeLinear", mean, *for_y)

    def _node(self, kind: str, source: str, *constants: Any, **attributes: Any) -> str:
        name = f"{kind}_{len(self._nodes)}"
        named = {f"{name}_{index}": value for index, value in enumerate(constants)}
        self._constants |= named
        self._nodes.append(helper.make_node(kind, [source, *named], [name], **attributes))
        return name


def _geometry(op: Convolution) -> dict[str, Any]:
    return {"strides": op.stride, "dilations": op.dilation, "pads": op.pads, "group": op.group_count}


def _recoded(values: Any, dtype: str, wanted: str) -> np.ndarray:
    """Moves values or zero points between int8 and uint8, which changes no real number."""
    return (np.asarray(values, "int16") + (np.iinfo(wanted).min - np.iinfo(dtype).min)).astype(wanted)
