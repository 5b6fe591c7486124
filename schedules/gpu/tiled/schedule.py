"""Convolution in register tiles, straight from global memory. It suits GPUs whose local memory is no faster."""

from contextlib import ExitStack

from tvmops.definition.primitives import Expr
from tvmops.ops import FixedPoint
from tvmops.ops.geometry import minimum, unravel
from tvmops.schedules.gpu.stage import GpuStage, below
from tvmops.schedules.gpu.sums import Sums
from tvmops.schedules.gpu.tiled.space import TiledSpace
from tvmops.schedules.space import Knobs
from tvmops.schedules.tile.program import Program


def build(program: Program, space: TiledSpace, knobs: Knobs) -> None:
    stage = GpuStage(program, space.grid(knobs))
    op, blocks = space.op, space.channels(knobs).blocks
    pixels, along, chunk = knobs["pixels"], knobs["pixel_items"], knobs["chunk"]
    strips = stage.grid.groups // blocks
    strip, block = map(stage.let, unravel(stage.task, strips, blocks))
    item, pixel_item = stage.items(knobs["channel_items"], along)
    sums = Sums(stage, space, knobs, block, item, space.words)
    first_input = stage.let(sums.channels.group(sums.tile) * op.group_inputs)

    def pixel_of(row: Expr) -> Expr:
        return (strip * pixels + row) * along + pixel_item

    extents = {"ky": op.kernel[0], "kx": op.kernel[1], "step": space.tap_words // chunk}
    # A sum that saturates depends on its order, which is defined as channel, row, column.
    order = ("step", "ky", "kx") if isinstance(op.quant, FixedPoint) else extents
    with ExitStack() as loops:
        indices = {name: loops.enter_context(stage.loop(extents[name])) for name in order}
        ky, kx, step = (indices[name] for name in extents)
        raw = sums.read_inputs(
            pixels,
            chunk,
            lambda row, c, is_real: sums.windows.tap(
                minimum(pixel_of(row), space.pixels - 1), ky, kx, first_input + c, is_real
            ),
            lambda _: step * (chunk * space.format.depth),
        )
        operands = sums.operands(raw)
        first = (ky * op.kernel[1] + kx) * space.tap_words + step * chunk
        weights = sums.read_weights(chunk, lambda word, *slot: sums.weights[(block, first + word, *slot)], item)
        sums.add(lambda row, word, _: operands[row, word], weights)
    sums.store(pixel_of, lambda row: below(pixel_of(row), space.pixels, strips * pixels * along))
