"""Collects a model's nodes, and adds those that only move elements. The layout pass turns most of those into views."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tvmops.errors import InputError
from tvmops.frontends.values import Unsupported, Value, checked_shape
from tvmops.graph.nodes import Node
from tvmops.graph.tensors import Number, Tensor
from tvmops.ops import Operator, TypedOperator
from tvmops.ops.fields import axis_of
from tvmops.ops.geometry import with_extent
from tvmops.ops.movement.spec import Concatenate, Pad, Reshape, Slice, Transpose

MAX_WEIGHT_BYTES = 2**31


class Arranger:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.name = ""  # of the model's node that is being read
        self._weight_bytes = 0

    def emit(
        self,
        op: Operator,
        inputs: Sequence[Value],
        number: Number,
        weights: np.ndarray | None = None,
        bias: np.ndarray | None = None,
    ) -> Value:
        """Adds a node with one output, whose elements mean `number`."""
        tensors = tuple(value.tensor for value in inputs)
        self._weight_bytes += sum(x.nbytes for x in (weights, bias, *(x.data for x in tensors)) if x is not None)
        if self._weight_bytes > MAX_WEIGHT_BYTES:
            raise MemoryError(f"its weights pass the limit of {MAX_WEIGHT_BYTES >> 30} GiB")
        result = Value.new(op.output_shape, number)
        self.nodes.append(Node(self.name, op, tensors, (result.tensor,), weights, bias))
        return result

    def move(self, kind: type[TypedOperator], x: Value, *others: Value, **fields: Any) -> Value:
        """Adds an operator whose output has the dtype and the scale of its first input."""
        op = kind(x.shape, dtype=x.number.dtype, **fields)
        if x.tensor.data is not None and (view := op.as_view(x.tensor.view)):
            return x._replace(tensor=Tensor.constant(view.array(x.tensor.data)))
        return self.emit(op, [x, *others], x.number)

    def transpose(self, x: Value, *axes: int) -> Value:
        if sorted(axes) != list(range(len(x.shape))):
            raise Unsupported(f"the permutation {list(axes)} of a tensor of shape {x.shape}")
        return x if list(axes) == sorted(axes) else self.move(Transpose, x, axes=axes)

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        """One extent may be -1."""
        known = math.prod(extent for extent in shape if extent != -1)
        shape = checked_shape(math.prod(x.shape) // max(known, 1) if extent == -1 else extent for extent in shape)
        return x if shape == x.shape else self.move(Reshape, x, shape=shape)

    def of_one_rank(self, values: Sequence[Value]) -> list[Value]:
        """With leading axes of 1, as broadcasting adds them."""
        rank = max(len(x.shape) for x in values)
        return [self.reshape(x, (1,) * (rank - len(x.shape)) + x.shape) for x in values]

    def take(self, x: Value, axis: int, positions: range) -> Value:
        if not positions:
            raise Unsupported(f"an empty part of a tensor of shape {x.shape}")
        if positions == range(x.shape[axis_of(x.shape, axis)]):
            return x
        step = positions.step if len(positions) > 1 else 1
        return self.move(Slice, x, axis=axis, start=positions.start, count=len(positions), step=step)

    def split(self, x: Value, axis: int, extents: Sequence[int]) -> list[Value]:
        if sum(extents) != x.shape[axis_of(x.shape, axis)]:
            raise InputError(f"parts of {list(extents)} do not make up axis {axis} of {x.shape}")
        return [
            self.take(x, axis, range(*ends)) for ends in itertools.pairwise(itertools.accumulate(extents, initial=0))
        ]

    def concatenate(self, parts: Sequence[Value], axis: int) -> Value:
        """All parts have the same number."""
        axis = axis_of(parts[0].shape, axis)
        if len({(len(part.shape), with_extent(part.shape, axis, 0)) for part in parts}) > 1:
            raise InputError(f"cannot join shapes {[part.shape for part in parts]} along axis {axis}")
        if len(parts) == 1:
            return parts[0]
        return self.move(Concatenate, *parts, axis=axis, others=[part.shape[axis] for part in parts[1:]])

    def pad(self, x: Value, amounts: Sequence[Sequence[int]], value: float) -> Value:
        """`amounts` has (before, after) for each axis; negative ones crop. `value` is an element, not a real number."""
        before, after = ([int(pair[side]) for pair in amounts] for side in range(2))
        return self.move(Pad, x, before=before, after=after, value=value) if any(before + after) else x
