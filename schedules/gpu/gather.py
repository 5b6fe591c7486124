"""Im2col with coalesced stores."""

import math

from tvmops.compute.im2col import bias_column, conversion_of
from tvmops.compute.primitives import Expr
from tvmops.compute.tiling import Tiles, unravel
from tvmops.ops import Im2Col
from tvmops.schedules.cpu.spaces.base import Knobs
from tvmops.schedules.gpu.kernel import Kernel, copied
from tvmops.schedules.gpu.spaces.streaming import GatherSpace
from tvmops.schedules.gpu.windows import Windows
from tvmops.schedules.nests import registers


def build(kernel: Kernel, space: GatherSpace, knobs: Knobs) -> None:
    op = kernel.program.op
    assert isinstance(op, Im2Col)
    grid, lanes, cover = space.grid(knobs), knobs["lanes"], Tiles(op.output.width, knobs["pixels"])
    windows, index = (
        Windows(op, kernel.input, conversion_of(op).padding),
        kernel.let(kernel.task * knobs["items"] + kernel.item),
    )
    with kernel.when(index < math.prod(grid)):
        n, group, strip, run = map(kernel.let, unravel(index, *grid))
        if op.layout == "NHWC":
            ky, kx, channel = map(kernel.let, unravel(run * lanes, *op.kernel, op.group_inputs))
        else:
            channel, ky, kx = map(kernel.let, unravel(run, op.group_inputs, *op.kernel))
        first = kernel.let(cover.start(strip))
        start = kernel.let(op.output.offset(n, group, first, 0))

        def element(row: Expr, lane: Expr) -> Expr:
            return windows.tap(n * cover.extent + first + row, ky, kx, group * op.group_inputs + channel + lane)

        runs = copied((cover.size, lanes), element)
        stored = copied(runs.shape, lambda row, lane: runs[row, lane], "stored")
        kernel.store(stored, kernel.output, lambda row, lane: (start + row * op.row_length + run * lanes + lane,))
        if op.has_bias:
            with kernel.when(run < 1):
                kernel.emit(bias_column(op, cover.size, kernel.output, start), registers())
