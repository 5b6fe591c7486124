"""Im2col with coalesced stores."""

import math

from tvmops.definition.primitives import Expr
from tvmops.definition.windows import padding_of
from tvmops.ops import Im2Col
from tvmops.ops.geometry import unravel
from tvmops.schedules.gpu.gather.space import GatherSpace
from tvmops.schedules.gpu.stage import GpuStage, copied
from tvmops.schedules.gpu.windows import Windows
from tvmops.schedules.space import Knobs
from tvmops.schedules.tile.nests import registers
from tvmops.schedules.tile.program import Program
from tvmops.schedules.tile.staging import bias_column
from tvmops.schedules.tile.tiling import Tiles


def build(program: Program, space: GatherSpace, knobs: Knobs) -> None:
    stage = GpuStage(program, space.grid(knobs))
    op = stage.program.op
    assert isinstance(op, Im2Col)
    grid, lanes, cover = space.item_counts(knobs), knobs["lanes"], Tiles(op.output.width, knobs["pixels"])
    windows, index = (
        Windows(op, stage.input, padding_of(op)),
        stage.let(stage.task * knobs["items"] + stage.item),
    )
    with stage.when(index < math.prod(grid)):
        n, group, strip, run = map(stage.let, unravel(index, *grid))
        if op.layout == "NHWC":
            ky, kx, channel = map(stage.let, unravel(run * lanes, *op.kernel, op.group_inputs))
        else:
            channel, ky, kx = map(stage.let, unravel(run, op.group_inputs, *op.kernel))
        first = stage.let(cover.start(strip))
        start = stage.let(op.output.offset(n, group, first, 0))

        def element(row: Expr, lane: Expr) -> Expr:
            return windows.tap(n * cover.extent + first + row, ky, kx, group * op.group_inputs + channel + lane)

        runs = copied((cover.size, lanes), element)
        stored = copied(runs.shape, lambda row, lane: runs[row, lane], "stored")
        stage.store(stored, stage.output, lambda row, lane: (start + row * op.row_length + run * lanes + lane,))
        if op.has_bias:
            with stage.when(run < 1):
                stage.emit(bias_column(op, cover.size, stage.output, start), registers())
