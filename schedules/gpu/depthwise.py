"""Depthwise convolution. A work item loads each input under its strip of columns once for each row of taps."""

from tvmops.compute.primitives import Expr
from tvmops.compute.tiling import Tiles, minimum, unravel
from tvmops.schedules.cpu.spaces.base import Knobs
from tvmops.schedules.gpu.kernel import Kernel, below, copied
from tvmops.schedules.gpu.spaces.depthwise import DepthwiseSpace
from tvmops.schedules.gpu.sums import Sums


def build(kernel: Kernel, space: DepthwiseSpace, knobs: Knobs) -> None:
    op, blocks, along = space.op, space.channels(knobs).blocks, knobs["pixel_items"]
    (rows, columns), window = op.sweeps, space.window(knobs["pixels"])
    taps, strips, cover = window.sweep.taps, space.strips(knobs["pixels"]), Tiles(columns.outputs, knobs["pixels"])
    bands = kernel.launch.groups // blocks
    band, block = map(kernel.let, unravel(kernel.task, bands, blocks))
    item, pixel_item = kernel.items(knobs["channel_items"], along)
    strip = kernel.let(band * along + pixel_item)
    n, y, tile = map(kernel.let, unravel(minimum(strip, strips - 1), op.input.batch, rows.outputs, cover.number))
    x = kernel.let(cover.start(tile))
    sums = Sums(kernel, space, knobs, block, item, space.words)
    kernel.image = sums.weights if knobs["image"] else None

    with kernel.loop(rows.taps) as ky, kernel.loop(columns.taps // taps) as kx:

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
