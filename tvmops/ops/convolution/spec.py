"""Convolution and depthwise convolution."""

import dataclasses
import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from tvmops.errors import InputError
from tvmops.ops.base import Operator, operator
from tvmops.ops.fields import boolean, choice, dtype_choice, integer, parsed, real, refuse
from tvmops.ops.geometry import Extent, Image
from tvmops.ops.image import LAYOUTS, ActivatedImage, Windowed, WithKernel
from tvmops.ops.quantization import Quant
from tvmops.ops.typed import DTYPES
from tvmops.ops.views import View, check_size

AnyOperator = TypeVar("AnyOperator", bound=Operator)

WEIGHT_LAYOUTS = ("OHWI", "OIHW", "HWIO")
# Under accumulate="float16", the most products that are summed before the sum is widened.
HALF_TERMS = 192


def _share(name: str, value: Any) -> float:
    if not 0 <= real(name, value) <= 1:
        raise refuse(name, value, "a share from 0 to 1")
    return float(value)


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class AnyConvolution(WithKernel, ActivatedImage):
    """What ordinary and transposed convolutions share. Output channel k belongs to group k // group_outputs."""

    is_tuned_in_models = True

    output_layout: str | None = parsed(choice(*LAYOUTS), None)
    weight_dtype: str | None = parsed(dtype_choice(*DTYPES), None)
    accumulate: str = parsed(dtype_choice("float32", "float16"), "float32")

    def _check(self) -> None:
        if self.accumulate == "float16" and self.dtype != "float16":
            raise refuse("dtype", self.dtype, "'float16' with accumulate='float16'")
        if self.output_layout == self.layout:
            self._settle("output_layout", None)
        if self.weight_dtype == self.dtype:
            self._settle("weight_dtype", None)
        if self.weight_dtype and (self.dtype, self.weight_dtype) != ("uint8", "int8"):
            raise refuse("weight_dtype", self.weight_dtype, f"{self.dtype!r}; only uint8 operators take int8 weights")
        super()._check()
        check_size("the weights", math.prod(self.weight_shape))
        if isinstance(self.quant, Quant):
            self._check_representable("weight_zero_point", self.weights_dtype)
            ratios = self.quant.ratios()
            if len(ratios) not in (1, self.filters):
                raise InputError(f"weight_scale has {len(ratios)} values, but needs 1 or {self.filters}, one a channel")
            if not np.isfinite(ratios).all():
                raise InputError("input_scale × weight_scale / output_scale overflows float32; it must be finite")

    @property
    def filters(self) -> int:
        """Output channels, over all groups."""
        raise NotImplementedError

    @property
    def group_count(self) -> int:
        raise NotImplementedError

    @cached_property
    def group_inputs(self) -> int:
        return self.input.channels // self.group_count

    @cached_property
    def group_outputs(self) -> int:
        return self.filters // self.group_count

    @cached_property
    def reduction(self) -> int:
        """The weights of one output channel. An ordinary convolution sums as many products into each output."""
        return self.group_inputs * math.prod(self.kernel)

    @property
    def weight_axes(self) -> str:
        """The weights' axes, slowest first, as one of `WEIGHT_LAYOUTS`. I counts the inputs of one group."""
        raise NotImplementedError

    @property
    def weight_extents(self) -> dict[str, int]:
        """The extent of each of `weight_axes`, in that order."""
        extents = {"O": self.filters, "H": self.kernel[0], "W": self.kernel[1], "I": self.group_inputs}
        return {axis: extents[axis] for axis in self.weight_axes}

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return tuple(self.weight_extents.values())

    def weight_index(self, k: Extent, ky: Extent, kx: Extent, c: Extent) -> tuple[Extent, ...]:
        """Where `weight_shape` has a tap of output channel `k`, for input `c` of its group."""
        position = {"O": k, "H": ky, "W": kx, "I": c}
        return tuple(position[axis] for axis in self.weight_axes)

    @property
    def weights_dtype(self) -> str:
        return self.weight_dtype or self.dtype

    @property
    def bias_dtype(self) -> str:
        return "int32" if isinstance(self.quant, Quant) else self.dtype

    @property
    def parameters(self) -> Mapping[str, View]:
        weights = View.dense(self.weight_shape, self.weights_dtype)
        return {"weights": weights, "bias": View.dense((self.filters,), self.bias_dtype)}

    @property
    def has_centred_weights(self) -> bool:
        """Whether each weight less its zero point fits int8."""
        return not isinstance(self.quant, Quant) or self.quant.weight_zero_point == self._weight_centre

    @property
    def _weight_centre(self) -> int:
        return 128 if self.weights_dtype == "uint8" else 0

    def _output_of(self, batch: Extent, height: Extent, width: Extent) -> Image:
        layout, stride = self.output_layout or self.layout, self.output_channel_stride or self.filters
        return Image(batch, height, width, self.filters, layout, stride)

    def _tuning_changes(self) -> dict[str, Any]:
        changes = super()._tuning_changes()
        if isinstance(self.quant, Quant):
            zero_point = self._weight_centre - (not self.has_centred_weights)
            changes["quant"] = changes["quant"].replace(weight_zero_point=zero_point)
        return changes


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Convolution(AnyConvolution, Windowed):
    """What `Conv2d` and `DepthwiseConv2d` share."""

    def output_for(self, image: Image) -> Image:
        return self._output_of(image.batch, *(axis.outputs for axis in self.sweeps_for(image)))

    @property
    def kind(self) -> str:
        if self.group_count > 1:
            return "depthwise" if self.group_inputs == 1 else "narrow groups" if self.group_inputs <= 8 else "grouped"
        if self.input.channels <= 4:
            return "stem"
        if self.kernel == (1, 1):
            return "pointwise"
        if self.stride != (1, 1):
            return "strided"
        return "3x3" if self.kernel == (3, 3) else "large kernel"

    @property
    def flop(self) -> int:
        return 2 * math.prod(self.output_shape) * self.reduction

    @property
    def traffic(self) -> int:
        rows, columns = self.sweeps
        unread = self.input.pixels - math.prod(min(axis.size, axis.outputs * axis.taps) for axis in (rows, columns))
        read = (
            math.prod(self.weight_shape) + math.prod(self.input_shape) - unread * self.input.batch * self.input.channels
        )
        return (read + math.prod(self.output_shape)) * np.dtype(self.dtype).itemsize


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class WithGroups(AnyConvolution):
    """What `Conv2d` and `ConvTranspose2d` share. `winograd=False` keeps float kernels to the direct sum."""

    out_channels: int = parsed(integer(1))
    groups: int = parsed(integer(1), 1)
    weight_layout: str | None = parsed(choice(*WEIGHT_LAYOUTS), None)
    winograd: bool = parsed(boolean, True)

    def _check(self) -> None:
        if self.input.channels % self.groups or self.out_channels % self.groups:
            channels = f"the input's {self.input.channels} channels and of out_channels, {self.out_channels}"
            raise refuse("groups", self.groups, f"a divisor of {channels}")
        super()._check()

    @property
    def filters(self) -> int:
        return self.out_channels

    @property
    def group_count(self) -> int:
        return self.groups


@operator
class Conv2d(WithGroups, Convolution):
    """Convolution with any kernel, stride, dilation, padding and groups.

    Weights are OHWI for NHWC and OIHW for NCHW, unless `weight_layout` says otherwise. `winograd=False` keeps
    float kernels to the direct sum. `sparsity` is the share of zero weights to tune for.
    """

    sparsity: float = parsed(_share, 0.0)

    @property
    def weight_axes(self) -> str:
        return self.weight_layout or ("OHWI" if self.layout == "NHWC" else "OIHW")

    @property
    def can_be_sparse(self) -> bool:
        """Whether a kernel that skips zero weights exists for this operator."""
        return self.dtype == "float32" and self.is_pointwise and self.groups == 1

    @property
    def coarse_sparsity(self) -> float:
        """`sparsity` to the nearest tenth, or 0 where it cannot change the best kernel."""
        return min(round(self.sparsity, 1), 0.9) if self.can_be_sparse and self.sparsity >= 0.45 else 0.0

    def _tuning_changes(self) -> dict[str, Any]:
        return super()._tuning_changes() | {"weight_layout": None, "sparsity": self.coarse_sparsity}


@operator
class DepthwiseConv2d(Convolution):
    """Output channel c filters input channel c // multiplier. Weights are (KH, KW, C × multiplier)."""

    multiplier: int = parsed(integer(1), 1)

    @property
    def filters(self) -> int:
        return self.input.channels * self.multiplier

    @property
    def group_count(self) -> int:
        return self.input.channels

    @property
    def weight_axes(self) -> str:
        return "HWIO"

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return (*self.kernel, self.filters)

    def weight_index(self, k: Extent, ky: Extent, kx: Extent, c: Extent) -> tuple[Extent, ...]:
        return ky, kx, k

    @property
    def kind(self) -> str:
        return "depthwise"


def without_winograd(op: AnyOperator) -> AnyOperator:
    """Integer layers keep it, since it is exact there."""
    return op.replace(winograd=False) if isinstance(op, WithGroups) and op.is_float else op
