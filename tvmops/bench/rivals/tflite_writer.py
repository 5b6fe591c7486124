"""Writes a TensorFlow Lite model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tvmops.frontends.tflite.flatbuffer import packed


class TfliteWriter:
    """Tensors are known by their indices, which the methods return."""

    def __init__(self) -> None:
        self.graph = schema.SubGraphT(tensors=[], operators=[])
        self.model = schema.ModelT(version=3, subgraphs=[self.graph], operatorCodes=[], buffers=[schema.BufferT()])

    def tensor(self, shape: Sequence[int], dtype: str, scale: Any = None, zero_point: int = 0, axis: int = 0) -> int:
        """`scale` may have a value for each index along `axis`."""
        index = len(self.graph.tensors)
        tensor = schema.TensorT(
            shape=list(shape), type=getattr(schema.TensorType, dtype.upper()), name=f"tensor{index}"
        )
        if scale is not None:
            scales = np.array(scale, "float32", ndmin=1).tolist()
            zeros, axis = [zero_point] * len(scales), axis if len(scales) > 1 else 0
            tensor.quantization = schema.QuantizationParametersT(scale=scales, zeroPoint=zeros, quantizedDimension=axis)
        self.graph.tensors.append(tensor)
        return index

    def constant(self, values: np.ndarray, scale: Any = None, zero_point: int = 0, axis: int = 0) -> int:
        index = self.tensor(values.shape, values.dtype.name, scale, zero_point, axis)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(schema.BufferT(data=values.ravel().view("uint8")))
        return index

    def operator(self, name: str, inputs: Sequence[int], output: Any, options: Any = None) -> Any:
        """Returns `output`, which is a tensor or a list of them."""
        code = getattr(schema.BuiltinOperator, name)
        node = schema.OperatorT(
            opcodeIndex=len(self.model.operatorCodes), inputs=list(inputs), outputs=np.ravel(output).tolist()
        )
        if options:
            node.builtinOptions = options
            node.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
        self.graph.operators.append(node)
        self.model.operatorCodes.append(schema.OperatorCodeT(builtinCode=code, deprecatedBuiltinCode=min(code, 127)))
        return output

    def serialize(self, inputs: Sequence[int], outputs: Sequence[int]) -> bytes:
        self.graph.inputs, self.graph.outputs = list(inputs), list(outputs)
        return packed(self.model)


def allowing_halves(content: bytes) -> bytes:
    """A model with the mark that lets XNNPACK compute in float16, where the CPU can."""
    model = schema.ModelT.InitFromPackedBuf(content)
    model.buffers.append(schema.BufferT(np.frombuffer(b"fp16accfp16", "uint8")))
    model.metadata = [*(model.metadata or ()), schema.MetadataT("reduced_precision_support", len(model.buffers) - 1)]
    return packed(model)
