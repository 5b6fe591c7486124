"""Softmax in TE."""

from collections.abc import Sequence

from tvm import te

from tvmops.definition import definition
from tvmops.definition.maths import exp_of_negative, log
from tvmops.definition.primitives import Expr, TeTensor, cast, greatest, reduce_axes
from tvmops.ops.softmax.spec import Softmax


@definition.register(Softmax)
def softmax(op: Softmax, x: TeTensor) -> TeTensor:
    axis = op.axis
    rows = [*x.shape[:axis], *x.shape[axis + 1 :]]
    (j,), (k,) = reduce_axes(j=x.shape[axis]), reduce_axes(k=x.shape[axis])

    def along(row: Sequence[Expr], position: Expr) -> Expr:
        return cast(x(*row[:axis], position, *row[axis:]), "float32")

    def power(row: Sequence[Expr], position: Expr) -> Expr:
        return exp_of_negative(along(row, position) - peak(*row))

    def share(*index: Expr) -> Expr:
        row = (*index[:axis], *index[axis + 1 :])
        if op.is_logarithm:
            return cast(along(row, index[axis]) - peak(*row) - log(total(*row)), op.dtype)
        return cast(power(row, index[axis]) * (1.0 / total(*row)), op.dtype)

    peak = te.compute(rows, lambda *row: greatest(along(row, j), [j]), name="peak")
    total = te.compute(rows, lambda *row: te.sum(power(row, k), axis=k), name="total")
    return te.compute(x.shape, share, name="softmax")
