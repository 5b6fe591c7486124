"""Picking elements by their indices, in TE."""

import numpy as np
from tvm import te

from tvmops.definition import definition
from tvmops.definition.primitives import Expr, TeTensor, cast, constant, entry, select
from tvmops.ops.gather.spec import Gather, Remap
from tvmops.ops.geometry import with_extent


@definition.register(Remap)
def remap(op: Remap, x: TeTensor) -> TeTensor:
    def element(*index: Expr) -> Expr:
        return x(*(entry(np.array(own, "int32"), i) if own else i for own, i in zip(op.sources, index, strict=True)))

    return te.compute(op.output_shape, element, name="remapped")


@definition.register(Gather)
def gather(op: Gather, x: TeTensor, indices: TeTensor) -> TeTensor:
    axis, extent, end = op.axis, op.input_shape[op.axis], op.axis + len(op.index_shape)

    def position(*index: Expr) -> Expr:
        given = indices(*index)
        given = cast(te.max(te.min(given, constant(extent - 1, given)), constant(-extent, given)), "int32")
        return select(given < 0, given + extent, given)

    def element(*index: Expr) -> Expr:
        if op.by_element:
            return x(*with_extent(index, axis, position(*index)))
        return x(*index[:axis], position(*index[axis:end]), *index[end:])

    return te.compute(op.output_shape, element, name="gathered")
