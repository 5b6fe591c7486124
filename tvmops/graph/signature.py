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
    lead: int = 0  # elements by which it starts past an aligned address, for code that counts on those


class Signature(NamedTuple):
    op: Operator
    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]
    epilogue: tuple[tuple[Elementwise, tuple[Argument | None, ...]], ...]


def lead_of(tensor: Tensor, alignment: int) -> int:
    """A buffer starts at a multiple of `alignment` bytes, but a part of a concatenation or a slice need not."""
    return tensor.view.offset % max(alignment // tensor.view.itemsize, 1)


def signature_of(node: Node, alignment: int = 1) -> tuple[Signature, list[Tensor]]:
    """With the tensor for each slot."""
    slots: dict[Tensor, int] = {}

    def bound(tensor: Tensor) -> Argument:
        return Argument(
            slots.setdefault(tensor, len(slots)), tensor.view._replace(offset=0), lead_of(tensor, alignment)
        )

    inputs, outputs = tuple(map(bound, node.inputs)), tuple(map(bound, node.outputs))
    epilogue = tuple((step.op, tuple(x and bound(x) for x in step.inputs)) for step in node.epilogue)
    return Signature(node.op, inputs, outputs, epilogue), list(slots)
