"""Cuts a TFLite model at named tensors. Tensors keep their indices."""

from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tvmops.errors import unknown
from tvmops.frontends.cutting import Cut, needed_part
from tvmops.frontends.tflite.flatbuffer import packed


def tensor_name(name: bytes | None, index: int) -> str:
    """Converters join the names of all that they fused. The first is the node's own."""
    return (name or b"").decode(errors="replace").split(";")[0][:200] or f"tensor {index}"


def cut_content(content: bytes, cut: Cut) -> bytes:
    model = schema.ModelT.InitFromPackedBuf(content)
    graph = model.subgraphs[0]
    nodes: list[list[Any]] = [
        [[] if side is None else side.tolist() for side in (node.inputs, node.outputs)] for node in graph.operators
    ]
    computed = [*graph.inputs.tolist(), *(index for _, written in nodes for index in written)]
    indices = {tensor_name(graph.tensors[index].name, index): index for index in computed}
    indices |= {(graph.tensors[index].name or b"").decode(errors="replace"): index for index in computed}
    for name in (name for name in (*cut.inputs, *cut.outputs) if name not in indices):
        raise unknown("tensor", name, indices)
    inputs, outputs = ([indices[name] for name in names] for names in cut)
    graph.outputs = outputs or graph.outputs.tolist()
    kept, read = needed_part([(reads, written) for reads, written in nodes], inputs, graph.outputs)
    graph.inputs = list(dict.fromkeys([*inputs, *(index for index in graph.inputs.tolist() if index in read)]))
    graph.operators, model.signatureDefs = [graph.operators[position] for position in kept], None
    for node in graph.operators:
        # One that is kept for another of its outputs must not write a new input.
        for index in set(node.outputs.tolist()) & set(inputs):
            node.outputs = [len(graph.tensors) if own == index else own for own in node.outputs]
            graph.tensors.append(graph.tensors[index])
    for buffer in model.buffers:
        if buffer.offset > 1:
            buffer.data, buffer.offset, buffer.size = np.frombuffer(content, "uint8", buffer.size, buffer.offset), 0, 0
    return packed(model)


def write_cut(path: Path, cut: Cut, destination: Path) -> None:
    destination.write_bytes(cut_content(path.read_bytes(), cut))
