"""The part of an NHWC input that one task reads, in place or as a staged copy."""

from collections.abc import Callable
from typing import NamedTuple

from tvm import te

from tvmops.definition.primitives import Expr, TeTensor, select
from tvmops.ops import Sweep
from tvmops.ops.geometry import Extent, clamp
from tvmops.schedules.cpu.facts import WindowAxis
from tvmops.schedules.tile.arithmetic import Conversion
from tvmops.schedules.tile.nests import registers, vectorized
from tvmops.schedules.tile.program import Program
from tvmops.schedules.tile.stage import Stage
from tvmops.schedules.tile.staging import RunValue, StoredImage, copy_pixels, copy_run, pair_words
from tvmops.schedules.tile.tiling import Tiles, power_of_two_below


class OutputRange(NamedTuple):
    """The outputs that a task covers along one axis."""

    layout: WindowAxis
    first: Extent
    count: Extent

    @property
    def sweep(self) -> Sweep:
        return self.layout.sweep

    def source(self, position: Expr) -> Expr:
        """The input coordinate of a staged position."""
        sweep = self.sweep
        if self.layout.is_expanded:
            position = position // sweep.taps * sweep.stride + position % sweep.taps * sweep.dilation
        return self.first * sweep.stride - sweep.before + position


class Window(NamedTuple):
    """Where `tensor` has the first tap of output pixel (y, x), and the steps from there, in elements."""

    tensor: TeTensor
    start: Callable[[Expr, Expr], Expr]
    line_step: Extent  # to the next output row
    pixel_step: int  # to the next output column
    row_step: Extent  # to the next row of taps
    column_step: int  # to the next column of taps


def in_place(source: StoredImage, n: Expr, rows: Sweep, columns: Sweep) -> Window:
    image = source.image
    pitch, channels = image.width * image.channel_stride, image.channel_stride

    def start(y: Expr, x: Expr) -> Expr:
        return image.offset(n, rows.position(y, 0), columns.position(x, 0), 0)

    steps = rows.stride * pitch, columns.stride * channels, rows.dilation * pitch, columns.dilation * channels
    return Window(source.tensor, start, *steps)


def copy_any_run(
    stage: Stage, length: Extent, lanes: int, value: RunValue, into: TeTensor, start: Expr, is_often_short: bool = False
) -> None:
    """Writes a run of `length` values to `into`, in vectors.

    A run that turns out shorter than one goes value by value, unless it `is_often_short`, which costs more code.
    """

    def copy(count: Extent, size: int, first: Extent = 0) -> None:
        is_short = isinstance(count, int) and count <= 16
        stage.emit(copy_run(count, size, first, value, into, start), registers() if is_short else vectorized)

    if isinstance(length, int):
        if length > 0:
            size = power_of_two_below(min(lanes, length))
            copy(length // size, size)
            if length % size:
                copy(1, size, length - size)
        return
    with stage.when(length >= lanes):
        copy(stage.let((length - 1) // lanes), lanes)
        copy(1, lanes, stage.let(length - lanes))
    with stage.otherwise():
        if not is_often_short:
            copy(length, 1)
            return
        # Two pieces that overlap.
        for size in (1 << power for power in range(lanes.bit_length() - 1)):
            with stage.when(te.all(length >= size, length < 2 * size)):
                copy(1, size)
                if size > 1:
                    copy(1, size, stage.let(length - size))


def staged(
    program: Program,
    stage: Stage,
    source: StoredImage,
    conversion: Conversion,
    n: Expr,
    rows: OutputRange,
    columns: OutputRange,
    first_channel: Expr,
    channels: int,
    in_pairs: bool = False,
) -> Window:
    """Copies the task's part of the input, with its padding, to the thread's scratch."""
    image, pitch = source.image, stage.let(columns.layout.capacity * channels)
    line_step, pixel_step = rows.layout.position(1, 0) * pitch, columns.layout.position(1, 0) * channels
    # A run's last load may pass the end, which is then ignored. So may the last pixel's partner.
    size = (
        rows.layout.capacity * columns.layout.capacity * channels
        + program.target.isa.vector_bytes
        + pixel_step * in_pairs
    )
    copy = program.buffer("scratch", "window", (size,), conversion.dtype)
    lanes = program.target.isa.vector_bytes // conversion.itemsize
    width = stage.let(columns.layout.positions(columns.count))

    with stage.loop(stage.let(rows.layout.positions(rows.count))) as row:
        y, start = stage.let(rows.source(row)), stage.let(row * pitch)
        row_inside = te.all(y >= 0, y < image.height)
        # Where pixels lie side by side in both buffers, those inside the input are one run. The rest go one by one.
        skipped = run = 0
        if channels == image.channel_stride and not columns.layout.is_expanded:
            left = columns.source(0)
            skipped = stage.let(clamp(-left, 0, width))
            run = stage.let(select(row_inside, clamp(image.width - left, skipped, width) - skipped, 0))
            offset = stage.let(image.offset(n, y, left + skipped, 0))
            copy_any_run(
                stage,
                stage.let(run * channels),
                lanes,
                lambda i, lane, _: conversion(source.tensor[offset + i + lane]),
                copy,
                start + skipped * channels,
            )

        def position(pixel: Expr) -> Expr:
            return select(pixel < skipped, pixel, pixel + run)

        def origin(pixel: Expr) -> tuple[Expr, Expr]:
            x = columns.source(position(pixel))
            return te.all(row_inside, x >= 0, x < image.width), image.offset(n, y, x, first_channel)

        tiles = Tiles(channels, power_of_two_below(min(lanes, channels)))
        count = stage.let(width - run)
        pixels = copy_pixels(
            source.tensor, conversion, count, tiles, origin, copy, lambda i: start + position(i) * channels
        )
        stage.emit(pixels, vectorized)

    scale = 1 + in_pairs
    if in_pairs:
        pairs = program.buffer("scratch", "pairs", (2 * size,), conversion.dtype)
        words = stage.let(rows.layout.positions(rows.count) * pitch // 8)
        stage.emit(pair_words(copy, words, pixel_step, pairs), registers(["word"]))
    steps = line_step, pixel_step, rows.layout.position(0, 1) * pitch, columns.layout.position(0, 1) * channels
    return Window(
        pairs if in_pairs else copy,
        lambda y, x: ((y - rows.first) * line_step + (x - columns.first) * pixel_step) * scale,
        *(step * scale for step in steps),
    )
