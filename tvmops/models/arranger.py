"""Adds the nodes that move data, and leaves them out wherever another view of the same buffer will do."""

import math
from collections.abc import Sequence

import numpy as np

from tvmops.errors import InputError
from tvmops.models.values import Unsupported, Value, checked_shape
from tvmops.ops import Operator
from tvmops.ops.graph import Buffer, Node
from tvmops.ops.layers import Concatenate, Pad, Transpose

MAX_WEIGHT_BYTES = 2**31


class Arranger:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.name = ""  # of the model's node that is being read
        self._weight_bytes = 0
        self._arranged: dict[tuple[Value, tuple[int, ...]], Value] = {}
        # What each padded buffer was made from, with the amounts before and after each axis in memory.
        self.paddings: dict[Buffer, tuple[Value, Sequence[tuple[int, int]]]] = {}

    def emit(
        self,
        op: Operator,
        inputs: Sequence[Value],
        like: Value,
        weights: np.ndarray | None = None,
        bias: np.ndarray | None = None,
    ) -> Value:
        """Adds a node. Its result has the shape, order and number of `like`."""
        arrays = (weights, bias, *(value.buffer.data for value in inputs))
        self._weight_bytes += sum(array.nbytes for array in arrays if array is not None)
        if self._weight_bytes > MAX_WEIGHT_BYTES:
            raise MemoryError(f"its weights pass the limit of {MAX_WEIGHT_BYTES >> 30} GiB")
        buffer = Buffer(math.prod(checked_shape(like.shape)), like.number.dtype)
        self.nodes.append(Node(self.name, op, tuple(value.buffer for value in inputs), buffer, weights, bias))
        return like._replace(buffer=buffer)

    def arrange(self, x: Value, order: Sequence[int] | None = None) -> Value:
        """`x` with its axes in memory in `order`, which defaults to the model's own."""
        order = tuple(range(len(x.shape)) if order is None else order)
        if x.buffer.data is not None:
            data = x.buffer.data.reshape(x.stored_shape).transpose([x.order.index(axis) for axis in order])
            return x._replace(buffer=Buffer(data.size, x.buffer.dtype, data.ravel()), order=order)
        if (x, order) not in self._arranged:
            self._arranged[x, order] = self._moved(x, order)._replace(order=order)
        return self._arranged[x, order]

    def _moved(self, x: Value, order: Sequence[int]) -> Value:
        """Each step brings the next run of axes forward to its place."""
        have, want = ([axis for axis in axes if x.shape[axis] > 1] for axes in (x.order, order))
        for place in range(len(want)):
            first = end = have.index(want[place])
            if first == place:
                continue
            while end < len(have) and have[end] == want[place + end - first]:
                end += 1
            parts = have[:place], have[place:first], have[first:end], have[end:]
            shape = tuple(math.prod(x.shape[axis] for axis in part) for part in parts)
            x, have = (
                self.emit(Transpose(shape, dtype=x.number.dtype), [x], x),
                parts[0] + parts[2] + parts[1] + parts[3],
            )
        return x

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        """One extent may be -1. Axes that merge or split must lie together, and the groups keep their order."""
        known = math.prod(extent for extent in shape if extent != -1)
        shape = checked_shape(x.buffer.size // max(known, 1) if extent == -1 else extent for extent in shape)
        if math.prod(shape) != x.buffer.size:
            raise InputError(f"cannot reshape {x.shape} to {shape}")
        # A group ends wherever both shapes have covered equally many elements.
        ends = sorted(set(np.cumprod(x.shape).tolist()) & set(np.cumprod(shape).tolist()))

        def groups(extents: Sequence[int]) -> list[list[int]]:
            numbers = np.searchsorted(ends, np.cumprod(extents))
            return [[a for a, n in enumerate(numbers) if n == group and extents[a] > 1] for group in range(len(ends))]

        pairs = [pair for pair in zip(groups(x.shape), groups(shape), strict=True) if pair[0]]
        pairs.sort(key=lambda pair: min(map(x.order.index, pair[0])))
        old, new = (
            [axis for axis, extent in enumerate(extents) if extent == 1]
            + [axis for pair in pairs for axis in pair[side]]
            for side, extents in enumerate((x.shape, shape))
        )
        return self.arrange(x, old)._replace(shape=shape, order=tuple(new))

    def concatenate(self, parts: Sequence[Value], axis: int) -> Value:
        """All parts have the same number."""
        lead = max(parts, key=lambda part: (part.buffer.data is None, part.buffer.size))
        axis = range(len(lead.shape))[axis]
        if len({part.shape[:axis] + part.shape[axis + 1 :] for part in parts}) > 1:
            raise InputError(f"cannot join shapes {[part.shape for part in parts]} along axis {axis}")
        order = lead.order
        parts = [self.arrange(part, order) for part in parts]
        rows = math.prod(lead.shape[outer] for outer in order[: order.index(axis)])
        first, *others = (part.buffer.size // rows for part in parts)
        shape = (*lead.shape[:axis], sum(part.shape[axis] for part in parts), *lead.shape[axis + 1 :])
        op = Concatenate((1, 1, rows, first), dtype=lead.number.dtype, others=others)
        return self.emit(op, parts, parts[0]._replace(shape=shape))

    def pad(self, x: Value, amounts: Sequence[Sequence[int]], value: float) -> Value:
        """`amounts` has (before, after) for each axis; negative ones crop. `value` is an element, not a real number."""
        pairs = [(int(before), int(after)) for before, after in amounts]
        shape = tuple(extent + sum(pair) for extent, pair in zip(x.shape, pairs, strict=True))
        # An axis that is not padded merges into the one before it, which makes the copied runs longer.
        axes = [[1, 0, 0]]
        for axis in x.order:
            if any(pairs[axis]):
                axes.append([x.shape[axis], *pairs[axis]])
            else:
                axes[-1] = [amount * x.shape[axis] for amount in axes[-1]]
        if len(axes) > 4:
            raise Unsupported("padding of more than three axes")
        extents, before, after = zip(*[[1, 0, 0]] * (4 - len(axes)), *axes, strict=True)
        op = Pad(extents, dtype=x.number.dtype, before=before, after=after, value=value)
        padded = self.emit(op, [x], x._replace(shape=shape))
        if value == x.number.zero_point and min(map(min, pairs), default=-1) >= 0:
            self.paddings[padded.buffer] = x, pairs
        return padded

    def without_padding(self, x: Value) -> tuple[Value, tuple[int, int, int, int]]:
        """For an NHWC image that is another with a border of zeros: that one, and (top, left, bottom, right)."""
        if x.buffer in self.paddings:
            source, pairs = self.paddings[x.buffer]
            stored = [(source.shape[axis], *pairs[axis]) for axis in source.order]
            is_whole = x.order == (0, 1, 2, 3) and x.shape == tuple(map(sum, stored))
            if is_whole and source.number.zero_point == x.number.zero_point:
                (_, *batch), (_, top, bottom), (_, left, right), (_, *channels) = stored
                if not any(batch + channels):
                    return x._replace(buffer=source.buffer, shape=source.stored_shape), (top, left, bottom, right)
        return x, (0, 0, 0, 0)
