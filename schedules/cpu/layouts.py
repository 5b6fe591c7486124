"""Lets an algorithm that works in one layout take and give the other, by transposing through the workspace."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tvmops.definition.primitives import TeTensor
from tvmops.ops.geometry import Extent, ceil_div
from tvmops.schedules.cpu.facts import in_layout, needs_transpose
from tvmops.schedules.tile.nests import registers
from tvmops.schedules.tile.program import Program
from tvmops.schedules.tile.stage import Stage
from tvmops.schedules.tile.staging import StoredImage
from tvmops.schedules.tile.tiling import Tiles
from tvmops.schedules.tile.transpose import transpose_tile
from tvmops.targets.cpu import CACHE_LINE_BYTES

_TASK_BYTES = 16 << 10


def arguments(program: Program) -> tuple[StoredImage, StoredImage]:
    """The caller's input and output."""
    return StoredImage(program.inputs[0].tensor, program.input), StoredImage(program.outputs[0].tensor, program.output)


@contextmanager
def working_in(layout: str, program: Program) -> Iterator[tuple[StoredImage, StoredImage]]:
    """The input and output in `layout`, for the stages that are added meanwhile."""

    def working_copy(stored: StoredImage) -> StoredImage:
        image = in_layout(stored.image, layout)
        if not needs_transpose(stored.image, layout):
            return stored._replace(image=image)
        return StoredImage(program.buffer("shared", "transposed_copy", (image.size,), str(stored.tensor.dtype)), image)

    source, result = arguments(program)
    working_source, working_result = working_copy(source), working_copy(result)
    if needs_transpose(source.image, layout):
        _transpose(program, source, working_source)
    yield working_source, working_result
    if needs_transpose(result.image, layout):
        _transpose(program, working_result, result)


def transposed_tile_shape(program: Program) -> tuple[int, int]:
    """The most rows and columns. Vectors past 256 bits would only lengthen the strides."""
    side = 16 // program.inputs[0].view.itemsize
    return side * min(program.target.isa.vector_bytes // 16, 2), side


def row_tiles(program: Program, rows: int) -> Tiles:
    """Whole squares that overlap are stored faster than one that is partly filled."""
    most_rows, side = transposed_tile_shape(program)
    return Tiles(rows, most_rows if rows >= most_rows else min(rows, side))


class Matrix(NamedTuple):
    """Element (row, column) is at `start + row × pitch + column`."""

    tensor: TeTensor
    start: Extent
    pitch: Extent


def transpose_matrix(
    program: Program, stage: Stage, source: Matrix, rows: int | Tiles, columns: int | Tiles, result: Matrix
) -> None:
    """Writes the result's rows one after another. An extent that is known only at run time comes as its tiles."""
    side = transposed_tile_shape(program)[1]
    down = rows if isinstance(rows, Tiles) else row_tiles(program, rows)
    across = columns if isinstance(columns, Tiles) else Tiles(columns, min(columns, side))
    source, result = (Matrix(m.tensor, stage.let(m.start), stage.let(m.pitch)) for m in (source, result))
    with stage.loop(stage.let(across.number)) as j, stage.loop(stage.let(down.number)) as i:
        top, left = stage.let(down.start(i)), stage.let(across.start(j))
        read = stage.let(source.start + top * source.pitch + left)
        write = stage.let(result.start + left * result.pitch + top)
        tile = transpose_tile(
            lambda row, column: source.tensor[read + row * source.pitch + column],
            down.size,
            across.size,
            side,
            result.tensor,
            lambda column: write + column * result.pitch,
        )
        stage.emit(tile, registers())


def _transpose(program: Program, source: StoredImage, result: StoredImage) -> None:
    """A task takes a run of pixels with all their channels."""
    image, itemsize = source.image, program.inputs[0].view.itemsize
    from_pixels = image.layout == "NHWC"
    pixels = program.tiles(image.pixels, transposed_tile_shape(program)[0 if from_pixels else 1])
    # Whole cache lines of each plane, so that none is fetched twice.
    run_bytes = max(2 * CACHE_LINE_BYTES, _TASK_BYTES // image.channels)
    blocks = pixels.blocks(ceil_div(run_bytes, itemsize * pixels.size))
    stage = program.stage("transpose", image.batch, blocks.number)
    n, block = stage.position
    first, count = stage.covered(stage.let_all(pixels), *stage.share(blocks, block))

    def matrix(stored: StoredImage) -> Matrix:
        pitch = stored.image.channel_stride if stored.image.layout == "NHWC" else image.pixels
        return Matrix(stored.tensor, stored.image.offset(n, 0, first, 0), pitch)

    run = Tiles(count, pixels.size)
    rows, columns = (run, image.channels) if from_pixels else (image.channels, run)
    transpose_matrix(program, stage, matrix(source), rows, columns, matrix(result))
