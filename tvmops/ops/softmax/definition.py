"""Softmax in TE."""

from collections.abc import Callable, Sequence

from tvm import te

from tvmops.definition import definition
from tvmops.definition.maths import exp_of_negative, log1p, single
from tvmops.definition.primitives import Expr, TeTensor, at_least, cast, greatest, named, reduce_axes, select
from tvmops.ops.softmax.spec import Softmax


@definition.register(Softmax)
def softmax(op: Softmax, x: TeTensor) -> TeTensor:
    axis = op.axis
    rows = [*x.shape[:axis], *x.shape[axis + 1 :]]

    def along(row: Sequence[Expr], position: Expr) -> Expr:
        return cast(x(*row[:axis], position, *row[axis:]), "float32")

    def below_peak(row: Sequence[Expr], position: Expr) -> Expr:
        return along(row, position) - peak(*row)

    def summed(name: str, term: Callable[[Expr], Expr]) -> TeTensor:
        (k,) = reduce_axes(k=x.shape[axis])
        return te.compute(rows, lambda *row: te.sum(named(below_peak(row, k), term), axis=k), name=name)

    def each(function: Callable[[Sequence[Expr], Expr], Expr]) -> TeTensor:
        def element(*index: Expr) -> Expr:
            row = (*index[:axis], *index[axis + 1 :])
            return cast(function(row, below_peak(row, index[axis])), op.dtype)

        return te.compute(x.shape, element, name="softmax")

    (j,) = reduce_axes(j=x.shape[axis])
    peak = te.compute(rows, lambda *row: greatest(along(row, j), [j]), name="peak")
    if not op.is_logarithm:
        total = summed("total", exp_of_negative)
        return each(lambda row, gap: exp_of_negative(gap) * (1.0 / total(*row)))
    # The peak's own 1 stays out of the sum, where it would round a confident answer's logarithm to 0.
    peaks = summed("peaks", lambda gap: select(gap.equal(0.0), single(1), single(0)))
    rest = summed("rest", lambda gap: select(gap.equal(0.0), single(0), exp_of_negative(gap)))
    # The maximum keeps the compiler from adding the two sums first.
    return each(lambda row, gap: gap - log1p(rest(*row) + at_least(peaks(*row) - 1.0, single(0))))
