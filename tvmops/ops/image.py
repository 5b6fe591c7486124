"""Operators on batches of images, in NHWC or NCHW, whose channels may have gaps between them."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

from tvmops.ops.fields import boolean, choice, integer, integers, parsed, refuse
from tvmops.ops.geometry import Extent, Image, Sweep, sweep
from tvmops.ops.typed import Activated, TypedOperator
from tvmops.ops.views import View, check_size

LAYOUTS = ("NHWC", "NCHW")

_pair = integers(1, (1, 2), "a positive integer or (height, width)")
_sides = integers(0, (1, 2, 4), "'same', 'valid', an integer from 0, (height, width) or (top, left, bottom, right)")


def _padding(name: str, value: Any) -> str | tuple[int, ...]:
    if isinstance(value, str):
        return "same" if choice("same", "valid")(name, value) == "same" else (0, 0, 0, 0)
    return _sides(name, value)


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class ImageOperator(TypedOperator):
    """The first argument is the input's shape, in its layout."""

    input_shape: tuple[int, int, int, int] = parsed(integers(1, (4,), "four positive integers"))
    layout: str = parsed(choice(*LAYOUTS), "NHWC")
    input_channel_stride: int | None = parsed(integer(1), None)

    def _check(self) -> None:
        self._check_channel_stride("input_channel_stride", self.input.channels)
        super()._check()

    def _check_channel_stride(self, name: str, channels: int) -> None:
        stride = getattr(self, name)
        if stride is not None and stride < channels:
            raise refuse(name, stride, f"at least the number of channels, {channels}")
        if stride == channels:
            self._settle(name, None)

    @cached_property
    def input(self) -> Image:
        return self.input_for(self.input_shape)

    def input_for(self, shape: Sequence[Extent]) -> Image:
        """The input at a shape whose batch, height and width may be other ones, or symbols."""
        batch, height, width = (shape[self.layout.index(axis)] for axis in "NHW")
        channels = self.input_shape[self.layout.index("C")]
        return Image(batch, height, width, channels, self.layout, self.input_channel_stride or channels)

    @cached_property
    def output(self) -> Image:
        return self.output_for(self.input)

    def output_for(self, image: Image) -> Image:
        raise NotImplementedError

    @cached_property
    def output_shape(self) -> tuple[int, ...]:
        return self.output.shape

    @cached_property
    def inputs(self) -> tuple[View, ...]:
        return (View(self.input.shape, self.dtype, self.input.strides),)

    @cached_property
    def outputs(self) -> tuple[View, ...]:
        return (View(self.output.shape, self.dtype, self.output.strides),)

    def with_strides(self, inputs: Sequence[View], outputs: Sequence[View]) -> Self | None:
        """The fast algorithms take a channel stride, and no other gaps."""
        changes = {}
        for side, image, (view,) in (("input", self.input, inputs), ("output", self.output, outputs)):
            slower = [axis for axis in range(image.layout.index("C")) if view.shape[axis] > 1]
            stride = view.strides[slower[-1]] // (image.pixels if image.layout == "NCHW" else 1) if slower else 0
            wide = image._replace(channel_stride=max(stride, image.channels))
            if not view.lies_like(view._replace(strides=wide.strides)):
                return None
            if wide != image:
                changes[f"{side}_channel_stride"] = wide.channel_stride
        return self.replace(**changes) if all(hasattr(self, name) for name in changes) else None

    def resized(self, batch: int, height: int, width: int) -> Self:
        return self.replace(input_shape=self.input.in_layout_order(batch, height, width, self.input.channels))


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class WithKernel(ImageOperator):
    """An operator with a grid of taps."""

    kernel: tuple[int, int] = parsed(_pair)
    stride: tuple[int, int] = parsed(_pair, (1, 1))
    dilation: tuple[int, int] = parsed(_pair, (1, 1))
    padding: str | tuple[int, int, int, int] = parsed(_padding, (0, 0, 0, 0))


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Windowed(WithKernel):
    """An operator that slides a window over its input."""

    ceil_mode: bool = parsed(boolean, False)

    def _check(self) -> None:
        super()._check()
        height, width = (max(axis.span(axis.outputs), axis.size + axis.before, axis.stride) for axis in self.sweeps)
        check_size("one padded image", height * width * self.input.channel_stride)

    def sweeps_for(self, image: Image) -> tuple[Sweep, Sweep]:
        def along(axis: int, size: Extent) -> Sweep:
            pads = None if isinstance(self.padding, str) else (self.padding[axis], self.padding[axis + 2])
            return sweep(size, self.kernel[axis], self.stride[axis], self.dilation[axis], pads, self.ceil_mode)

        return along(0, image.height), along(1, image.width)

    @cached_property
    def sweeps(self) -> tuple[Sweep, Sweep]:
        """Down the rows, and along the columns."""
        return self.sweeps_for(self.input)

    @cached_property
    def pads(self) -> tuple[int, int, int, int]:
        """The padding that windows really touch: top, left, bottom, right."""
        rows, columns = self.sweeps
        return rows.before, columns.before, max(rows.after, 0), max(columns.after, 0)

    @cached_property
    def is_pointwise(self) -> bool:
        """Whether output pixel i reads input pixel i alone, whatever the input's size."""
        return self.kernel == self.stride == (1, 1) and self.padding in ("same", (0, 0, 0, 0))

    def _tuning_changes(self) -> dict[str, Any]:
        return super()._tuning_changes() | {"padding": self.pads, "ceil_mode": False}


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class ActivatedImage(Activated, ImageOperator):
    """An operator that computes an image of new values."""

    output_channel_stride: int | None = parsed(integer(1), None)

    def _check(self) -> None:
        super()._check()
        self._check_channel_stride("output_channel_stride", self.output.channels)
