"""All that a node's code depends on. Nodes with one signature share their code."""

from typing import NamedTuple

from tvmops.graph.nodes import Node
from tvmops.graph.tensors import Tensor
from tvmops.ops import Operator, View
from tvmops.ops.elementwise.spec import Elementwise


class Argument(NamedTuple):
    """A tensor that the code gets as a pointer to its first element. `slot` numbers those pointers."""

    slot: int
    view: View


class Signature(NamedTuple):
    op: Operator
    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]
    epilogue: tuple[tuple[Elementwise, tuple[Argument | None, ...]], ...]


def signature_of(node: Node) -> tuple[Signature, list[Tensor]]:
    """With the tensor for each slot."""
    slots: dict[Tensor, int] = {}

    def bound(tensor: Tensor) -> Argument:
        return Argument(slots.setdefault(tensor, len(slots)), tensor.view._replace(offset=0))

    inputs, outputs = tuple(map(bound, node.inputs)), tuple(map(bound, node.outputs))
    epilogue = tuple((step.op, tuple(x and bound(x) for x in step.inputs)) for step in node.epilogue)
    return Signature(node.op, inputs, outputs, epilogue), list(slots)
