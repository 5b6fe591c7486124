"""A network: operators that read and write tensors. A single operator is a network of one node."""

import shlex
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tvmops.errors import InputError
from tvmops.graph.layer import Layer
from tvmops.graph.tensors import Buffer, Number, Port, Tensor
from tvmops.ops import AnyConvolution, ImageOperator, Operator, Quant, TypedOperator, View
from tvmops.ops.elementwise.spec import Elementwise

_MOST_SUGGESTED = 12


class EpilogueStep(NamedTuple):
    """An elementwise operator in an epilogue. Its `inputs` are broadcast to the shape of the node's output, and None
    among them stands for the value so far."""

    op: Elementwise
    inputs: tuple[Tensor | None, ...]


class Node(NamedTuple):
    """The `epilogue` is applied to each element of the only output, before that is stored."""

    name: str
    op: Operator
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    weights: np.ndarray | None = None
    bias: np.ndarray | None = None
    epilogue: tuple[EpilogueStep, ...] = ()

    @property
    def reads(self) -> list[Tensor]:
        return [*self.inputs, *(x for step in self.epilogue for x in step.inputs if x is not None)]

    @property
    def kind(self) -> str:
        return " + ".join([self.op.kind, *(step.op.kind for step in self.epilogue)])

    def with_tensors(self, change: Callable[[Tensor], Tensor]) -> "Node":
        epilogue = (EpilogueStep(op, tuple(x and change(x) for x in inputs)) for op, inputs in self.epilogue)
        inputs, outputs = (tuple(map(change, side)) for side in (self.inputs, self.outputs))
        return self._replace(inputs=inputs, outputs=outputs, epilogue=tuple(epilogue))


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """`nodes` are in the order in which they run. `unsupported` describes those of the model that are missing.

    After the passes, `places` says where the tensors of the graph as it was read now lie, if they are still stored.
    `last_supported` names the model's last tensors that need none of the missing nodes. `reshaped` gives the same
    network for another `input_shape` of `load_model`.
    """

    inputs: Sequence[Port]
    outputs: Sequence[Port]
    nodes: Sequence[Node]
    unsupported: Sequence[str] = ()
    places: Mapping[Tensor, Tensor] = field(default_factory=dict)
    last_supported: Sequence[str] = ()
    reshaped: "Callable[[Any], Graph] | None" = None

    @property
    def ports(self) -> list[Port]:
        return [*self.inputs, *self.outputs]

    @property
    def has_gaps(self) -> bool:
        """Whether an output's buffer has elements that a run leaves alone."""
        return not all(port.tensor.fills_buffer for port in self.outputs)

    @property
    def sums_in_halves(self) -> bool:
        return any(isinstance(node.op, AnyConvolution) and node.op.accumulate == "float16" for node in self.nodes)

    @property
    def layers(self) -> list[Layer]:
        """The distinct operators that have configs to tune, each named after the place of its first node."""
        layers: dict[Operator, Layer] = {}
        for index, (_, op, *_) in enumerate(self.nodes):
            if op.is_tuned_in_models and isinstance(op, ImageOperator):
                first = layers.get(op.tuning_form(), Layer(f"layer_{index}", op, 0))
                layers[op.tuning_form()] = first._replace(repeats=first.repeats + 1)
        return list(layers.values())

    def readers(self) -> Counter[Buffer]:
        """How many nodes read each buffer. The caller counts as one."""
        nodes = (buffer for node in self.nodes for buffer in {x.buffer for x in node.reads})
        return Counter([*nodes, *(port.buffer for port in self.outputs)])

    def pruned(self) -> "Graph":
        """Without the nodes that no output depends on."""
        needed, nodes = {port.buffer for port in self.outputs}, []
        for node in reversed(self.nodes):
            if any(y.buffer in needed for y in node.outputs):
                needed.update(x.buffer for x in node.reads)
                nodes.append(node)
        written = {y.buffer for node in nodes for y in node.outputs}
        places = {tensor: place for tensor, place in self.places.items() if place.buffer in written}
        return replace(self, nodes=nodes[::-1], places=places)

    def check_supported(self) -> None:
        if self.unsupported:
            listed = "".join(f"\n  {problem}" for problem in self.unsupported)
            if 0 < len(self.last_supported) <= _MOST_SUGGESTED:
                listed += (
                    f"\nTo build the part before them, add: --outputs {shlex.quote(','.join(self.last_supported))}"
                )
            raise InputError(f"the model cannot be built whole, since these parts are not supported:{listed}")

    def __repr__(self) -> str:
        def listed(ports: Sequence[Port]) -> str:
            return ", ".join(f"{port.number.dtype}{list(port.shape)}" for port in ports)

        return f"<{type(self).__name__} {listed(self.inputs)} -> {listed(self.outputs)}, {len(self.nodes)} layers>"


class SingleOperator(Graph):
    """An operator as a network. Without weights in its node, its library takes them from the caller."""

    def __init__(self, op: Operator, weights: np.ndarray | None = None, bias: np.ndarray | None = None) -> None:
        inputs, outputs = (_ports(op, side, views) for side, views in (("input", op.inputs), ("output", op.outputs)))
        tensors = (tuple(port.tensor for port in ports) for ports in (inputs, outputs))
        super().__init__(inputs, outputs, [Node(op.kind, op, next(tensors), next(tensors), weights, bias)])

    @property
    def op(self) -> Operator:
        return self.nodes[0].op

    @property
    def takes_weights(self) -> bool:
        return bool(self.op.parameters) and self.nodes[0].weights is None


def _ports(op: Operator, side: str, views: Sequence[View]) -> list[Port]:
    quant = op.quant if isinstance(op, TypedOperator) else None
    meaning = [getattr(quant, f"{side}_{part}") for part in ("scale", "zero_point") if isinstance(quant, Quant)]
    names = [side + str(index) * (len(views) > 1) for index in range(len(views))]
    return [Port(name, Tensor.new(v), Number(v.dtype, *meaning)) for name, v in zip(names, views, strict=True)]
