"""Rearranges the user's weights and bias into the order in which tiles read them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from tvm import te, tirx

from tvmops.definition.primitives import Expr, TeTensor, cast, constant, one_of, select
from tvmops.ops import AnyConvolution, Quant
from tvmops.ops.geometry import ceil_div, unravel
from tvmops.schedules.tile.arithmetic import Arithmetic
from tvmops.schedules.tile.formats import BYTE_PAIRS, Format
from tvmops.schedules.tile.nests import Scatter
from tvmops.schedules.tile.tiling import FilterTiles

# Whether (ky, kx, c) is one of some weights of a filter.
Taps = Callable[[Expr, Expr, Expr], Expr]


class Filters(NamedTuple):
    """The user's flat arrays, and under `Quant` the scale ratios."""

    op: AnyConvolution
    weights: TeTensor
    bias: TeTensor
    ratios: TeTensor | None

    def weight(self, k: Expr, ky: Expr, kx: Expr, c: Expr) -> Expr:
        stored = self.op.parameters["weights"]
        return self.weights[stored.address(self.op.weight_index(k, ky, kx, c))]

    def sums(self, k: Expr, name: str, term: Callable[[Expr], Expr], among: Taps | None = None) -> Expr:
        """The int64 sum of `term` over the weights of channel `k`, less their zero point."""
        assert isinstance(self.op.quant, Quant)
        ky, kx, c = (te.reduce_axis((0, n)) for n in (*self.op.kernel, self.op.group_inputs))
        centred = cast(self.weight(k, ky, kx, c), "int32") - self.op.quant.weight_zero_point
        centred = select(among(ky + 0, kx + 0, c + 0), centred, constant(0, centred)) if among else centred
        return te.compute((1,), lambda _: te.sum(cast(term(centred), "int64"), axis=[ky, kx, c]), name=name)[0]


class PackedReduction(NamedTuple):
    """The terms of one sum: `rows` × `runs` stretches of `length` operands that lie side by side in memory."""

    rows: int
    runs: int
    length: int
    format: Format

    @property
    def depth(self) -> int:
        return self.format.depth

    @property
    def steps(self) -> int:
        """The products of one run."""
        return ceil_div(self.length, self.format.step)

    @property
    def words(self) -> int:
        return self.steps * self.format.step // self.depth

    def paired_word(self, step: Expr, side: Expr, lane: Expr) -> Expr:
        """Which of the run's words a lane multiplies, on one side of a step of `BYTE_PAIRS`.

        Four steps share a load of eight words, and the lanes take turns, so no word is copied across them.
        """
        turned = step // 4 * 8 + side * 4 + (tirx.convert(lane) ^ (step % 4))
        return select(step < self.steps // 4 * 4, turned, 2 * step + side)

    def is_second(self, position: Expr) -> Expr:
        """Whether `paired_word` puts an element of the run on the second side."""
        return select(position < self.steps // 4 * 16, position // 8 % 2, position // 2 % 2) == 1


def channel_of(tiles: FilterTiles, first_channel: Expr, vector: Expr, lane: Expr) -> Expr:
    """Lanes past the tile's width repeat its last channel. Their results are never stored."""
    return first_channel + te.min(vector * tiles.lanes + lane, tiles.width - 1)


def packed_shape(arithmetic: Arithmetic, tiles: tuple[int, int, int], reduction: PackedReduction) -> tuple[int, ...]:
    """For `tiles`, given as (number, vectors, lanes)."""
    number, vectors, lanes = tiles
    return number, reduction.rows, reduction.runs, reduction.words, vectors + arithmetic.needs_input_sums, lanes


def pack_weights(
    arithmetic: Arithmetic,
    reduction: PackedReduction,
    packed: TeTensor,
    tile: Expr,
    weight: Callable[[Expr, Expr, Expr, Expr, Expr], Expr],
) -> Scatter:
    """One tile of `packed`, from `weight(row, run, position, vector, lane)`. A run's last step is filled with zeros."""
    last_vector = packed.shape[-2] - 1

    def element(row: Expr, run: Expr, position: Expr, vector: Expr, lane: Expr) -> Expr:
        value = weight(row, run, te.min(position, reduction.length - 1), vector, lane)
        if arithmetic.needs_input_sums:
            value = select(vector == last_vector, constant(1, value), value)
        return select(position < reduction.length, value, constant(0, value))

    def word(row: Expr, run: Expr, index: Expr, vector: Expr, lane: Expr) -> Expr:
        # The two words of a crossed step lie side by side.
        index = index // 2 + index % 2 * reduction.steps if reduction.format.is_crossed else index
        if reduction.format == BYTE_PAIRS:
            # A vector's weights for the two sides of a step lie side by side.
            vector, side = unravel(index % 2 * (last_vector + 1) + vector, last_vector + 1, 2)
            index = reduction.paired_word(index // 2, side, lane)
        positions = (index * reduction.depth + offset for offset in range(reduction.depth))
        return arithmetic.word([element(row, run, position, vector, lane) for position in positions])

    return Scatter(te.compute(packed.shape[1:], word, name="packed"), packed, lambda *index: (tile, *index))


def parameter_count(arithmetic: Arithmetic) -> int:
    bias, weight_sum, ratio = (tirx.const(1, dtype) for dtype in (arithmetic.op.bias_dtype, "int64", "float64"))
    return len(arithmetic.parameters(bias, weight_sum, ratio))


def pack_parameters(
    arithmetic: Arithmetic, filters: Filters, k: Expr, table: TeTensor, column: Expr, seconds: Taps | None
) -> Scatter:
    """The parameters of output channel `k`, as a column of `table`. The weights `seconds` meet inputs plus 1."""
    bias = filters.bias[k]
    if seconds:
        bias = cast(bias, "int64") - filters.sums(k, "second_sum", lambda weight: weight, seconds)
    weight_sum = ratio = None
    if filters.ratios is not None:
        weight_sum = filters.sums(k, "weight_sum", lambda weight: weight)
        ratio = filters.ratios[te.min(k, filters.ratios.shape[0] - 1)]
    parameters = arithmetic.parameters(bias, weight_sum, ratio)
    values = te.compute((len(parameters),), lambda i: one_of(i, parameters), name="parameters")
    return Scatter(values, table, lambda i: (i, column))


def flag_overflow(filters: Filters, status: TeTensor, k: Expr) -> Scatter:
    """Sets `status` if some input takes the accumulator of channel `k` outside int32."""
    assert isinstance(filters.op.quant, Quant)
    limits = np.iinfo(filters.op.dtype)
    low, high = (limit - filters.op.quant.input_zero_point for limit in (limits.min, limits.max))
    bias = cast(filters.bias[k], "int64")
    greatest = bias + filters.sums(k, "greatest", lambda weight: te.max(weight * low, weight * high))
    least = bias + filters.sums(k, "least", lambda weight: te.min(weight * low, weight * high))
    overflows = te.any(greatest > constant(2**31 - 1, bias), least < constant(-(2**31), bias))
    flag = te.compute((1,), lambda _: status[0] | cast(overflows, "int32"), name="flag")
    return Scatter(flag, status, lambda _: (0,))
