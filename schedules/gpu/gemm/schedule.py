"""Convolution as an implicit GEMM.

Each step stages `chunk` words of a work-group's windows and weights in local memory, and multiplies them a part at a
time. The parts are dealt out to the work-group's `splits`, whose sums are added up at the end.
"""

from tvmops.definition.primitives import Expr
from tvmops.ops.geometry import unravel
from tvmops.schedules.gpu.gemm.products import RegisterProducts, TensorProducts, WarpgroupProducts
from tvmops.schedules.gpu.gemm.space import GemmSpace, TensorSpace, WarpgroupSpace
from tvmops.schedules.gpu.gemm.staging import Staging
from tvmops.schedules.gpu.stage import GpuStage, below
from tvmops.schedules.gpu.sums import Sums
from tvmops.schedules.space import Knobs
from tvmops.schedules.tile.program import Program


def build(program: Program, space: GemmSpace, knobs: Knobs) -> None:
    stage = GpuStage(program, space.grid(knobs), reads_weights_early=True)
    blocks, rows, splits = space.channels(knobs).blocks, space.sides(knobs)[0], knobs.get("splits", 1)
    strips = stage.grid.groups // blocks
    strip, block = map(stage.let, unravel(stage.task, strips, blocks))
    products = _products(stage, space, knobs)
    words = space.steps(knobs) * knobs["chunk"]
    sums = Sums(stage, space, knobs, block, products.item, words, products.split, products.weight_order)
    staging = Staging(sums, space, knobs, strip * rows, block)
    with staging.each_step() as staged, stage.unrolled(knobs["chunk"] // (space.part * splits)) as turn:
        products.add(sums, staged, (turn * splits + products.split) * space.part)

    def pixel_of(row: Expr) -> Expr:
        return strip * rows + products.staged_row(row)

    sums.store(pixel_of, lambda row: below(pixel_of(row), space.pixels, strips * rows))


def _products(stage: GpuStage, space: GemmSpace, knobs: Knobs) -> RegisterProducts | TensorProducts | WarpgroupProducts:
    if isinstance(space, WarpgroupSpace):
        return WarpgroupProducts(stage, space, knobs)
    return (TensorProducts if isinstance(space, TensorSpace) else RegisterProducts)(stage, knobs)
