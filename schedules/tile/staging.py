"""Copies of the input that a task makes for itself: padded, converted to operands, and small enough for its cache."""

from collections.abc import Callable
from typing import NamedTuple

from tvm import te

from tvmops.definition.primitives import Expr, TeTensor
from tvmops.ops import Im2Col, Image
from tvmops.ops.geometry import Extent
from tvmops.ops.im2col.definition import bias_element
from tvmops.schedules.tile.arithmetic import Conversion
from tvmops.schedules.tile.nests import Scatter
from tvmops.schedules.tile.tiling import Tiles


class StoredImage(NamedTuple):
    """A flat buffer and the images in it."""

    tensor: TeTensor
    image: Image

    def as_one_row(self) -> "StoredImage":
        return self._replace(image=self.image._replace(height=1, width=self.image.pixels))


# value(first, lane, lanes) is element `first + lane` of a run, in a vector of so many lanes.
RunValue = Callable[[Expr, Expr, int], Expr]


def copy_run(count: Extent, lanes: int, first: Extent, value: RunValue, into: TeTensor, start: Expr) -> Scatter:
    """Writes `count` vectors of a run, from its element `first`. The run begins at `start` of `into`."""
    values = te.compute((count, lanes), lambda vector, lane: value(first + vector * lanes, lane, lanes), name="copied")
    return Scatter(values, into, lambda vector, lane: (start + first + vector * lanes + lane,))


def copy_pixels(
    source: TeTensor,
    conversion: Conversion,
    count: Extent,
    channels: Tiles,
    origin: Callable[[Expr], tuple[Expr, Expr]],
    into: TeTensor,
    start: Callable[[Expr], Expr],
) -> Scatter:
    """Copies or pads `count` pixels. `origin(pixel)` says whether it is inside the input, and where it starts there."""

    def element(pixel: Expr, tile: Expr, lane: Expr) -> Expr:
        inside, offset = origin(pixel)
        return te.if_then_else(inside, conversion(source[offset + channels.start(tile) + lane]), conversion.padding)

    values = te.compute((count, channels.number, channels.size), element, name="copied")
    return Scatter(values, into, lambda pixel, tile, lane: (start(pixel) + channels.start(tile) + lane,))


def pair_words(source: TeTensor, words: Extent, step: int, into: TeTensor) -> Scatter:
    """Follows each word of 8 bytes with the one `step` bytes on, as a matrix multiply wants two pixels' operands."""
    values = te.compute((words, 2, 8), lambda word, pixel, byte: source[word * 8 + pixel * step + byte], name="paired")
    return Scatter(values, into, lambda word, pixel, byte: (word * 16 + pixel * 8 + byte,))


def bias_column(op: Im2Col, count: Extent, output: TeTensor, start: Expr) -> Scatter:
    """The 1 that ends each of `count` rows."""
    ones = te.compute((count, 1), lambda pixel, _: bias_element(op), name="ones")
    return Scatter(ones, output, lambda pixel, _: (start + (pixel + 1) * op.row_length - 1,))
