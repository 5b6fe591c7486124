"""Where an image's elements lie in memory, and where a sliding window falls on it.

Sizes are integers here. The same classes hold TVM expressions when a kernel is resizable.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

Extent = Any  # an int, or a TVM integer expression


def minimum(a: Extent, b: Extent) -> Extent:
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b)
    from tvm import te

    return te.min(a, b)


def maximum(a: Extent, b: Extent) -> Extent:
    if isinstance(a, int) and isinstance(b, int):
        return max(a, b)
    from tvm import te

    return te.max(a, b)


def clamp(value: Extent, low: Extent, high: Extent) -> Extent:
    return minimum(maximum(value, low), high)


def unravel(index: Extent, *extents: Extent) -> list[Extent]:
    """The digits of `index`, slowest first."""
    digits = []
    for extent in extents[:0:-1]:
        digits.append(index % extent)
        index = index // extent
    is_single = not extents or (isinstance(extents[0], int) and extents[0] == 1)
    return [0 if is_single else index, *digits[::-1]]


def ceil_div(a: Extent, b: Extent) -> Extent:
    return (a + (b - 1)) // b


def round_up(a: Extent, multiple: int) -> Extent:
    return ceil_div(a, multiple) * multiple


class Image(NamedTuple):
    """A batch of images in a flat buffer.

    `channel_stride` counts the channels that there is room for: elements between pixels in NHWC, and planes
    between images in NCHW. The last pixel or image needs only its real channels.
    """

    batch: Extent
    height: Extent
    width: Extent
    channels: int
    layout: str
    channel_stride: int

    @classmethod
    def dense(cls, batch: Extent, height: Extent, width: Extent, channels: int) -> "Image":
        return cls(batch, height, width, channels, "NHWC", channels)

    @property
    def pixels(self) -> Extent:
        return self.height * self.width

    @property
    def is_dense(self) -> bool:
        return self.channel_stride == self.channels

    def offset(self, n: Extent, y: Extent, x: Extent, c: Extent) -> Extent:
        if self.layout == "NHWC":
            return ((n * self.height + y) * self.width + x) * self.channel_stride + c
        return ((n * self.channel_stride + c) * self.height + y) * self.width + x

    @property
    def size(self) -> Extent:
        """Elements from the first to the last, gaps included."""
        gap = (self.channel_stride - self.channels) * (1 if self.layout == "NHWC" else self.pixels)
        return self.batch * self.pixels * self.channel_stride - gap

    def in_layout_order(self, n: Extent, y: Extent, x: Extent, c: Extent) -> tuple[Extent, ...]:
        return (n, y, x, c) if self.layout == "NHWC" else (n, c, y, x)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.in_layout_order(self.batch, self.height, self.width, self.channels)

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements, in the order of `shape`."""
        return self.in_layout_order(*(self.offset(*(int(i == axis) for i in range(4))) for axis in range(4)))

    def view(self, storage: np.ndarray) -> np.ndarray:
        """The images inside a flat array of `size` elements, without a copy."""
        strides = [stride * storage.itemsize for stride in self.strides]
        return np.ndarray(self.shape, storage.dtype, storage, strides=strides)


class Sweep(NamedTuple):
    """A window's travel along one axis: output `o` reads input `o × stride + tap × dilation - before`."""

    size: Extent
    taps: int
    stride: int
    dilation: int
    before: Extent
    outputs: Extent

    @property
    def reach(self) -> int:
        """Inputs from the first tap to the last."""
        return (self.taps - 1) * self.dilation + 1

    def position(self, output: Extent, tap: Extent) -> Extent:
        return output * self.stride + tap * self.dilation - self.before

    def span(self, outputs: Extent) -> Extent:
        """Inputs from the first tap of some neighbouring outputs to their last."""
        return (outputs - 1) * self.stride + self.reach

    @property
    def after(self) -> Extent:
        """How far the last window passes the input's end; negative if it stops short."""
        return self.span(self.outputs) - self.before - self.size


def sweep(size: Extent, taps: int, stride: int, dilation: int, pads: tuple[int, int] | None, ceil_mode: bool) -> Sweep:
    """`pads` is (before, after), or None for TensorFlow's SAME."""
    window = Sweep(size, taps, stride, dilation, 0, ceil_div(size, stride))
    if pads is None:
        always_fits = window.reach == 1
        spare = window.reach - 1 if stride == 1 else maximum(window.after, 0)
        return window if always_fits else window._replace(before=spare // 2)
    travel = maximum(size + (sum(pads) - window.reach), 0)
    return window._replace(before=pads[0], outputs=(ceil_div(travel, stride) if ceil_mode else travel // stride) + 1)


def with_extent(shape: Sequence[Extent], axis: int, extent: Extent) -> tuple[Extent, ...]:
    """A shape, or an index, with another value on one axis."""
    return (*shape[:axis], extent, *shape[axis + 1 :])
