"""Rewrites a TFLite model so that LiteRT's reference kernels compute what the file means."""

import struct
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tvmops.frontends.tflite.flatbuffer import packed

_KINDS = schema.BuiltinOperator


def for_reference_kernels(content: bytes) -> bytes:
    """Tensors keep their indices."""
    model = schema.ModelT.InitFromPackedBuf(content)
    count = len(model.buffers)
    for node in model.subgraphs[0].operators:
        code = model.operatorCodes[node.opcodeIndex]
        if code.deprecatedBuiltinCode in (_KINDS.CONV_2D, _KINDS.DEPTHWISE_CONV_2D, _KINDS.FULLY_CONNECTED):
            _dequantize_weights(model, node)
        elif code.customCode == b"Convolution2DTransposeBias":
            _as_transpose_conv(model, node)
    if len(model.buffers) == count:
        return content
    return packed(model)


def _new_buffer(model: Any, values: np.ndarray) -> int:
    model.buffers.append(schema.BufferT(data=values.ravel().view("uint8")))
    return len(model.buffers) - 1


def _dequantize_weights(model: Any, node: Any) -> None:
    """Under int8 weights, LiteRT would quantize float activations too. tvmops dequantizes the weights instead."""
    x, weights = (model.subgraphs[0].tensors[index] for index in node.inputs[:2])
    if (x.type, weights.type) == (schema.TensorType.FLOAT32, schema.TensorType.INT8):
        values = model.buffers[weights.buffer].data.view("int8").reshape(weights.shape)
        axis = weights.quantization.quantizedDimension
        values = (values.swapaxes(axis, -1) * weights.quantization.scale).swapaxes(axis, -1)
        weights.type, weights.buffer, weights.quantization = x.type, _new_buffer(model, values), None


def _as_transpose_conv(model: Any, node: Any) -> None:
    """Of LiteRT's paths, only XNNPACK has MediaPipe's own operator."""
    tensors, (x, weights, bias) = model.subgraphs[0].tensors, node.inputs
    shape = _new_buffer(model, np.array(tensors[node.outputs[0]].shape, "int32"))
    tensors.append(schema.TensorT(shape=[4], type=schema.TensorType.INT32, buffer=shape))
    padding, across, down = struct.unpack_from("<3i", bytes(node.customOptions))
    kind = _KINDS.TRANSPOSE_CONV
    model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=kind, builtinCode=kind, version=3))
    node.opcodeIndex, node.inputs = len(model.operatorCodes) - 1, [len(tensors) - 1, weights, x, bias]
    node.builtinOptions, node.customOptions = schema.TransposeConvOptionsT(padding - 1, across, down), None
    node.builtinOptionsType = schema.BuiltinOptions.TransposeConvOptions
