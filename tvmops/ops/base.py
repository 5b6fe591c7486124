"""What all operators share."""

import dataclasses
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np

from tvmops.errors import InputError
from tvmops.ops.activation import Activation, parse_activation
from tvmops.ops.fields import Fields, boolean, choice, dtype_choice, integer, integers, parsed, refuse
from tvmops.ops.geometry import Extent, Image, Sweep, sweep
from tvmops.ops.quantization import FixedPoint, Quant, parse_quant

DTYPES = ("float32", "float16", "int8", "uint8", "int16")
LAYOUTS = ("NHWC", "NCHW")
# Kernels index with int32. The margin leaves room for tiles that are rounded up.
MAX_ELEMENTS = 2**31 - 2**24

_pair = integers(1, (1, 2), "a positive integer or (height, width)")
_sides = integers(0, (1, 2, 4), "'same', 'valid', an integer from 0, (height, width) or (top, left, bottom, right)")


def _padding(name: str, value: Any) -> str | tuple[int, ...]:
    if isinstance(value, str):
        return "same" if choice("same", "valid")(name, value) == "same" else (0, 0, 0, 0)
    return _sides(name, value)


def check_size(what: str, elements: int) -> None:
    if elements > MAX_ELEMENTS:
        raise InputError(f"{what} would have {elements:,} elements; the limit is {MAX_ELEMENTS:,}")


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Operator(Fields):
    """Frozen data that says what to compute. The first argument is the input's shape, in its layout."""

    input_shape: tuple[int, int, int, int] = parsed(integers(1, (4,), "four positive integers"))
    layout: str = parsed(choice(*LAYOUTS), "NHWC")
    dtype: str = parsed(dtype_choice(*DTYPES), "float32")
    quant: Quant | FixedPoint | None = parsed(parse_quant, None)
    input_channel_stride: int | None = parsed(integer(1), None)

    def __init__(self, /, input_shape: Any = dataclasses.MISSING, **fields: Any) -> None:
        super().__init__(input_shape=input_shape, **fields)

    def _check(self) -> None:
        self._check_quant()
        self._check_channel_stride("input_channel_stride", self.input.channels)
        check_size("the input", self.input.size)
        check_size("the output", self.output.size)

    def _check_channel_stride(self, name: str, channels: int) -> None:
        stride = getattr(self, name)
        if stride is not None and stride < channels:
            raise refuse(name, stride, f"at least the number of channels, {channels}")
        if stride == channels:
            self._settle(name, None)

    def _check_quant(self) -> None:
        if self.quant is None and self.dtype in ("int8", "uint8"):
            self._settle("quant", Quant())
        if isinstance(self.quant, Quant):
            if self.dtype not in ("int8", "uint8"):
                raise refuse("dtype", self.dtype, "'int8' or 'uint8' under Quant")
            for name in ("input_zero_point", "output_zero_point", "qmin", "qmax"):
                self._check_representable(name, self.dtype)
        elif isinstance(self.quant, FixedPoint):
            if self.dtype not in ("int8", "int16"):
                raise refuse("dtype", self.dtype, "'int8' or 'int16' under FixedPoint")
            integer(1, np.iinfo(self.dtype).bits - 1)("fractional_bits", self.quant.fractional_bits)

    def _check_representable(self, name: str, dtype: str) -> None:
        value, limits = getattr(self.quant, name), np.iinfo(dtype)
        if value is not None and not limits.min <= value <= limits.max:
            raise refuse(name, value, f"from {limits.min} to {limits.max} for {dtype}")

    @cached_property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    @cached_property
    def input(self) -> Image:
        n, *rest = self.input_shape
        height, width, channels = rest if self.layout == "NHWC" else (*rest[1:], rest[0])
        return Image(n, height, width, channels, self.layout, self.input_channel_stride or channels)

    @cached_property
    def output(self) -> Image:
        return self.output_for(self.input)

    def output_for(self, image: Image, maximum: Callable[[Extent, Extent], Extent] = max) -> Image:
        """The output for an input whose batch, height and width may be other ones, or symbols."""
        raise NotImplementedError

    @cached_property
    def output_shape(self) -> tuple[int, ...]:
        return self.output.shape

    @property
    def kind(self) -> str:
        """The class of layer under which benchmarks report this operator."""
        raise NotImplementedError

    @property
    def flop(self) -> int:
        """Multiplications and additions of the plain definition."""
        return 0

    @property
    def traffic(self) -> int:
        """Bytes that any kernel must read or write."""
        return (math.prod(self.input_shape) + math.prod(self.output_shape)) * np.dtype(self.dtype).itemsize

    def resized(self, batch: int, height: int, width: int) -> Self:
        return self.replace(input_shape=self.input.in_layout_order(batch, height, width, self.input.channels))

    def tuning_form(self) -> Self:
        """The operator that stands in a tuning log for all that have the same configs and speed."""
        return self.replace(**self._tuning_changes())

    def _tuning_changes(self) -> dict[str, Any]:
        if isinstance(self.quant, Quant):
            return {"quant": Quant(rounding=self.quant.rounding)}
        return {"quant": FixedPoint(4)} if self.quant else {}

    def _given(self) -> dict[str, Any]:
        return {name: value for name, value in super()._given().items() if value != Quant()}

    def to_dict(self) -> dict[str, Any]:
        return {"op": type(self).__name__} | super().to_dict()

    def __repr__(self) -> str:
        return super().__repr__().replace("input_shape=", "", 1)


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Windowed(Operator):
    """An operator that slides a window over its input."""

    kernel: tuple[int, int] = parsed(_pair)
    stride: tuple[int, int] = parsed(_pair, (1, 1))
    dilation: tuple[int, int] = parsed(_pair, (1, 1))
    padding: str | tuple[int, int, int, int] = parsed(_padding, (0, 0, 0, 0))
    ceil_mode: bool = parsed(boolean, False)

    def _check(self) -> None:
        super()._check()
        height, width = (max(axis.span(axis.outputs), axis.size + axis.before, axis.stride) for axis in self.sweeps)
        check_size("one padded image", height * width * self.input.channel_stride)

    def sweeps_for(self, image: Image, maximum: Callable[[Extent, Extent], Extent] = max) -> tuple[Sweep, Sweep]:
        def along(axis: int, size: Extent) -> Sweep:
            pads = None if isinstance(self.padding, str) else (self.padding[axis], self.padding[axis + 2])
            return sweep(size, self.kernel[axis], self.stride[axis], self.dilation[axis], pads, self.ceil_mode, maximum)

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
class Activated(Operator):
    """An operator that computes new values, passes them through an activation and writes an image."""

    activation: Activation | None = parsed(parse_activation, None)
    output_channel_stride: int | None = parsed(integer(1), None)

    def _check(self) -> None:
        super()._check()
        self._check_channel_stride("output_channel_stride", self.output.channels)
        if self.is_float:
            return
        if self.quant is None:
            raise refuse("quant", None, "a FixedPoint for dtype 'int16'")
        if self.activation and self.activation.bounds is None:
            raise refuse("activation", self.activation.name, f"a clamp, such as 'relu', for dtype {self.dtype!r}")
        low, high = self.integer_bounds
        if low > high:
            raise InputError(f"activation {self.activation} leaves no value between qmin and qmax")

    @property
    def integer_bounds(self) -> tuple[int, int]:
        """The least and greatest output of an integer operator: its activation, intersected with qmin and qmax."""
        limits = np.iinfo(self.dtype)
        qmin, qmax = limits.min, limits.max
        if isinstance(self.quant, Quant):
            scale, zero_point = self.quant.output_scale, self.quant.output_zero_point
            qmin = qmin if self.quant.qmin is None else self.quant.qmin
            qmax = qmax if self.quant.qmax is None else self.quant.qmax
        else:
            assert self.quant is not None
            scale, zero_point = 2.0**-self.quant.fractional_bits, 0

        def quantize(bound: float) -> int:
            with np.errstate(over="ignore"):
                steps = float(np.clip(np.float32(bound) / np.float32(scale), -(2**17), 2**17))
            rounded = int(math.copysign(math.floor(abs(steps) + 0.5), steps))
            return min(max(zero_point + rounded, limits.min), limits.max)

        low, high = (self.activation and self.activation.bounds) or (-math.inf, math.inf)
        return max(quantize(low), qmin), min(quantize(high), qmax)

    def _tuning_changes(self) -> dict[str, Any]:
        # A clamp costs next to nothing, so all clamps share the records of the bare operator.
        costly = self.activation and self.activation.bounds is None and self.activation.name
        return super()._tuning_changes() | {"activation": costly or None}
