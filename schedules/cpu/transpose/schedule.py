"""The schedule of a transposition. The two axes that are contiguous, one on each side, form its matrices."""

import math

from tvmops.ops.geometry import ceil_div, unravel
from tvmops.ops.movement.spec import Transpose
from tvmops.ops.views import inverse
from tvmops.schedules.cpu.layouts import Matrix, transpose_matrix, transposed_tile_shape
from tvmops.schedules.cpu.space import TASK_ELEMENTS
from tvmops.schedules.cpu.transpose.space import TransposeSpace
from tvmops.schedules.space import Knobs
from tvmops.schedules.tile.program import Program
from tvmops.schedules.tile.tiling import Blocks, Tiles


def build(program: Program, space: TransposeSpace, knobs: Knobs) -> None:
    op, (source,), (result,) = program.op, program.inputs, program.outputs
    assert isinstance(op, Transpose)
    x, y = source.view, result.view.transposed(inverse(op.axes))
    down, across = op.axes[-1], len(op.axes) - 1
    others = [axis for axis in op.axes if axis not in (down, across)]
    extents, rows, columns = [x.shape[axis] for axis in others], x.shape[down], x.shape[across]
    # Tasks share the longer side.
    is_tall, longer, shorter = rows >= columns, max(rows, columns), min(rows, columns)
    tiles = program.tiles(longer, transposed_tile_shape(program)[0 if is_tall else 1])
    blocks = tiles.blocks(ceil_div(max(TASK_ELEMENTS // shorter, 64), tiles.size))
    tasks = Blocks(math.prod(extents) * blocks.number, ceil_div(TASK_ELEMENTS, blocks.capacity * tiles.size * shorter))
    stage = program.stage("transpose", tasks.number)
    with stage.loop(*stage.share(tasks, *stage.position)) as number:
        *outer, block = map(stage.let, unravel(number, *extents, blocks.number))
        first, count = stage.covered(tiles, *stage.share(blocks, block))
        corner = dict(zip(others, outer, strict=True)) | {down if is_tall else across: first}
        index = [corner.get(axis, 0) for axis in range(len(op.axes))]
        read = Matrix(source.tensor, x.address(index), x.strides[down])
        write = Matrix(result.tensor, y.address(index), y.strides[across])
        sides = (Tiles(count, tiles.size), columns) if is_tall else (rows, Tiles(count, tiles.size))
        transpose_matrix(program, stage, read, sides[0], sides[1], write)
