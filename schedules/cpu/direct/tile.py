"""A register tile of a convolution with vectors along the output channels: pixels × vectors × lanes.

Dense, grouped and depthwise convolution and Winograd's products all use it. They differ in where operands lie.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from tvm import te

from tvmops.definition.primitives import Expr, TeTensor, add_halves, dot_pairs, fold, pick, reduce_axes, select
from tvmops.definition.results import to_output
from tvmops.ops import Activated
from tvmops.ops.geometry import Extent, ceil_div
from tvmops.schedules.tile.arithmetic import Arithmetic, Parameters
from tvmops.schedules.tile.formats import BYTE_MATRICES
from tvmops.schedules.tile.nests import Scatter
from tvmops.schedules.tile.packing import PackedReduction
from tvmops.schedules.tile.program import Program
from tvmops.schedules.tile.stage import Stage
from tvmops.schedules.tile.tiling import FilterTiles

# read(pixel, row, run, element, fetch) passes to `fetch` the load of an element of that run, counted from the
# tile's first group. It returns the result as an operand.
Reader = Callable[[Expr, Expr, Expr, Expr, Callable[[Expr], Expr]], Expr]

# What the sum of a (pixel, vector, lane) begins with, and what it ends as.
Start = Callable[[Expr, Expr, Expr], Expr]
Total = Callable[[Expr, Expr, Expr], Expr]


@dataclass(frozen=True)
class FilterTile:
    """One tile of output channels, with its packed weights and its columns of the parameter table."""

    arithmetic: Arithmetic
    tiles: FilterTiles
    reduction: PackedReduction
    weights: TeTensor
    table: TeTensor
    number: Expr
    first_channel: Expr
    zero: Expr = 0  # from `hidden_zero`

    def parameters(self, vector: Expr, lane: Expr) -> Parameters:
        return lambda index: self.table[index, self.first_channel + vector * self.tiles.lanes + lane]

    def start(self, pixel: Expr, vector: Expr, lane: Expr) -> Expr:
        """What a sum of this lane starts from. The sum of the inputs starts from 0."""
        value = self.arithmetic.start(self.parameters(vector, lane + pixel * self.zero))
        if not self.arithmetic.needs_input_sums:
            return value
        return te.if_then_else(vector < self.tiles.vectors, value, self.arithmetic.zero)


def hidden_zero(program: Program, stage: Stage) -> Expr:
    """A 0 that LLVM cannot see, which makes each pixel load its own bias. Copying it would take a vector pipe."""
    return stage.load(program.table("zero", np.zeros(1, "int32")), 0) if program.target.arch == "aarch64" else 0


def tile_sums(
    tile: FilterTile,
    pixels: int,
    read: Reader,
    start: Start,
    rows: tuple[Extent, Extent],
    chunk: int,
    by_lane: bool,
    has_pairs: bool = False,
    steps: tuple[Extent, int] | None = None,
) -> TeTensor:
    """Sums over `rows`, given as (first, count), in chunks of steps. With `by_lane`, one load fetches a whole chunk.

    With `has_pairs`, operands come from `staging.pair_words`. `steps`, as (first, count), are a part of each run.
    """
    arithmetic, tiles, reduction = tile.arithmetic, tile.tiles, tile.reduction
    depth, first_row, (vectors, lanes) = reduction.depth, rows[0], tile.weights.shape[-2:]
    # A register of sums then holds two pixels by two filters, until the end.
    is_paired = arithmetic.format == BYTE_MATRICES

    def operand(pixel: Expr, row: Expr, run: Expr, first: Expr, offset: Expr, size: int, v: Expr, lane: Expr) -> Expr:
        if not tiles.spans_groups:
            if by_lane:
                return read(pixel, row, run, first * depth, lambda load: pick(load, size * depth, offset, depth))
            word = (lambda load: pick(load, depth, 0, depth)) if depth > 1 else (lambda load: load)
            return read(pixel, row, run, (first + offset) * depth, word)
        window = tiles.vector_groups * reduction.length
        lane_start = lane // tiles.group_outputs * reduction.length
        if size < reduction.length or reduction.length == tiles.group_outputs == 1:
            return read(pixel, row, run, v * window + lane_start + first + offset, lambda load: load)
        return read(pixel, row, run, v * window, lambda load: pick(load, window, lane_start + offset))

    def part(begin: Extent, chunks: int, size: int, before: TeTensor | None) -> TeTensor:
        row, run, index, offset = axes = reduce_axes(row=rows[1], run=reduction.runs, chunk=chunks, word=size)

        def total(pixel: Expr, vector: Expr, lane: Expr) -> Expr:
            first = begin + index * size
            weights = tile.weights[tile.number, first_row + row, run, first + offset]

            def value(pixel: Expr, later: int = 0) -> Expr:
                return operand(pixel, first_row + row, run, first + later, offset, size, vector, lane)

            initial = start(pixel, vector, lane)
            if is_paired:
                if has_pairs:
                    element = (first + offset) * 2 * depth
                    pair = read(pixel * 2, first_row + row, run, element, lambda at: pick(at, 16, lane // 2, depth))
                else:
                    pair = select(lane < 2, value(pixel * 2), value(te.min(pixel * 2 + 1, pixels - 1)))
                product = arithmetic.product(pair, pick(weights[vector // 2][vector % 2 * 2], 2, lane % 2))
                initial = arithmetic.zero
            elif arithmetic.format.adds_pairs:
                both, factors = tile.weights[tile.number, first_row + row, run, 2 * (first + offset), 0, 0], []
                for side in range(2):
                    word = reduction._replace(length=4 * size).paired_word(offset + 0, side, lane)
                    factors.append(read(pixel, first_row + row, run, first * 4, partial(_words, 4 * size, word)))
                    factors.append(pick(both, 2 * vectors * lanes, (2 * vector + side) * lanes + lane))
                product = dot_pairs(*factors)
            elif arithmetic.format.is_crossed:
                u, v = (
                    tile.weights[tile.number, first_row + row, run, 2 * (first + offset) + i][vector][lane]
                    for i in range(2)
                )
                product = arithmetic.product(add_halves(value(pixel), v), add_halves(value(pixel, reduction.steps), u))
            else:
                product = arithmetic.product(value(pixel), weights[vector][lane])
            return fold(arithmetic.add, initial if before is None else before[pixel, vector, lane], product, axes)

        shape = (ceil_div(pixels, 2), 2 * vectors, lanes) if is_paired else (pixels, vectors, lanes)
        return te.compute(shape, total, name="sums" if before is None else "last_sums")

    first_step, count = steps or (0, reduction.steps)
    chunks, rest = divmod(count, chunk)
    sums: TeTensor = part(first_step, chunks, chunk, None) if chunks else None
    sums = part(first_step + chunks * chunk, 1, rest, sums) if rest else sums

    def unpaired(pixel: Expr, vector: Expr, lane: Expr) -> Expr:
        return start(pixel, vector, lane) + pick(
            sums[pixel // 2, 2 * vector, 0], 8, lane // 2 * 4 + pixel % 2 * 2 + lane % 2
        )

    return te.compute((pixels, vectors, lanes), unpaired, name="unpaired") if is_paired else sums


def _words(length: int, index: Expr, load: Expr) -> Expr:
    return pick(load, length, index, 2)


def start_with_padding(tile: FilterTile, rows: tuple[Extent, Extent]) -> Start:
    """Where a tile skips all but `rows` of its taps, what the padding, a zero point, adds in the others."""
    arithmetic, reduction, (first, count) = tile.arithmetic, tile.reduction, rows
    if arithmetic.conversion.zero_point == arithmetic.conversion.offset:
        return tile.start
    row, run, word = axes = reduce_axes(row=reduction.rows - count, run=reduction.runs, chunk=reduction.words)

    def total(vector: Expr, lane: Expr) -> Expr:
        weight = tile.weights[tile.number, select(row < first, row + 0, row + count), run, word, vector, lane]
        product = arithmetic.product(arithmetic.conversion.padding, weight)
        return fold(arithmetic.add, tile.start(0, vector, lane), product, axes)

    padded = te.compute(tile.weights.shape[-2:], total, name="padded")
    return lambda _pixel, vector, lane: padded[vector, lane]


def finish_tile(
    tile: FilterTile,
    pixels: int,
    total: Total,
    output: TeTensor,
    offset: Callable[[Expr], Expr],
    where: Callable[[Expr], Expr] | None = None,
) -> Scatter:
    """Applies the epilogue to `total(pixel, vector, lane)` and stores each pixel's channels from `offset(pixel)`."""
    arithmetic, tiles = tile.arithmetic, tile.tiles

    def finish(pixel: Expr, vector: Expr, lane: Expr) -> Expr:
        input_sum = total(pixel, tiles.vectors, lane) if arithmetic.needs_input_sums else None
        return arithmetic.finish(total(pixel, vector, lane), tile.parameters(vector, lane), input_sum)

    finished = te.compute((pixels, tiles.vectors, tiles.lanes), finish, name="finished")
    return store_rows(
        arithmetic.op,
        finished,
        tiles.width,
        output,
        lambda pixel: offset(pixel) + tile.first_channel,
        where,
        arithmetic.rounds_late,
    )


def store_rows(
    op: Activated,
    finished: TeTensor,
    width: int,
    output: TeTensor,
    offset: Callable[..., Expr],
    where: Callable[..., Expr] | None = None,
    rounds_late: bool = False,
) -> Scatter:
    """Narrows and stores the first `width` elements of each row of `finished`, which is (..., vectors, lanes)."""
    *rows, vectors, lanes = (int(extent) for extent in finished.shape)
    # Whole vectors of floats are stored as they are. Integers narrow best from two or four at once.
    piece = lanes * (1 if op.is_float else math.gcd(vectors, 4)) if width == vectors * lanes else width

    def narrow(*index: Expr) -> Expr:
        *row, part, element = index
        position = part * piece + element
        return to_output(op, finished[(*row, position // lanes, position % lanes)], rounds_late)

    values = te.compute((*rows, width // piece, piece), narrow, name="stored")
    return Scatter(
        values,
        output,
        lambda *index: (offset(*index[:-2]) + index[-2] * piece + index[-1],),
        (lambda *index: where(*index[:-2])) if where else None,
    )
