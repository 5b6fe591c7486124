"""The configs of convolution in register tiles."""

import itertools
from collections.abc import Iterator

from tvmops.ops import Convolution, FixedPoint, Operator
from tvmops.ops.geometry import ceil_div
from tvmops.schedules.gpu.convolution_space import DenseSpace
from tvmops.schedules.gpu.space import Effort, Grid
from tvmops.schedules.space import Knobs
from tvmops.targets import Target


class TiledSpace(DenseSpace):
    """Work items read `chunk` words at a time from global memory, and leave the sharing to the caches."""

    algorithm, version = "tiled", 1

    @classmethod
    def applies(cls, op: Operator, target: Target) -> bool:
        return isinstance(op, Convolution) and op.group_inputs > 1

    def candidates(self) -> Iterator[Knobs]:
        chunks = [chunk for chunk in (1, 2, 3, 4) if self.tap_words % chunk == 0]
        # Saturating sums go channel by channel.
        chunks = [1] if isinstance(self.op.quant, FixedPoint) else list(dict.fromkeys([1, chunks[-1]]))
        for tile, chunk in itertools.product(self.register_tiles(), chunks):
            yield from self.with_work_groups(tile | {"chunk": chunk}, self.op.group_count)

    def grid(self, knobs: Knobs) -> Grid:
        pixels, width = knobs["pixels"], knobs["vectors"] * knobs["lanes"]
        registers = pixels * width + knobs["chunk"] * (pixels + width) + 2 * pixels
        return Grid(self.groups_for(knobs), knobs["channel_items"] * knobs["pixel_items"], registers)

    def effort(self, knobs: Knobs) -> Effort:
        pixels, vectors, lanes, chunk = (knobs[name] for name in ("pixels", "vectors", "lanes", "chunk"))
        steps, size = self.words / chunk, chunk * self.format.depth * self.itemsize
        sums = pixels * vectors * self.operations(lanes)
        # A CPU has two pipes of four cycles' latency, and no other work item to fill them.
        products = chunk * (max(sums, 8) if self.gpu.warp == 1 else sums)
        is_aligned = self.op.input.channel_stride % (chunk * self.format.depth) == 0
        items = knobs["channel_items"] if self.op.layout == "NHWC" else ceil_div(self.gpu.warp, knobs["pixel_items"])
        weights = chunk * vectors * max(min(items, self.gpu.warp) * lanes * 4 / 128, 1)
        instructions, stores = self.epilogue(knobs)
        return Effort(
            instructions + steps * (2 * pixels + chunk * vectors + 4),
            steps * (pixels * self.input_lines(knobs, size, is_aligned) + weights),
            self.words * 4 * (pixels * knobs["pixel_items"] + vectors * lanes * knobs["channel_items"]),
            steps,
            steps * products,
            stores,
        )
