"""The configs of im2col on a GPU."""

import itertools
from collections.abc import Iterator

from tvmops.ops import Im2Col, Operator
from tvmops.ops.geometry import ceil_div
from tvmops.schedules.gpu.space import Effort, GpuSpace, Grid, up_to
from tvmops.schedules.space import Knobs
from tvmops.targets import Target


class GatherSpace(GpuSpace):
    """Im2col. Neighbouring work items write neighbouring runs of `lanes` elements, in each of `pixels` rows."""

    algorithm, version = "gather", 1
    op: Im2Col

    @classmethod
    def applies(cls, op: Operator, target: Target) -> bool:
        return isinstance(op, Im2Col)

    def item_counts(self, knobs: Knobs) -> tuple[int, int, int, int]:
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

    def grid(self, knobs: Knobs) -> Grid:
        images, groups, strips, runs = self.item_counts(knobs)
        registers = knobs["pixels"] * (2 + ceil_div(knobs["lanes"] * self.itemsize, 4))
        return Grid(ceil_div(images * groups * strips * runs, knobs["items"]), knobs["items"], registers)

    def effort(self, knobs: Knobs) -> Effort:
        pixels, size = knobs["pixels"], knobs["lanes"] * self.itemsize
        return Effort(
            30 + 16 * pixels, 2 * pixels * self.lines(knobs["items"], size), 2 * pixels * knobs["items"] * size, 1
        )
