"""A register tile of depthwise convolution for one vector of channels: rows × pixels × lanes.

Where a word holds two taps, they come from two rows of the kernel, or side by side from a last, odd row.
"""

from collections.abc import Callable

from tvm import te

from tvmops.definition.primitives import (
    Expr,
    TeTensor,
    byte_product,
    cast,
    constant,
    fold,
    interleave,
    pick,
    product_pair,
    reduce_axes,
    select,
    weave,
    woven_lane,
)
from tvmops.ops import Convolution
from tvmops.ops.geometry import clamp
from tvmops.schedules.cpu.channelwise.space import Stacks
from tvmops.schedules.cpu.direct.tile import FilterTile, store_rows
from tvmops.schedules.tile.formats import PAIRS, Format
from tvmops.schedules.tile.nests import Scatter

# read(line, column, lane) is an operand, counted from the tile's first row and column of the input.
Reader = Callable[[Expr, Expr, Expr], Expr]


def tap_at(op: Convolution, depth: int, position: Expr) -> tuple[Expr, Expr]:
    """The (row, column) of the kernel that a position in the packed words holds."""
    (height, width), word = op.kernel, position // depth
    is_stacked = word < height // depth * width
    row = te.min(word // width * depth + position % depth, height - 1)
    return select(is_stacked, row, te.max(row, height - 1)), select(is_stacked, word % width, position % width)


def channel_at(format: Format, lanes: int, lane: Expr) -> Expr:
    """The channel whose sums a lane holds."""
    return woven_lane(lane, lanes) if format == PAIRS else lane


def row_sums(tile: FilterTile, shape: tuple[int, int, int], read: Reader, is_input: Callable[..., Expr]) -> TeTensor:
    """Each line serves all rows of the tile that read it. Products are left out unless `is_input(line, column)`."""
    arithmetic, (down, across) = tile.arithmetic, tile.arithmetic.op.sweeps
    line, tap = reduce_axes(line=(shape[0] - 1) * down.stride + down.taps, tap=across.taps)

    def total(row: Expr, pixel: Expr, lane: Expr) -> Expr:
        ky = line - row * down.stride
        weight = tile.weights[tile.number, 0, 0, clamp(ky, 0, down.taps - 1) * across.taps + tap, 0, lane]
        place = line * down.dilation, pixel * across.stride + tap * across.dilation
        product = arithmetic.product(read(*place, lane), weight)
        # Adding -0 changes nothing, so LLVM drops it.
        term = select(te.all(ky >= 0, ky < down.taps, is_input(*place)), product, constant(-0.0, product))
        return fold(arithmetic.add, tile.start(row * shape[1] + pixel, 0, lane), term, [line, tap])

    return te.compute(shape, total, name="sums")


def pair_sums(tile: FilterTile, shape: tuple[int, int, int], read: Reader) -> TeTensor:
    """For one row. Lanes are in the order of `channel_at`."""
    arithmetic, (down, across) = tile.arithmetic, tile.arithmetic.op.sweeps
    stacks, last_column = down.taps // 2, across.span(shape[1]) - 1

    def part(lines: int, taps: int, is_stacked: bool, before: TeTensor | None) -> TeTensor:
        line, tap = reduce_axes(line=lines, tap=taps)

        def total(row: Expr, pixel: Expr, lane: Expr) -> Expr:
            stack = line if is_stacked else stacks
            y, x = 2 * stack * down.dilation, pixel * across.stride + tap * across.dilation * (1 if is_stacked else 2)
            # A last tap is paired with its neighbour too, under a zero weight, since other pixels need that word.
            partner = (y + down.dilation, x) if is_stacked else (y, te.min(x + across.dilation, last_column))
            weight = tile.weights[tile.number, 0, 0, stack * across.taps + tap, 0, lane]
            product = arithmetic.product(weave(read(y, x, lane), read(*partner, lane)), weight)
            start = tile.start(0, 0, lane) if before is None else before[row, pixel, lane]
            return fold(arithmetic.add, start, product, [line, tap])

        return te.compute(shape, total, name="sums" if is_stacked else "last_sums")

    sums = part(stacks, across.taps, True, None) if stacks else None
    return part(1, (across.taps + 1) // 2, False, sums) if down.taps % 2 else sums


def stack_sums(tile: FilterTile, shape: tuple[int, int, int], read: Reader, stacks: Stacks) -> TeTensor:
    """With dot products. The weights are (shift, stack, column), with zeros for the lines outside a row's window."""
    arithmetic, (down, across) = tile.arithmetic, tile.arithmetic.op.sweeps
    line, tap = reduce_axes(line=stacks.number, tap=across.taps)
    last_line = (shape[0] - 1) * down.stride + down.taps - 1

    def total(row: Expr, pixel: Expr, lane: Expr) -> Expr:
        def pair(number: Expr) -> Expr:
            top, column = 2 * te.min(number, last_line // 2), pixel * across.stride + tap * across.dilation
            return interleave(*(read(te.min(top + i, last_line) * down.dilation, column, lane) for i in range(2)))

        first, shift = row * down.stride // 2 + 2 * line, row * down.stride % 2
        weight = tile.weights[tile.number, 0, 0, (shift * stacks.number + line) * across.taps + tap, 0, lane]
        product = arithmetic.product(interleave(pair(first), pair(first + 1)), weight)
        return fold(arithmetic.add, tile.start(row * shape[1] + pixel, 0, lane), product, [line, tap])

    return te.compute(shape, total, name="sums")


def byte_sums(tile: FilterTile, shape: tuple[int, int, int], read: Reader) -> TeTensor:
    """Each two taps are summed in 16 bits, and then widened."""
    down, across = tile.arithmetic.op.sweeps
    taps = down.taps * across.taps

    def total(row: Expr, pixel: Expr, lane: Expr) -> Expr:
        def factors(tap: int) -> tuple[Expr, Expr]:
            ky, kx = divmod(tap, across.taps)
            x = read(row * down.stride + ky * down.dilation, pixel * across.stride + kx * across.dilation, lane)
            return x, tile.weights[tile.number, 0, 0, tap, 0, lane]

        terms = [product_pair(*factors(tap), *factors(tap + 1)) for tap in range(0, taps - 1, 2)]
        terms += [byte_product(*factors(taps - 1))] * (taps % 2)
        return sum((cast(cast(term, "int32"), "uint32") for term in terms), tile.start(0, 0, lane))

    return te.compute(shape, total, name="sums")


def finish_channels(
    tile: FilterTile, sums: TeTensor, output: TeTensor, offset: Callable[[Expr, Expr], Expr]
) -> Scatter:
    """Applies the epilogue, and stores the channels in their own order from `offset(row, pixel)`."""
    arithmetic, (rows, pixels, lanes) = tile.arithmetic, map(int, sums.shape)

    def finish(row: Expr, pixel: Expr, _vector: Expr, lane: Expr) -> Expr:
        return arithmetic.finish(sums[row, pixel, lane], tile.parameters(0, lane))

    finished = ordered = te.compute((rows, pixels, 1, lanes), finish, name="finished")
    if arithmetic.format == PAIRS:
        # Free on x86, whose narrowing instructions undo the weave.
        def unwoven(row: Expr, pixel: Expr, _vector: Expr, channel: Expr) -> Expr:
            return pick(
                finished[row, pixel, 0, 0], lanes, channel // 4 % 2 * (lanes // 2) + channel // 8 * 4 + channel % 4
            )

        ordered = te.compute(finished.shape, unwoven, name="ordered")
    return store_rows(arithmetic.op, ordered, lanes, output, offset, rounds_late=arithmetic.rounds_late)
