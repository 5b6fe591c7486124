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
# Every OpenCL 1.2 device with images takes this width and height.
_IMAGE_SIDE = 2048


class DepthwiseSpace(ConvolutionSpace):
    """A work item slides along `pixels` neighbouring columns (ACL's M0) of `lanes` channels (its N0).

    With `image`, it reads the weights through the texture cache.
    """

    algorithm, version = "depthwise", 1

    @classmethod
    def applies(cls, op: Operator, target: Target) -> bool:
        return isinstance(op, Convolution) and op.group_inputs == 1

    def channels(self, knobs: Knobs) -> Channels:
        return Channels(1, self.op.filters, 1, knobs["lanes"], knobs["channel_items"])

    def window(self, pixels: int) -> WindowAxis:
        """The part of a row of taps that is unrolled."""
        sweep = self.op.sweeps[1]
        return WindowAxis(sweep if sweep.taps <= _UNROLLED_TAPS else sweep._replace(taps=1), pixels)

    def strips(self, pixels: int) -> int:
        output = self.op.output
        return output.batch * output.height * ceil_div(output.width, pixels)

    def candidates(self) -> Iterator[Knobs]:
        op = self.op
        has_images = self.gpu.has_images and op.is_float and max(self.words, op.filters // 2 + 64) <= _IMAGE_SIDE
        widths = up_to(op.filters, (1, 2, 3, 4, 8))
        for lanes, pixels in itertools.product(widths, up_to(op.output.width, (1, 2, 3, 4, 7, 8))):
            shapes = self.work_groups(min(ceil_div(op.filters, lanes), 32), self.strips(pixels))
            for (across, along), image in itertools.product(shapes, range(1 + (has_images and lanes % 4 == 0))):
                yield {"pixels": pixels, "lanes": lanes, "image": image, "channel_items": across, "pixel_items": along}

    def grid(self, knobs: Knobs) -> Grid:
        window, along = self.window(knobs["pixels"]), knobs["pixel_items"]
        # Inputs are used as they arrive, so about half are live at once.
        registers = knobs["lanes"] * (knobs["pixels"] + ceil_div(window.capacity, 2) + window.sweep.taps)
        groups = self.channels(knobs).blocks * ceil_div(self.strips(knobs["pixels"]), along)
        return Grid(groups, knobs["channel_items"] * along, registers)

    def effort(self, knobs: Knobs) -> Effort:
        op, pixels, lanes, window = self.op, knobs["pixels"], knobs["lanes"], self.window(knobs["pixels"])
        taps, across = window.sweep.taps, knobs["channel_items"]
        steps, is_aligned = (
            self.words / taps,
            lanes != 3 and not (op.input.channel_stride % lanes or op.filters % lanes),
        )
        if op.layout == "NHWC":
            load = self.lines(across, lanes * self.itemsize, is_aligned) * (lanes if op.group_outputs > 1 else 1)
            weights = max(min(across, self.gpu.warp) * lanes * 4 / 128, 1)
        else:
            load, weights = lanes * self.lines(knobs["pixel_items"], pixels * op.stride[1] * self.itemsize), 1
        instructions, stores = self.epilogue(knobs | {"vectors": 1})
        # Textures help on some phones and are slow on a CPU, so finding them is left to the tuner.
        weights *= 1 + knobs["image"]
        # Three lanes take the registers and the load of four.
        load *= 2 if lanes == 3 else 1
        converted = window.capacity * (2 + (op.dtype != "float32") * self.operations(lanes))
        return Effort(
            instructions + steps * (pixels * taps * self.operations(lanes) + converted + taps + 6),
            stores + steps * (window.capacity * load + taps * weights),
            max(across * lanes * self.itemsize, 64 if op.layout == "NHWC" else 0)
            * (pixels * knobs["pixel_items"] * (1 + math.prod(op.stride)) + 2 * self.words),
            steps,
        )
