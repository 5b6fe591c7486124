"""Transposes a small matrix in registers."""

from collections.abc import Callable

from tvm import te

from tvmops.definition.primitives import Expr, TeTensor, pick
from tvmops.ops.geometry import ceil_div
from tvmops.schedules.tile.nests import Scatter


def transpose_tile(
    element: Callable[[Expr, Expr], Expr],
    rows: int,
    columns: int,
    side: int,
    into: TeTensor,
    start: Callable[[Expr], Expr],
    readable: int = 0,
) -> Scatter:
    """`into[start(column) + row] = element(row, column)`, where neighbouring columns lie side by side in memory.

    `side` elements fill 128 bits, which is as far as a cheap shuffle reaches, and `columns` is at most that. Each
    vector holds one row of each of several squares. Rounds of interleaving, in pieces of 1, 2, 4, ... elements,
    transpose all squares at once, and leave column c in the vector whose number is c with its bits reversed.
    Where `readable` columns exist, more than are wanted, whole rows are loaded.
    """
    squares, bits = ceil_div(rows, side), side.bit_length() - 1
    lanes, width = squares * side, max(columns, readable)

    def row_of(pair: Expr, segment: Expr) -> Expr:
        return te.min(segment % squares * side + pair * 2 + segment // squares, rows - 1)

    # A pair of vectors lies side by side, so that one pick can take from both.
    loaded = te.compute(
        (side // 2, 2 * squares, width), lambda pair, segment, lane: element(row_of(pair, segment), lane), name="loaded"
    )

    def filled(pair: Expr, segment: Expr, lane: Expr) -> Expr:
        return pick(loaded[pair, segment, 0], width, te.min(lane, width - 1))

    pairs = loaded if width == side else te.compute((side // 2, 2 * squares, side), filled, name="filled")

    def interleaved(source: TeTensor, piece: int) -> TeTensor:
        def value(pair: Expr, member: Expr, lane: Expr) -> Expr:
            vector, within = pair * 2 + member, lane % side
            half, taken = vector // (side // 2), within // piece % 2
            position = lane // side * side + half * (side // 2) + within // (2 * piece) * piece + within % piece
            return pick(source[vector % (side // 2), 0, 0], 2 * lanes, taken * lanes + position)

        return te.compute((side // 2, 2, lanes), value, name=f"interleaved{piece}")

    for round_ in range(bits):
        pairs = interleaved(pairs, 1 << round_)

    def result(column: Expr, row: Expr) -> Expr:
        vector = sum((column // (1 << bit) % 2) * (side >> (bit + 1)) for bit in range(bits))
        return pairs[vector // 2, vector % 2, row]

    values = te.compute((columns, rows), result, name="transposed")
    return Scatter(values, into, lambda column, row: (start(column) + row,))
