"""The GPU operators that only move data: global average pooling and im2col."""

import itertools
from collections.abc import Iterator

from tvmops.ops import GlobalAvgPool, Im2Col, Operator
from tvmops.ops.geometry import ceil_div
from tvmops.schedules.cpu.spaces.base import Knobs
from tvmops.schedules.gpu.spaces.base import Effort, GpuSpace, Launch, up_to
from tvmops.targets import Target


class ReduceSpace(GpuSpace):
    """`pixel_items` work items share the pixels of `lanes` channels, and add their sums up in local memory."""

    algorithm, version = "reduce", 1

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

    def launch(self, knobs: Knobs) -> Launch:
        lanes, items = knobs["lanes"], knobs["channel_items"] * knobs["pixel_items"]
        groups = ceil_div(self._tiles(lanes), knobs["channel_items"])
        return Launch(groups, items, 6 * lanes, 8 * lanes * items * (knobs["pixel_items"] > 1))

    def effort(self, knobs: Knobs) -> Effort:
        image, lanes, across, along = self.op.input, knobs["lanes"], knobs["channel_items"], knobs["pixel_items"]
        rows, rounds, size = ceil_div(image.pixels, along), along.bit_length() - 1, lanes * self.itemsize
        neighbours = across if image.layout == "NHWC" else along
        lines = self.lines(neighbours, size, not (image.channel_stride % lanes or image.channels % lanes))
        instructions = 40 + (rows + 6 * rounds) * (3 + self.operations(lanes))
        return Effort(
            instructions, rows * lines + 3 * rounds, rows * across * along * max(size, 32 / neighbours), rows / 4
        )


class GatherSpace(GpuSpace):
    """Im2col. Neighbouring work items write neighbouring runs of `lanes` elements, in each of `pixels` rows."""

    algorithm, version = "gather", 1
    op: Im2Col

    @classmethod
    def applies(cls, op: Operator, target: Target) -> bool:
        return isinstance(op, Im2Col)

    def grid(self, knobs: Knobs) -> tuple[int, int, int, int]:
        """Work items: images, groups, strips of rows, runs in a row."""
        output = self.op.output
        runs = (self.op.row_length - self.op.has_bias) // knobs["lanes"]
        return output.batch, self.op.groups, ceil_div(output.width, knobs["pixels"]), runs

    def candidates(self) -> Iterator[Knobs]:
        op = self.op
        widest = min(4 * self.gpu.max_lanes // self.itemsize, 16) if op.layout == "NHWC" else 1
        widths = [lanes for lanes in up_to(widest, (1, 2, 3, 4, 8, 16)) if op.group_inputs % lanes == 0]
        for lanes, pixels, items in itertools.product(widths, up_to(op.output.width, (1, 2, 4, 8)), (32, 64, 128, 256)):
            yield {"lanes": lanes, "pixels": pixels, "items": items}

    def launch(self, knobs: Knobs) -> Launch:
        images, groups, strips, runs = self.grid(knobs)
        registers = knobs["pixels"] * (2 + ceil_div(knobs["lanes"] * self.itemsize, 4))
        return Launch(ceil_div(images * groups * strips * runs, knobs["items"]), knobs["items"], registers)

    def effort(self, knobs: Knobs) -> Effort:
        pixels, size = knobs["pixels"], knobs["lanes"] * self.itemsize
        return Effort(
            30 + 16 * pixels, 2 * pixels * self.lines(knobs["items"], size), 2 * pixels * knobs["items"] * size, 1
        )
