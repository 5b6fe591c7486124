"""Finds the Winograd tiles whose rounding would swamp some of their outputs.

Every output of a tile gets rounding noise in proportion to all of the tile's inputs. That is harmless while each
output's own window is about as strong as the tile. Strength is measured as energy: the sum of squares.
"""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from tvm import te, tirx

from tvmops.definition.primitives import Expr, TeTensor, at_most, cast, fold, named, pick, reduce_axes, select
from tvmops.ops import Image
from tvmops.ops.geometry import ceil_div
from tvmops.schedules.tile.tiling import Tiles

# A tile's mean energy may be so many times that of its weakest window. The noise is then about 6 times the usual,
# which stays within the promised error. Photographs pass it in a few percent of tiles, and inner layers hardly ever.
_CONTRAST = 32
_LARGEST_ENERGY = 1e38


def narrow_energies(source: TeTensor, start: Expr, image: Image, pixels: int) -> TeTensor:
    """Of neighbouring pixels that are shorter than a vector. Each channel is shuffled out of their common run."""
    length = (pixels - 1) * image.channel_stride + image.channels

    def energy(pixel: Expr) -> Expr:
        places = (pixel * image.channel_stride + channel for channel in range(image.channels))
        first, *rest = (named(cast(pick(source[start], length, at), "float32"), lambda x: x * x) for at in places)
        return sum(rest, first)

    return te.compute((pixels,), energy, name="energies_of_run")


def wide_energies(source: TeTensor, start: Expr, image: Image, pixels: int, lanes: int) -> TeTensor:
    """Of up to `lanes` neighbouring pixels. Channels under two vectors count twice, which does no harm."""
    channels, (part,) = Tiles(image.channels, lanes), reduce_axes(part=ceil_div(image.channels, lanes))

    def squares(pixel: Expr, lane: Expr) -> Expr:
        offset = te.min(pixel, pixels - 1) * image.channel_stride + channels.start(part) + lane
        value = cast(source[start + offset], "float32")
        return te.sum(value * value, axis=[part])

    def halved(vectors: TeTensor, count: int) -> TeTensor:
        """Adds neighbouring lanes, which makes one vector of two."""

        def pair(vector: Expr, lane: Expr) -> Expr:
            even, odd = (pick(vectors[2 * vector, 0], 2 * lanes, 2 * lane + side) for side in (0, 1))
            return even + odd

        return te.compute((count, lanes), pair, name=f"pairs_{count}")

    sums = te.compute((lanes, lanes), squares, name="squares")
    while (count := int(sums.shape[0])) > 1:
        sums = halved(sums, count // 2)
    return te.compute((pixels,), lambda pixel: sums[0, pixel], name="energies_of_run")


class TileSide(NamedTuple):
    """One axis of a tile, in the inputs that it reads. Output `o` has those from `o × stride`, for so many `taps`."""

    inputs: int
    outputs: int
    stride: int
    taps: int
    stored: Expr  # the outputs that lie inside the image


def is_uneven(rows: TileSide, columns: TileSide, energy: Callable[[Expr, Expr], Expr]) -> TeTensor:
    """1 or 0. `energy(row, column)` is read for up to twice the tile's columns. NaN counts as uneven."""
    zero, infinite = (tirx.const(value, "float32") for value in (0.0, math.inf))
    lanes, outputs = (1 << (count - 1).bit_length() for count in (columns.inputs, columns.outputs))
    (point,), (ky,), (row,) = (reduce_axes(point=rows.inputs), reduce_axes(ky=rows.taps), reduce_axes(row=rows.outputs))
    loaded = te.compute((rows.inputs, lanes), energy, name="loaded")
    strips = te.compute(
        (rows.outputs, lanes), lambda i, lane: te.sum(loaded[i * rows.stride + ky, lane], axis=[ky]), name="strips"
    )

    def weakest(j: Expr) -> Expr:
        first = te.min(j, columns.outputs - 1) * columns.stride
        window, *rest = (pick(strips[row, 0], lanes, first + kx) for kx in range(columns.taps))
        return fold(at_most, infinite, select(row < rows.stored, sum(rest, window), infinite), [row])

    totals = te.compute((lanes,), lambda lane: te.sum(loaded[point, lane], axis=[point]), name="column_totals")
    least = te.compute((outputs,), weakest, name="column_least")
    total = _across(lanes, lambda lane: select(lane < columns.inputs, totals[lane], zero), operator.add, "total")
    least = _across(outputs, lambda j: select(j < columns.stored, least[j], infinite), at_most, "least")
    limit = _CONTRAST * rows.inputs * columns.inputs / (rows.taps * columns.taps)

    def verdict(_: Expr) -> Expr:
        is_even = te.all(total[0] < _LARGEST_ENERGY, total[0] <= least[0] * limit)
        return select(is_even, tirx.const(0, "int32"), tirx.const(1, "int32"))

    return te.compute((1,), verdict, name="is_uneven")


def _across(lanes: int, value: Callable[[Expr], Expr], combine: Callable[[Expr, Expr], Expr], name: str) -> TeTensor:
    """Combines a power of two of lanes into one, half by half."""

    def halved(vector: TeTensor, half: int) -> TeTensor:
        return te.compute((half,), lambda lane: combine(vector[lane], vector[lane + half]), name=f"{name}_{half}")

    vector = te.compute((lanes,), value, name=name)
    while lanes := lanes // 2:
        vector = halved(vector, lanes)
    return vector
