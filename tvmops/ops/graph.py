"""A network: operators that read and write flat buffers. Each operator has its own shape, so a reshape is no work."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tvmops.errors import InputError
from tvmops.ops.base import Operator
from tvmops.ops.elementwise import Elementwise
from tvmops.ops.layers import Concatenate


class Number(NamedTuple):
    """What an element means: real = scale × (element - zero point)."""

    dtype: str
    scale: float = 1.0
    zero_point: int = 0

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")


FLOAT32 = Number("float32")


@dataclass(frozen=True, eq=False)
class Buffer:
    """Written by one node, unless it is an input of the network or has constant `data`."""

    size: int
    dtype: str
    data: np.ndarray | None = field(default=None, repr=False)

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize


class Port(NamedTuple):
    """An input or output, as the model declares it."""

    name: str
    shape: tuple[int, ...]
    number: Number
    buffer: Buffer


class Node(NamedTuple):
    """`follow_up` is applied to each output before it is stored. `inputs` are the operator's, then its operands."""

    name: str
    op: Operator
    inputs: tuple[Buffer, ...]
    output: Buffer
    weights: np.ndarray | None = None
    bias: np.ndarray | None = None
    follow_up: tuple[Elementwise, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """`nodes` are in the order in which they run. `unsupported` describes those of the model that are missing."""

    inputs: Sequence[Port]
    outputs: Sequence[Port]
    nodes: Sequence[Node]
    unsupported: Sequence[str] = ()

    def check_supported(self) -> None:
        if self.unsupported:
            listed = "".join(f"\n  {problem}" for problem in self.unsupported)
            raise InputError(f"the model cannot be built whole, since these parts are not supported:{listed}")

    def __repr__(self) -> str:
        def listed(ports: Sequence[Port]) -> str:
            return ", ".join(f"{port.number.dtype}{list(port.shape)}" for port in ports)

        return f"<{type(self).__name__} {listed(self.inputs)} -> {listed(self.outputs)}, {len(self.nodes)} layers>"


def operand_shapes(op: Operator) -> Sequence[tuple[int, ...]]:
    """The shapes of an operator's inputs after the first."""
    if isinstance(op, Concatenate):
        return [(*op.input_shape[:3], channels) for channels in op.others]
    return op.input_shapes[1:] if isinstance(op, Elementwise) else ()


def single_node(op: Operator) -> Graph:
    """An operator without weights as a network."""
    ports = [
        Port(f"input{index}", shape, Number(op.dtype), Buffer(math.prod(shape), op.dtype))
        for index, shape in enumerate([op.input_shape, *operand_shapes(op)])
    ]
    dtype = op.result_dtype if isinstance(op, Elementwise) else op.dtype
    result = Port("output", op.output_shape, Number(dtype), Buffer(op.output.size, dtype))
    return Graph(ports, [result], [Node(op.kind, op, tuple(port.buffer for port in ports), result.buffer)])
