"""Chooses the order in memory of every tensor's axes, and inserts a copy wherever two nodes cannot agree.

Convolutions and the caller fix the order of what they read and write. Transposes, reshapes and slices become views.
The other operators take any order. A backward sweep carries the fixed orders up to them, and a forward sweep gives
each the order that copies the fewest bytes, counting both its inputs and its readers.
"""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from tvmops.graph.nodes import Graph, Node
from tvmops.graph.tensors import Tensor
from tvmops.ops import View
from tvmops.ops.movement.spec import Reshape, Transpose
from tvmops.ops.views import merge_axes

Order = tuple[int, ...]  # axes, from the slowest to the fastest


def laid_out(graph: Graph) -> Graph:
    layout = _Layout(_wanted_orders(graph))
    for node in graph.nodes:
        layout.place(node)
    taken, outputs = {port.buffer for port in graph.inputs}, []
    for port in graph.outputs:
        tensor = layout.place_of(port.tensor)
        # The caller has separate memory for each.
        if tensor.buffer in taken or tensor.data is not None or not (tensor.fills_buffer and tensor.view.is_dense):
            source, tensor = tensor, Tensor.new(port.tensor.view)
            layout.nodes.append(copy_node(port.name, source, tensor))
        taken.add(tensor.buffer)
        layout.places[port.tensor] = tensor
        outputs.append(port._replace(tensor=tensor))
    return dataclasses.replace(graph, outputs=outputs, nodes=layout.nodes, places=layout.places)


def copy_node(name: str, source: Tensor, destination: Tensor) -> Node:
    """Copies between two tensors of one shape, as a transposition of as few axes as their strides allow."""
    x, y = merge_axes(*(tensor.view.transposed(source.view.order) for tensor in (source, destination)))
    # Without contiguous rows on both sides, a last axis of 1 leaves the work to the generic schedule.
    if 1 not in x.strides or 1 not in y.strides:
        x, y = (view._replace(shape=(*view.shape, 1), strides=(*view.strides, 0)) for view in (x, y))
    axes = tuple(sorted(range(len(y.shape)), key=lambda axis: -y.strides[axis]))
    op = Transpose(x.shape, dtype=x.dtype, axes=axes)
    return Node(name, op, (Tensor(source.buffer, x),), (Tensor(destination.buffer, y.transposed(axes)),))


def _wanted_orders(graph: Graph) -> dict[Tensor, Order]:
    """For each tensor, the order that most of its readers would take without a copy."""
    votes: dict[Tensor, Counter[Order]] = defaultdict(Counter)
    for port in graph.outputs:
        votes[port.tensor][port.tensor.view.order] += 1
    for node in reversed(graph.nodes):
        op, y = node.op, node.outputs[0]
        wanted = next((order for order, _ in votes[y].most_common(1)), None)
        for x, declared in zip(node.inputs, op.inputs, strict=True):
            order: Order | None = wanted if op.keeps_axes else declared.order
            if isinstance(op, Transpose):
                order = wanted and tuple(op.axes[axis] for axis in wanted)
            elif isinstance(op, Reshape):
                view = wanted and View.dense(y.shape, y.dtype, wanted).reshaped(x.shape)
                order = view.order if view else None
            if order:
                votes[x][order] += 1
    return {tensor: counts.most_common(1)[0][0] for tensor, counts in votes.items() if counts}


def _is_in(view: View, order: Order) -> bool:
    return [axis for axis in view.order if view.shape[axis] > 1] == [axis for axis in order if view.shape[axis] > 1]


class _Layout:
    def __init__(self, wanted: Mapping[Tensor, Order]) -> None:
        self.nodes: list[Node] = []
        self.places: dict[Tensor, Tensor] = {}
        self._wanted, self._copies = wanted, dict[Hashable, Tensor]()

    def place_of(self, tensor: Tensor) -> Tensor:
        """Inputs and constants stay where they are."""
        return self.places.get(tensor, tensor)

    def place(self, node: Node) -> None:
        op, inputs, y = node.op, list(map(self.place_of, node.inputs)), node.outputs[0]
        if isinstance(op, Reshape) and not op.as_view(inputs[0].view):
            inputs = [self._copy(node.name, inputs[0], self._order_to_reshape(inputs[0].view, y))]
        if view := op.as_view(inputs[0].view):
            self.places[y] = Tensor(inputs[0].buffer, view)
            return
        outputs = list(op.outputs)
        if op.keeps_axes:
            order = self._cheapest_order(inputs, y)
            inputs = [x if _is_in(x.view, order) else self._copy(node.name, x, order) for x in inputs]
            outputs = [View.dense(view.shape, view.dtype, order) for view in outputs]
        if not (strided := op.with_strides([x.view for x in inputs], outputs)):
            # From the last input, for as long as the operator objects.
            for number in reversed(range(len(inputs))):
                if not op.with_strides([x.view for x in inputs], outputs):
                    inputs[number] = self._copy(node.name, inputs[number], op.inputs[number].order)
        results = tuple(map(Tensor.new, outputs))
        self.places |= zip(node.outputs, results, strict=True)
        self.nodes.append(node._replace(op=strided or op, inputs=tuple(inputs), outputs=results))

    def _cheapest_order(self, inputs: Sequence[Tensor], y: Tensor) -> Order:
        """Of equal ones, an input's: a node that keeps its producer's order can fuse into it."""
        computed, wanted = [x.view for x in inputs if x.data is None], self._wanted.get(y)
        telling = [
            view.order for view in computed if all(a > 1 or b == 1 for a, b in zip(view.shape, y.shape, strict=True))
        ]
        ends = [*computed, *([View.dense(y.shape, y.dtype, wanted)] if wanted else [])]

        def copied_bytes(order: Order) -> int:
            return sum(view.elements * view.itemsize for view in ends if not _is_in(view, order))

        return min([*telling, wanted or y.view.order], key=copied_bytes)

    def _order_to_reshape(self, x: View, y: Tensor) -> Order:
        """One in which the axes that merge lie together: as the readers want, or else as near to `x`'s as can be."""
        if y in self._wanted and (view := View.dense(y.shape, y.dtype, self._wanted[y]).reshaped(x.shape)):
            return view.order
        # A group of axes ends wherever both shapes have covered equally many elements.
        ends = sorted(set(np.cumprod(x.shape).tolist()) & set(np.cumprod(y.shape).tolist()))
        groups = np.searchsorted(ends, np.cumprod(x.shape))
        axes = range(len(x.shape))
        places = {groups[axis]: place for place, axis in reversed(list(enumerate(x.order))) if x.shape[axis] > 1}
        return tuple(sorted(axes, key=lambda axis: (places.get(groups[axis], -1), axis)))

    def _copy(self, name: str, x: Tensor, order: Order) -> Tensor:
        """Without gaps, and in `order`."""
        if x.data is not None:
            return Tensor.constant(x.data, order)
        view = View.dense(x.shape, x.dtype, order)
        if x.view.lies_like(view):
            return x
        # Other views of the buffer share the copy if they list the same elements in the same order.
        key = x.buffer, *merge_axes(x.view.transposed(view.order))
        if key not in self._copies:
            self._copies[key] = Tensor.new(view)
            self.nodes.append(copy_node(name, x, self._copies[key]))
        return Tensor(self._copies[key].buffer, view)
