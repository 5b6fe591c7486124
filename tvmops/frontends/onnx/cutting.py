"""Cuts an ONNX model at named tensors."""

from pathlib import Path
from typing import Any

import onnx

from tvmops.errors import InputError, unknown
from tvmops.frontends.cutting import Cut, needed_part
from tvmops.frontends.onnx.order import names_read


def cut_model(model: Any, cut: Cut) -> None:
    graph = model.graph
    names = [*(port.name for port in graph.input), *(name for node in graph.node for name in node.output if name)]
    for name in (name for name in (*cut.inputs, *cut.outputs) if name not in names):
        raise unknown("tensor", name, names)
    inferred = onnx.shape_inference.infer_shapes(model).graph.value_info if cut.inputs else ()
    typed = {port.name: port for port in (*inferred, *graph.input, *graph.output)}
    for name in (name for name in cut.inputs if name not in typed):
        raise InputError(f"the type of tensor {name!r} cannot be inferred, so it cannot be an input")
    outputs = cut.outputs or [port.name for port in graph.output]
    kept, read = needed_part([(names_read(node), node.output) for node in graph.node], cut.inputs, outputs)
    inputs = dict.fromkeys([*cut.inputs, *(port.name for port in graph.input if port.name in read)])
    part = onnx.GraphProto(
        name=graph.name,
        node=[graph.node[position] for position in kept],
        input=[typed[name] for name in inputs],
        output=[typed.get(name, onnx.ValueInfoProto(name=name)) for name in outputs],
        initializer=[tensor for tensor in graph.initializer if tensor.name in read],
        sparse_initializer=graph.sparse_initializer,
        value_info=graph.value_info,
    )
    # A node that is kept for another of its outputs must not write a new input.
    for node in part.node:
        node.output[:] = [f"{name} (unused)" if name in cut.inputs else name for name in node.output]
    graph.CopyFrom(part)


def write_cut(path: Path, cut: Cut, destination: Path) -> None:
    cut_model(model := onnx.load(path), cut)
    onnx.save(model, destination)
