"""Depthwise convolution. A work item loads each input under its tile once, or once for each row of taps."""

import math

from tvmops.definition.primitives import Expr, TeTensor
from tvmops.ops import Sweep
from tvmops.ops.geometry import minimum, unravel
from tvmops.schedules.cpu.facts import WindowAxis
from tvmops.schedules.gpu.depthwise.space import DepthwiseSpace
from tvmops.schedules.gpu.stage import GpuStage, below, copied
from tvmops.schedules.gpu.sums import Sums
from tvmops.schedules.space import Knobs
from tvmops.schedules.tile.program import Program
from tvmops.schedules.tile.tiling import Tiles


def build(program: Program, space: DepthwiseSpace, knobs: Knobs) -> None:
    stage = GpuStage(program, space.grid(knobs), reads_weights_early=True)
    op, blocks, along, width = space.op, space.channels(knobs).blocks, knobs["pixel_items"], knobs["pixels"]
    (rows, columns), (down, across), tiles = op.sweeps, space.windows(knobs), space.tiles(knobs)
    covers = Tiles(rows.outputs, down.outputs), Tiles(columns.outputs, width)
    bands = stage.grid.groups // blocks
    band, block = map(stage.let, unravel(stage.task, bands, blocks))
    item, pixel_item = stage.items(knobs["channel_items"], along)
    tile = stage.let(band * along + pixel_item)
    n, *place = map(stage.let, unravel(minimum(tile, tiles - 1), op.input.batch, *(c.number for c in covers)))
    y, x = (stage.let(cover.start(index)) for cover, index in zip(covers, place, strict=True))
    sums = Sums(stage, space, knobs, block, item, space.words)
    stage.image = sums.weights if knobs["image"] else None
    taps = down.sweep.taps, across.sweep.taps

    def weights_from(first: Expr) -> TeTensor:
        return sums.read_weights(math.prod(taps), lambda tap, *slot: sums.weights[(block, first + tap, *slot)], item)

    early = None
    if taps == op.kernel and space.gpu.overlaps_launches:
        early, weights = (
            stage.private("own_weights", (space.words, 1, knobs["lanes"]), sums.weights.dtype),
            weights_from(0),
        )
        stage.assign(early, lambda *index: weights[index])
    stage.await_input()
    with stage.loop(rows.taps // taps[0]) as ky, stage.loop(columns.taps // taps[1]) as kx:

        def element(position: Expr, lane: Expr) -> Expr:
            row, column = unravel(position, down.capacity, across.capacity)
            pixel = _input_position(rows, down, y, ky, row), _input_position(columns, across, x, kx, column)
            return sums.windows.read(sums.windows.place(n, *pixel, (sums.first + lane) // op.group_outputs))

        def operand(pixel: Expr, tap: Expr, lane: Expr) -> Expr:
            (row, column), (tap_row, tap_column) = unravel(pixel, down.outputs, width), unravel(tap, *taps)
            return operands[down.position(row, tap_row) * across.capacity + across.position(column, tap_column), lane]

        operands = sums.operands(copied((down.capacity * across.capacity, knobs["lanes"]), element))
        sums.add(operand, weights_from(ky * columns.taps + kx) if early is None else early)
    start = (n * rows.outputs + y) * columns.outputs + x
    sums.store(
        lambda pixel: start + pixel // width * columns.outputs + pixel % width,
        lambda _: below(tile, tiles, bands * along),
    )


def _input_position(sweep: Sweep, window: WindowAxis, output: Expr, tap: Expr, position: Expr) -> Expr:
    """What a window holds at `position`, if it starts at this output and tap."""
    if window.is_expanded:
        return sweep.position(output + position // window.sweep.taps, tap + position % window.sweep.taps)
    return sweep.position(output, tap) + position
