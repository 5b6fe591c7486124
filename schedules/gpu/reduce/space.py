"""The configs of global average pooling on a GPU."""

from collections.abc import Iterator

from tvmops.ops import GlobalAvgPool, Operator
from tvmops.ops.geometry import ceil_div
from tvmops.schedules.gpu.space import Effort, GpuSpace, Grid, up_to
from tvmops.schedules.space import Knobs
from tvmops.targets import Target


class ReduceSpace(GpuSpace):
    """`pixel_items` work items share the pixels of `lanes` channels, and add their sums up in local memory."""

    algorithm, version = "reduce", 1
    op: GlobalAvgPool

    @classmethod
    def applies(cls, op: Operator, target: Target) -> bool:
        return isinstance(op, GlobalAvgPool)

    def _tiles(self, lanes: int) -> int:
        return self.op.input.batch * ceil_div(self.op.input.channels, lanes)

    def candidates(self) -> Iterator[Knobs]:
        image = self.op.input
        for lanes in up_to(min(image.channels, self.gpu.max_lanes) if image.layout == "NHWC" else 1, (1, 2, 4, 8)):
            for across, along in self.work_groups(self._tiles(lanes), image.pixels):
                yield {"lanes": lanes, "channel_items": across, "pixel_items": along}

    def grid(self, knobs: Knobs) -> Grid:
        lanes, items = knobs["lanes"], knobs["channel_items"] * knobs["pixel_items"]
        groups = ceil_div(self._tiles(lanes), knobs["channel_items"])
        return Grid(groups, items, 6 * lanes, 8 * lanes * items * (knobs["pixel_items"] > 1))

    def effort(self, knobs: Knobs) -> Effort:
        image, lanes, across, along = self.op.input, knobs["lanes"], knobs["channel_items"], knobs["pixel_items"]
        rows, rounds, size = ceil_div(image.pixels, along), along.bit_length() - 1, lanes * self.itemsize
        neighbours = across if image.layout == "NHWC" else along
        lines = self.lines(neighbours, size, not (image.channel_stride % lanes or image.channels % lanes))
        instructions = 40 + (rows + 6 * rounds) * (3 + self.operations(lanes))
        return Effort(
            instructions, rows * lines + 3 * rounds, rows * across * along * max(size, 32 / neighbours), rows / 4
        )
