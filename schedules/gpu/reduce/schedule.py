"""Global average pooling: each work item sums a share of the pixels, and its work-group adds those up as a tree."""

from tvm import te, tirx

from tvmops.definition.primitives import Expr, TeTensor, cast
from tvmops.definition.results import to_output
from tvmops.ops import GlobalAvgPool
from tvmops.ops.geometry import ceil_div, minimum, unravel
from tvmops.ops.pooling.definition import mean, total_dtype
from tvmops.schedules.gpu.reduce.space import ReduceSpace
from tvmops.schedules.gpu.stage import GpuStage, all_of, below, copied
from tvmops.schedules.space import Knobs
from tvmops.schedules.tile.program import Program
from tvmops.schedules.tile.tiling import Tiles

# Many GPUs lack float64, so a long sum is nested instead: no accumulator takes more terms than this.
_TERMS = 32


def build(program: Program, space: ReduceSpace, knobs: Knobs) -> None:
    stage = GpuStage(program, space.grid(knobs))
    op = stage.program.op
    assert isinstance(op, GlobalAvgPool)
    image, lanes, across, along = op.input, knobs["lanes"], knobs["channel_items"], knobs["pixel_items"]
    dtype, cover = "float32" if op.is_float else total_dtype(op, image.pixels), Tiles(image.channels, lanes)
    item, pixel_item = stage.items(across, along)
    tile, tiles = stage.let(stage.task * across + item), image.batch * cover.number
    n, index = map(stage.let, unravel(minimum(tile, tiles - 1), image.batch, cover.number))
    first, turns = stage.let(cover.start(index)), ceil_div(image.pixels, along)
    own_turns = stage.let(ceil_div(image.pixels - pixel_item, along))

    def read(turn: Expr) -> TeTensor:
        pixel = turn * along + pixel_item
        return copied(
            (lanes,),
            lambda lane: te.if_then_else(
                turn < own_turns, stage.input[image.offset(n, 0, pixel, first + lane)], tirx.const(0, op.dtype)
            ),
        )

    def total_of(start: Expr, count: int) -> TeTensor:
        total = stage.private(f"total_{count}", (lanes,), dtype)
        stage.assign(total, lambda _: tirx.const(0, dtype))
        inner = max(_TERMS**power for power in range(7) if power == 0 or _TERMS**power < count)
        with stage.loop(ceil_div(count, inner)) as part:
            term = read(start + part) if inner == 1 else total_of(start + part * inner, inner)
            stage.assign(total, lambda lane: total[lane] + cast(term[lane], dtype))
        return total

    total = total_of(0, turns)
    if along > 1:
        partial = stage.shared("partial", (along, across, lanes), dtype)

        def add_partner(partner: Expr) -> None:
            stage.assign(total, lambda lane: total[lane] + partial[partner, item, lane])

        for half in (along >> shift for shift in range(1, along.bit_length())):
            with stage.when(tirx.all(pixel_item >= half, pixel_item < 2 * half)):
                stage.store(copied((lanes,), lambda lane: total[lane]), partial, lambda lane: (pixel_item, item, lane))
            stage.barrier()
            with stage.when(pixel_item < half):
                add_partner(pixel_item + half)
    means = te.compute(
        (lanes,), lambda lane: to_output(op, mean(op, tirx.convert(total[lane]), image.pixels, dtype)), name="means"
    )
    with stage.when(all_of(pixel_item < 1, below(tile, tiles, stage.grid.groups * across))):
        stage.store(means, stage.output, lambda lane: (op.output.offset(n, 0, 0, first + lane),))
