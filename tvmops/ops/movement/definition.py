"""The operators that only move elements, in TE."""

from collections.abc import Sequence

import numpy as np
from tvm import te, tirx

from tvmops.definition import definition
from tvmops.definition.primitives import Expr, TeTensor
from tvmops.definition.windows import read_padded
from tvmops.ops.geometry import unravel, with_extent
from tvmops.ops.movement.spec import Concatenate, Pad, Reshape, Slice, Transpose
from tvmops.ops.views import inverse


@definition.register(Transpose)
def transpose(op: Transpose, x: TeTensor) -> TeTensor:
    shape = [x.shape[axis] for axis in op.axes]
    return te.compute(shape, lambda *index: x(*(index[axis] for axis in inverse(op.axes))), name="transposed")


@definition.register(Reshape)
def reshape(op: Reshape, x: TeTensor) -> TeTensor:
    def element(*index: Expr) -> Expr:
        return x(*unravel(op.outputs[0].address(index), *op.input_shape)[: x.ndim])

    return te.compute(op.shape, element, name="reshaped")


@definition.register(Slice)
def sliced(op: Slice, x: TeTensor) -> TeTensor:
    def element(*index: Expr) -> Expr:
        return x(*with_extent(index, op.axis, op.start + index[op.axis] * op.step))

    return te.compute(with_extent(x.shape, op.axis, op.count), element, name="sliced")


@definition.register(Concatenate)
def concatenate(op: Concatenate, *parts: TeTensor) -> TeTensor:
    def element(pieces: Sequence[tuple[TeTensor, range]], index: Sequence[Expr]) -> Expr:
        if len(pieces) == 1:
            ((part, positions),) = pieces
            return part(*with_extent(index, op.axis, index[op.axis] - positions.start))
        first, second = pieces[: len(pieces) // 2], pieces[len(pieces) // 2 :]
        return te.if_then_else(index[op.axis] < second[0][1].start, element(first, index), element(second, index))

    shape = with_extent(parts[0].shape, op.axis, op.ranges[-1].stop)
    return te.compute(shape, lambda *index: element(list(zip(parts, op.ranges, strict=True)), index), name="joined")


@definition.register(Pad)
def pad(op: Pad, x: TeTensor) -> TeTensor:
    value = tirx.const(np.array(op.value).astype(op.dtype).item(), op.dtype)
    shape = [extent + before + after for extent, before, after in zip(x.shape, op.before, op.after, strict=True)]

    def element(*index: Expr) -> Expr:
        source = [i - before for i, before in zip(index, op.before, strict=True)]
        return read_padded(x, source, value, op.before, op.after)

    return te.compute(shape, element, name="padded")
