"""Sums with vectors along the reduction. Their lanes are added up at the end."""

from collections.abc import Callable

from tvm import te

from tvmops.definition.primitives import Expr, TeTensor, constant, fold, pick, reduce_axes, select
from tvmops.schedules.cpu.direct.tile import Reader
from tvmops.schedules.tile.packing import PackedReduction
from tvmops.schedules.tile.tiling import Tiles, power_of_two_below


def across_lanes(sums: TeTensor, most_lanes: int) -> TeTensor:
    """The total of each vector, as (vectors, lanes) again. Each round adds neighbouring lanes of two vectors."""
    count, width = (int(extent) for extent in sums.shape)

    def halved(source: TeTensor, size: int) -> TeTensor:
        lanes = min(size, most_lanes)

        def total(vector: Expr, lane: Expr) -> Expr:
            start, pitch = vector * (2 * lanes), source.shape[1]
            even, odd = (pick(source[start // pitch, start % pitch], 2 * lanes, 2 * lane + side) for side in range(2))
            return even + odd

        return te.compute((size // lanes, lanes), total, name=f"halved{size}")

    while width > 1:
        width //= 2
        sums = halved(sums, count * width)
    return sums


def dot_sums(
    reduction: PackedReduction,
    rows: tuple[Expr, int],
    cover: Tiles,
    shape: tuple[int, int],
    read: Reader,
    term: Callable[..., Expr],
) -> Callable[[Expr, Expr], Expr]:
    """`total(pixel, member)` for a tile of that `shape`, over `rows`, given as (first, count).

    `term(member, (row, run, chunk, lane), operand)` is one product. `operand(later)` gives the pixel's word at that
    place, or so many words later. Words that the last vector of the `cover` shares with its neighbour are zero there.
    """
    depth, (whole, rest) = reduction.depth, divmod(cover.extent, cover.size)

    def part(first: int, chunks: int, fresh: int, before: TeTensor | None) -> TeTensor:
        row, run, chunk = axes = reduce_axes(row=rows[1], run=reduction.runs, chunk=chunks)

        def total(pixel: Expr, member: Expr, lane: Expr) -> Expr:
            def operand(later: int = 0) -> Expr:
                element = (first + chunk * cover.size + later) * depth
                word = read(pixel, rows[0] + row, run, element, lambda at: pick(at, cover.size * depth, lane, depth))
                return word if fresh == cover.size else select(lane >= cover.size - fresh, word, constant(0, word))

            product = term(member, (row, run, chunk + (0 if before is None else whole), lane), operand)
            start = constant(0, product) if before is None else before[pixel, member, lane]
            return fold(lambda a, b: a + b, start, product, axes)

        return te.compute((*shape, cover.size), total, name="sums" if before is None else "last_sums")

    sums = part(0, whole, cover.size, None)
    sums = part(cover.extent - cover.size, 1, rest, sums) if rest else sums
    pixels, members = (power_of_two_below(2 * extent - 1) for extent in shape)

    def padded(index: Expr, lane: Expr) -> Expr:
        return sums[te.min(index // members, shape[0] - 1), te.min(index % members, shape[1] - 1), lane]

    totals = across_lanes(te.compute((pixels * members, cover.size), padded, name="padded"), cover.size)
    return lambda pixel, member: pick(totals[0, 0], pixels * members, pixel * members + member)
