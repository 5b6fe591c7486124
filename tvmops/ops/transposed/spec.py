"""Transposed convolution."""

import math
from typing import Any, NamedTuple

from tvmops.errors import InputError
from tvmops.ops.base import operator
from tvmops.ops.convolution.spec import WEIGHT_LAYOUTS, WithGroups
from tvmops.ops.fields import choice, integers, parsed, refuse
from tvmops.ops.geometry import Extent, Image
from tvmops.ops.quantization import FixedPoint


class Spread(NamedTuple):
    """One axis: a tap adds input `i` to output `i × stride + tap × dilation - before`.

    `before` outputs are cut off at the start and `after` at the end, where a negative number adds some.
    """

    taps: int
    stride: int
    dilation: int
    before: int
    after: int

    def outputs(self, inputs: Extent) -> Extent:
        return inputs * self.stride + ((self.taps - 1) * self.dilation + 1 - self.stride - self.before - self.after)

    @property
    def period(self) -> int:
        """Taps this far apart reach the same outputs."""
        return self.stride // math.gcd(self.stride, self.dilation)


@operator
class ConvTranspose2d(WithGroups):
    """Each input pixel adds its product with the kernel to the output, `stride` pixels from its neighbours'.

    `padding` is cut off the output, and `output_padding` is added at its end. "same" gives `stride` times the input's
    size, as in TensorFlow. Weights are OHWI for NHWC, as in TFLite. For NCHW they are IOHW, as in PyTorch and ONNX:
    all input channels, then the output channels of one group.
    """

    weight_layout: str | None = parsed(choice(*WEIGHT_LAYOUTS, "IOHW"), None)
    output_padding: tuple[int, int] = parsed(integers(0, (1, 2), "an integer from 0 or (height, width)"), (0, 0))

    def _check(self) -> None:
        if isinstance(self.quant, FixedPoint):
            raise refuse("quant", self.quant, "a Quant or None for ConvTranspose2d")
        if isinstance(self.padding, str) and any(self.output_padding):
            raise refuse("output_padding", self.output_padding, "0 with the padding 'same'")
        if min(self.output.height, self.output.width) < 1:
            size = f"{self.input.height}×{self.input.width}"
            raise InputError(f"the padding {self.padding} leaves no output of a {size} input")
        super()._check()

    @property
    def spreads(self) -> tuple[Spread, Spread]:
        """Down the rows, and along the columns."""

        def along(axis: int) -> Spread:
            whole = Spread(self.kernel[axis], self.stride[axis], self.dilation[axis], 0, 0)
            if isinstance(self.padding, str):
                surplus = whole.outputs(0)
                return whole._replace(before=max(surplus, 0) // 2, after=surplus - max(surplus, 0) // 2)
            return whole._replace(before=self.padding[axis], after=self.padding[axis + 2] - self.output_padding[axis])

        return along(0), along(1)

    def output_for(self, image: Image) -> Image:
        rows, columns = self.spreads
        return self._output_of(image.batch, rows.outputs(image.height), columns.outputs(image.width))

    @property
    def weight_axes(self) -> str:
        return self.weight_layout or ("OHWI" if self.layout == "NHWC" else "IOHW")

    @property
    def weight_extents(self) -> dict[str, int]:
        """IOHW starts with a further axis, G, for the group. O then counts the outputs of one."""
        if self.weight_axes != "IOHW":
            return super().weight_extents
        return {"G": self.groups} | super().weight_extents | {"O": self.group_outputs}

    @property
    def weight_shape(self) -> tuple[int, ...]:
        if self.weight_axes != "IOHW":
            return super().weight_shape
        return (self.input.channels, self.group_outputs, *self.kernel)

    def weight_index(self, k: Extent, ky: Extent, kx: Extent, c: Extent) -> tuple[Extent, ...]:
        if self.weight_axes != "IOHW" or self.groups == 1:
            return super().weight_index(k, ky, kx, c)
        return k // self.group_outputs * self.group_inputs + c, k % self.group_outputs, ky, kx

    @property
    def kind(self) -> str:
        return "transposed"

    @property
    def flop(self) -> int:
        return 2 * self.input.batch * self.input.pixels * self.filters * self.reduction

    def _tuning_changes(self) -> dict[str, Any]:
        return super()._tuning_changes() | {"weight_layout": None} | padding_fields(*self.spreads)


def padding_fields(rows: Spread, columns: Spread) -> dict[str, Any]:
    """The `padding` and `output_padding` that give these axes."""
    padding = (rows.before, columns.before, max(rows.after, 0), max(columns.after, 0))
    return {"padding": padding, "output_padding": (max(-rows.after, 0), max(-columns.after, 0))}
