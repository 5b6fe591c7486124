"""Depthwise convolution. A work item loads each input under its strip of columns once for each row of taps."""

from tvmops.definition.primitives import Expr
from tvmops.ops.geometry import minimum, unravel
from tvmops.schedules.gpu.depthwise.space import DepthwiseSpace
from tvmops.schedules.gpu.stage import GpuStage, below, copied
from tvmops.schedules.gpu.sums import Sums
from tvmops.schedules.space import Knobs
from tvmops.schedules.tile.program import Program
from tvmops.schedules.tile.tiling import Tiles


def build(program: Program, space: DepthwiseSpace, knobs: Knobs) -> None:
    stage = GpuStage(program, space.grid(knobs))
    op, blocks, along = space.op, space.channels(knobs).blocks, knobs["pixel_items"]
    (rows, columns), window = op.sweeps, space.window(knobs["pixels"])
    taps, strips, cover = window.sweep.taps, space.strips(knobs["pixels"]), Tiles(columns.outputs, knobs["pixels"])
    bands = stage.grid.groups // blocks
    band, block = map(stage.let, unravel(stage.task, bands, blocks))
    item, pixel_item = stage.items(knobs["channel_items"], along)
    strip = stage.let(band * along + pixel_item)
    n, y, tile = map(stage.let, unravel(minimum(strip, strips - 1), op.input.batch, rows.outputs, cover.number))
    x = stage.let(cover.start(tile))
    sums = Sums(stage, space, knobs, block, item, space.words)
    stage.image = sums.weights if knobs["image"] else None

    with stage.loop(rows.taps) as ky, stage.loop(columns.taps // taps) as kx:

        def element(position: Expr, lane: Expr) -> Expr:
            if window.is_expanded:
                column = columns.position(x + position // taps, kx + position % taps)
            else:
                column = columns.position(x, kx) + position
            return sums.windows.at(n, rows.position(y, ky), column, (sums.first + lane) // op.group_outputs)

        operands = sums.operands(copied((window.capacity, knobs["lanes"]), element))
        first = ky * columns.taps + kx
        weights = sums.read_weights(taps, lambda tap, *slot: sums.weights[(block, first + tap, *slot)], item)
        sums.add(lambda pixel, tap, lane: operands[window.position(pixel, tap), lane], weights)
    start = (n * rows.outputs + y) * columns.outputs + x
    sums.store(lambda pixel: start + pixel, lambda _: below(strip, strips, bands * along))
