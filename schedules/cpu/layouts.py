"""Lets an algorithm that works in one layout take and give the other, by transposing through the workspace."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from tvmops.compute.primitives import Expr
from tvmops.compute.staging import Placed
from tvmops.compute.transpose import transpose_tile
from tvmops.ops import Image
from tvmops.ops.geometry import ceil_div
from tvmops.schedules.cpu.spaces.facts import in_layout, needs_transpose
from tvmops.schedules.nests import registers
from tvmops.schedules.program import Program

_LINE_BYTES = 64
_TASK_BYTES = 32 << 10


def arguments(program: Program) -> tuple[Placed, Placed]:
    """The caller's input and output."""
    source, result = (
        Placed(program.buffer(name, name, (image.size,), program.op.dtype), image)
        for name, image in (("input", program.input), ("output", program.output))
    )
    return source, result


@contextmanager
def working_in(layout: str, program: Program) -> Iterator[tuple[Placed, Placed]]:
    """The input and output in `layout`, for the stages that are added meanwhile."""

    def working_copy(placed: Placed) -> Placed:
        image = in_layout(placed.image, layout)
        if not needs_transpose(placed.image, layout):
            return placed._replace(image=image)
        return Placed(program.buffer("shared", "transposed_copy", (image.size,), program.op.dtype), image)

    source, result = arguments(program)
    working_source, working_result = working_copy(source), working_copy(result)
    if needs_transpose(source.image, layout):
        _transpose(program, source, working_source)
    yield working_source, working_result
    if needs_transpose(result.image, layout):
        _transpose(program, working_result, result)


def transposed_tile_shape(program: Program) -> tuple[int, int]:
    """The most rows and columns. Bytes take one square at a time, which already needs 16 registers."""
    side = 16 // np.dtype(program.op.dtype).itemsize
    return (side if side == 16 else side * min(program.target.vector_bytes // 16, 2)), side


def _transpose(program: Program, source: Placed, result: Placed) -> None:
    """Each image is a matrix whose rows are pixels or planes. A task takes a run of pixels with all their channels."""
    image, itemsize = source.image, np.dtype(program.op.dtype).itemsize
    most_rows, side = transposed_tile_shape(program)
    from_pixels = image.layout == "NHWC"
    pixels = program.tiles(image.pixels, most_rows if from_pixels else side)
    channels = program.tiles(image.channels, side if from_pixels else most_rows)
    # Whole cache lines of each plane, so that none is fetched twice.
    line_tiles = ceil_div(2 * _LINE_BYTES, itemsize * pixels.size)
    blocks = pixels.blocks(max(line_tiles, _TASK_BYTES // (itemsize * pixels.size * image.channels)))
    stage = program.stage("transpose", image.batch, blocks.number)
    n, block = stage.position
    count, first = stage.let(blocks.length(block)), stage.let(blocks.first(block))

    with stage.loop(channels.number) as channel_tile, stage.loop(count, first) as pixel_tile:
        pixel, channel = stage.let(pixels.start(pixel_tile)), stage.let(channels.start(channel_tile))

        def corner(placed: Image) -> tuple[Expr, Expr]:
            pitch = placed.channel_stride if placed.layout == "NHWC" else placed.pixels
            return stage.let(placed.offset(n, 0, pixel, channel)), stage.let(pitch)

        (read, read_pitch), (write, write_pitch) = corner(image), corner(result.image)
        rows, columns = (pixels.size, channels.size) if from_pixels else (channels.size, pixels.size)
        tile = transpose_tile(
            lambda row, column: source.tensor[read + row * read_pitch + column],
            rows,
            columns,
            side,
            result.tensor,
            lambda column: write + column * write_pitch,
        )
        stage.emit(tile, registers())
