"""Direct convolution with vectors along the reduction, for long sums whose few filters would not fill a vector.

The knobs are those of `direct`, but `vectors` counts filters: each has a vector of partial sums for each pixel.
"""

from functools import cached_property

from tvmops.ops import Convolution, FixedPoint, Operator
from tvmops.ops.geometry import ceil_div
from tvmops.schedules.cpu.direct.space import DirectSpace
from tvmops.schedules.cpu.facts import format_for, lanes_of, product_amounts
from tvmops.schedules.space import Knobs, Work
from tvmops.schedules.tile.formats import Format
from tvmops.schedules.tile.tiling import FilterTiles, power_of_two_below
from tvmops.targets import Target


class DotSpace(DirectSpace):
    algorithm = "dot"
    version = 1
    by_lane = has_narrow_groups = False

    @classmethod
    def applies(cls, op: Operator, target: Target) -> bool:
        # Fixed point saturates, so its terms must be added in order.
        if not isinstance(op, Convolution) or isinstance(op.quant, FixedPoint):
            return False
        wastes_lanes = op.group_outputs < 3 * target.isa.lanes and op.group_outputs % target.isa.lanes > 0
        return wastes_lanes and op.group_inputs >= 8 and op.reduction >= 16

    @cached_property
    def format(self) -> Format:
        return format_for(self.op, self.target, lanewise=False, any_weights=False)

    def filter_tiles(self, vectors: int) -> FilterTiles:
        return FilterTiles(self.op.group_count, self.op.group_outputs, 1, vectors)

    def lanes(self, staged: int) -> int:
        words = ceil_div(self.run_length(staged), self.format.depth)
        return power_of_two_below(min(lanes_of(self.format, self.target), words))

    def unrolls(self, words: int) -> list[int]:
        return [1]

    def register_tiles(self, pixels: int) -> list[Knobs]:
        tiles = []
        for filters in range(min(self.op.group_outputs, 12), 0, -1):
            fitting = [size for size in range(min(pixels, 8), 0, -1) if self.spare_registers(size, filters) >= 0]
            tiles += [{"pixels": size, "vectors": filters} for size in fitting[:3]]
        return tiles

    def product_amounts(self, steps: float, pixels: int, vectors: int, loads: float, unroll: int) -> dict[str, float]:
        words = ceil_div(self.run_length(1), self.format.depth)
        steps *= ceil_div(words, self.lanes(1)) / words
        # Each input is a whole vector, where `direct` loads one word.
        return product_amounts(self.format, self.target, steps, pixels * vectors, 2 * pixels + vectors)

    def work(self, knobs: Knobs) -> Work:
        work = super().work(knobs)
        work.amounts["pixels"] = work.amounts["tiles"] * knobs["pixels"]
        return work
