"""Depthwise convolution on a GPU."""

import itertools
import math
from collections.abc import Iterator

from tvmops.ops import Convolution, Operator
from tvmops.ops.geometry import ceil_div
from tvmops.schedules.cpu.facts import WindowAxis
from tvmops.schedules.gpu.convolution_space import Channels, ConvolutionSpace
from tvmops.schedules.gpu.space import Effort, Grid, up_to
from tvmops.schedules.space import Knobs
from tvmops.targets import Target

# Longer rows of taps stay loops.
_UNROLLED_TAPS = 7
# So many taps leave most of a CUDA thread's registers free.
_SMALL_WINDOW = 9
# Of a tile with several rows. Each takes registers for its address and its test.
_MOST_INPUTS = 64
# Every OpenCL 1.2 device with images takes this width and height.
_IMAGE_SIDE = 2048


class DepthwiseSpace(ConvolutionSpace):
    """A work item has `rows` × `pixels` neighbouring outputs (ACL's M0 is `pixels`) of `lanes` channels (its N0).

    With `image`, it reads the weights through the texture cache.
    """

    algorithm, version = "depthwise", 2

    @classmethod
    def applies(cls, op: Operator, target: Target) -> bool:
        return isinstance(op, Convolution) and op.group_inputs == 1

    def channels(self, knobs: Knobs) -> Channels:
        return Channels(1, self.op.filters, 1, knobs["lanes"], knobs["channel_items"])

    def windows(self, knobs: Knobs) -> tuple[WindowAxis, WindowAxis]:
        """The rows and the columns of taps that are unrolled. A tile of one row mostly loops over the rows."""
        rows, columns = self.op.sweeps
        is_small = self.gpu.api == "cuda" and self.words <= _SMALL_WINDOW and columns.taps <= _UNROLLED_TAPS
        rows = rows if "rows" in knobs or is_small else rows._replace(taps=1)
        columns = columns if columns.taps <= _UNROLLED_TAPS else columns._replace(taps=1)
        return WindowAxis(rows, knobs.get("rows", 1)), WindowAxis(columns, knobs["pixels"])

    def tiles(self, knobs: Knobs) -> int:
        output = self.op.output
        return output.batch * ceil_div(output.height, knobs.get("rows", 1)) * ceil_div(output.width, knobs["pixels"])

    def candidates(self) -> Iterator[Knobs]:
        op = self.op
        has_images = self.gpu.has_images and op.is_float and max(self.words, op.filters // 2 + 64) <= _IMAGE_SIDE
        widths = up_to(op.filters, (1, 2, 3, 4, 8))
        # Rows share inputs only where their windows overlap.
        shares_rows = max(op.kernel) <= _UNROLLED_TAPS and not WindowAxis(op.sweeps[0], 2).is_expanded
        heights = up_to(op.output.height * (shares_rows and op.kernel[0] > op.stride[0]), (2, 4, 7))
        for lanes, pixels in itertools.product(widths, up_to(op.output.width, (1, 2, 3, 4, 7, 8))):
            strip = {"pixels": pixels, "lanes": lanes}
            for tile in (strip, *(strip | {"rows": rows} for rows in heights)):
                if "rows" in tile and self._unrolled(tile)[1] > _MOST_INPUTS:
                    break
                shapes = self.work_groups(min(ceil_div(op.filters, lanes), 32), self.tiles(tile))
                for (across, along), image in itertools.product(shapes, range(1 + (has_images and lanes % 4 == 0))):
                    yield tile | {"image": image, "channel_items": across, "pixel_items": along}

    def _unrolled(self, knobs: Knobs) -> tuple[int, int, int]:
        """A work item's outputs, and the inputs and taps of one step."""
        down, across = self.windows(knobs)
        return down.outputs * across.outputs, down.capacity * across.capacity, down.sweep.taps * across.sweep.taps

    def grid(self, knobs: Knobs) -> Grid:
        (outputs, inputs, taps), along = self._unrolled(knobs), knobs["pixel_items"]
        # Inputs are used as they arrive, so about half are live at once.
        registers = knobs["lanes"] * (outputs + ceil_div(inputs, 2) + taps)
        groups = self.channels(knobs).blocks * ceil_div(self.tiles(knobs), along)
        return Grid(groups, knobs["channel_items"] * along, registers)

    def effort(self, knobs: Knobs) -> Effort:
        op, pixels, lanes, across = self.op, knobs["pixels"], knobs["lanes"], knobs["channel_items"]
        outputs, inputs, taps = self._unrolled(knobs)
        steps, is_aligned = (
            self.words / taps,
            lanes != 3 and not (op.input.channel_stride % lanes or op.filters % lanes),
        )
        if op.layout == "NHWC":
            load = self.lines(across, lanes * self.itemsize, is_aligned) * (lanes if op.group_outputs > 1 else 1)
            weights = max(min(across, self.gpu.warp) * lanes * 4 / 128, 1)
        else:
            load, weights = lanes * self.lines(knobs["pixel_items"], pixels * op.stride[1] * self.itemsize), 1
        instructions, stores = self.epilogue(knobs | {"vectors": 1, "pixels": outputs})
        # Textures help on some phones and are slow on a CPU, so finding them is left to the tuner.
        weights *= 1 + knobs["image"]
        # Three lanes take the registers and the load of four.
        load *= 2 if lanes == 3 else 1
        converted = inputs * (2 + (op.dtype != "float32") * self.operations(lanes))
        # NVIDIA's assembler takes a guarded word of narrow elements apart, and puts it together again.
        converted += 4 * inputs * (self.gpu.api == "cuda" and lanes > 1 and lanes * self.itemsize <= 4)
        return Effort(
            instructions + steps * (converted + taps + 6),
            steps * (inputs * load + taps * weights),
            max(across * lanes * self.itemsize, 64 if op.layout == "NHWC" else 0)
            * (outputs * knobs["pixel_items"] * (1 + math.prod(op.stride)) + 2 * self.words),
            steps,
            steps * outputs * taps * self.operations(lanes),
            stores,
        )
