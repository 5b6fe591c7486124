"""Global average pooling: each work item sums a share of the pixels, and its work-group adds those up as a tree."""

from tvm import te, tirx

from tvmops.compute.arithmetic import to_output
from tvmops.compute.pooling import mean, sum_types
from tvmops.compute.primitives import Expr, Tensor, cast
from tvmops.compute.tiling import Tiles, minimum, unravel
from tvmops.ops import GlobalAvgPool
from tvmops.ops.geometry import ceil_div
from tvmops.schedules.cpu.spaces.base import Knobs
from tvmops.schedules.gpu.kernel import Kernel, all_of, below, copied
from tvmops.schedules.gpu.spaces.streaming import ReduceSpace

# Many GPUs lack float64, so a long sum is nested instead: no accumulator takes more terms than this.
_TERMS = 32


def build(kernel: Kernel, space: ReduceSpace, knobs: Knobs) -> None:
    op = kernel.program.op
    assert isinstance(op, GlobalAvgPool)
    image, lanes, across, along = op.input, knobs["lanes"], knobs["channel_items"], knobs["pixel_items"]
    dtype, cover = "float32" if op.is_float else sum_types(op, image.pixels).wide, Tiles(image.channels, lanes)
    item, pixel_item = kernel.items(across, along)
    tile, tiles = kernel.let(kernel.task * across + item), image.batch * cover.number
    n, index = map(kernel.let, unravel(minimum(tile, tiles - 1), image.batch, cover.number))
    first, turns = kernel.let(cover.start(index)), ceil_div(image.pixels, along)
    own_turns = kernel.let(ceil_div(image.pixels - pixel_item, along))

    def read(turn: Expr) -> Tensor:
        pixel = turn * along + pixel_item
        return copied(
            (lanes,),
            lambda lane: te.if_then_else(
                turn < own_turns, kernel.input[image.offset(n, 0, pixel, first + lane)], tirx.const(0, op.dtype)
            ),
        )

    def total_of(start: Expr, count: int) -> Tensor:
        total = kernel.private(f"total_{count}", (lanes,), dtype)
        kernel.assign(total, lambda _: tirx.const(0, dtype))
        inner = max(_TERMS**power for power in range(7) if power == 0 or _TERMS**power < count)
        with kernel.loop(ceil_div(count, inner)) as part:
            term = read(start + part) if inner == 1 else total_of(start + part * inner, inner)
            kernel.assign(total, lambda lane: total[lane] + cast(term[lane], dtype))
        return total

    total = total_of(0, turns)
    if along > 1:
        partial = kernel.shared("partial", (along, across, lanes), dtype)

        def add_partner(partner: Expr) -> None:
            kernel.assign(total, lambda lane: total[lane] + partial[partner, item, lane])

        for half in (along >> shift for shift in range(1, along.bit_length())):
            with kernel.when(tirx.all(pixel_item >= half, pixel_item < 2 * half)):
                kernel.store(copied((lanes,), lambda lane: total[lane]), partial, lambda lane: (pixel_item, item, lane))
            kernel.barrier()
            with kernel.when(pixel_item < half):
                add_partner(pixel_item + half)
    means = te.compute(
        (lanes,), lambda lane: to_output(op, mean(op, tirx.convert(total[lane]), image.pixels, dtype)), name="means"
    )
    with kernel.when(all_of(pixel_item < 1, below(tile, tiles, kernel.launch.groups * across))):
        kernel.store(means, kernel.output, lambda lane: (op.output.offset(n, 0, 0, first + lane),))
