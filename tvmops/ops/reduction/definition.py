"""The reductions in TE."""

import math
from collections.abc import Callable, Sequence

from tvm import te, tirx

from tvmops.definition import definition, maths
from tvmops.definition.primitives import (
    Expr,
    TeTensor,
    cast,
    constant,
    dtype_of,
    fold,
    greatest,
    is_nan,
    reduce_axes,
    select,
)
from tvmops.ops.geometry import with_extent
from tvmops.ops.reduction.spec import AlongAxes, Normalize, Rank, Reduce

Combiner = Callable[[Expr, list[Expr]], Expr]


def _lowest(term: Expr, axes: list[Expr]) -> Expr:
    if dtype_of(term) == "float32":
        return fold(maths.lesser, maths.single(math.inf), term, axes)
    return te.min(term, axis=axes)


_COMBINERS: dict[str, Combiner] = {
    "sum": te.sum,
    "mean": te.sum,
    "product": lambda term, axes: fold(lambda a, b: a * b, constant(1, term), term, axes),
    "max": greatest,
    "min": _lowest,
}


def _reader(op: AlongAxes, x: TeTensor) -> Callable[..., Expr]:
    return lambda *index: cast(x(*index), "float32") if op.is_float else x(*index)


def _combined(op: AlongAxes, combine: Combiner, term: Callable[..., Expr], name: str) -> Callable[..., Expr]:
    """`term` combined along the operator's axes. The result takes an index of the input, and ignores those axes."""
    steps = reduce_axes(**{f"step{axis}": op.input_shape[axis] for axis in op.axes})

    def replaced(index: Sequence[Expr], values: Sequence[Expr]) -> list[Expr]:
        return [values[op.axes.index(axis)] if axis in op.axes else i for axis, i in enumerate(index)]

    variables = [step.var for step in steps]
    totals = te.compute(op.shape_with(1), lambda *index: combine(term(*replaced(index, variables)), steps), name=name)
    return lambda *index: totals(*replaced(index, [0] * len(steps)))


@definition.register(Reduce)
def reduce(op: Reduce, x: TeTensor) -> TeTensor:
    total = _combined(op, _COMBINERS[op.function], _reader(op, x), "total")

    def result(*index: Expr) -> Expr:
        return cast(total(*index) * (1 / op.count) if op.function == "mean" else total(*index), op.dtype)

    return te.compute(op.output_shape, result, name="reduced")


@definition.register(Normalize)
def normalize(op: Normalize, x: TeTensor) -> TeTensor:
    read = _reader(op, x)
    total = _combined(op, te.sum, read, "total")

    def centred(*index: Expr) -> Expr:
        return read(*index) - total(*index) * (1 / op.count) if op.is_centred else read(*index)

    squares = _combined(op, te.sum, lambda *index: centred(*index) * centred(*index), "squares")

    def result(*index: Expr) -> Expr:
        return cast(
            centred(*index) * (1.0 / te.sqrt(squares(*index) * (1 / op.count) + maths.single(op.epsilon))), op.dtype
        )

    return te.compute(op.input_shape, result, name="normalized")


@definition.register(Rank)
def rank(op: Rank, x: TeTensor) -> TeTensor:
    positions = _position_of_best(op, x) if op.best == 1 else _positions_by_rank(op, x)
    return te.compute(op.output_shape, lambda *index: cast(positions(*index), op.output_dtype), name="positions")


def _position_of_best(op: Rank, x: TeTensor) -> Callable[..., Expr]:
    read, (axis,) = _reader(op, x), op.axes
    best = _combined(op, _lowest if op.takes_least else greatest, read, "best")

    def candidate(*index: Expr) -> Expr:
        is_best = tirx.EQ(read(*index), best(*index))
        is_best = tirx.Or(is_best, is_nan(read(*index))) if op.is_float else is_best
        return select(is_best, index[axis].astype("int32"), tirx.const(0 if op.prefers_last else op.count, "int32"))

    return _combined(op, greatest if op.prefers_last else _lowest, candidate, "position")


def _positions_by_rank(op: Rank, x: TeTensor) -> TeTensor:
    """An element's rank is the number of those that beat it."""
    read, (axis,) = _reader(op, x), op.axes
    (other,), (position,) = reduce_axes(other=op.count), reduce_axes(position=op.count)

    def beaten(*index: Expr) -> Expr:
        own, rival = read(*index), read(*with_extent(index, axis, other))
        wins, ties = (rival < own if op.takes_least else rival > own), tirx.EQ(rival, own)
        if op.is_float:
            wins = tirx.Or(wins, tirx.And(is_nan(rival), tirx.Not(is_nan(own))))
            ties = tirx.Or(ties, tirx.And(is_nan(rival), is_nan(own)))
        is_preferred = other.var > index[axis] if op.prefers_last else other.var < index[axis]
        return te.sum(select(tirx.Or(wins, tirx.And(ties, is_preferred)), 1, 0), axis=other)

    def holder(*index: Expr) -> Expr:
        has_rank = tirx.EQ(ranks(*with_extent(index, axis, position)), index[axis].astype("int32"))
        return te.sum(select(has_rank, position.var, 0), axis=position)

    ranks = te.compute(op.input_shape, beaten, name="ranks")
    return te.compute(op.output_shape, holder, name="holders")
