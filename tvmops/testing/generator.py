"""Random operators and testers, for property tests and the soak."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from tvmops.ops import (
    Activation,
    Conv2d,
    ConvTranspose2d,
    DepthwiseConv2d,
    FixedPoint,
    GlobalAvgPool,
    Im2Col,
    ImageOperator,
    Quant,
)
from tvmops.ops.convolution.spec import WEIGHT_LAYOUTS
from tvmops.ops.functions import UNARY
from tvmops.ops.image import LAYOUTS
from tvmops.ops.quantization import ROUNDINGS
from tvmops.testing.fills import Rng
from tvmops.testing.testers import Tester, tester_for

T = TypeVar("T")
Fields = dict[str, Any]


def random_tester(rng: Rng) -> Tester:
    """A random operator under a random config and thread count. One in five is also run at other shapes."""
    op = random_operator(rng)
    shapes = [_image_size(rng) for _ in range(3)] if rng.random() < 0.2 else []
    seed = int(rng.integers(2**31))
    return tester_for(op, has_bias=rng.random() < 0.9, next_shapes=shapes, at_random=True, seed=seed)


def random_operator(rng: Rng) -> ImageOperator:
    """A small operator with every field drawn. The shapes that have their own algorithms are the likeliest."""
    return _pick(rng, [_conv2d] * 6 + [_depthwise] * 2 + [_transposed, _im2col, _pooling])(rng)


def _conv2d(rng: Rng) -> ImageOperator:
    groups = _pick(rng, [1] * 7 + [2, 3, _size(rng, 24)])
    inputs, outputs = (groups * _size(rng, 96 // groups) for _ in range(2))
    return Conv2d(
        **_convolution(rng, inputs, outputs),
        out_channels=outputs,
        groups=groups,
        weight_layout=_pick(rng, [None, *WEIGHT_LAYOUTS]),
        winograd=rng.random() < 0.8,
        sparsity=_pick(rng, [0, 0, 0, 0.5, 0.8, 0.95, _pick(rng, [0.3, 1])]),
    )


def _depthwise(rng: Rng) -> ImageOperator:
    channels, multiplier = _size(rng, 80), _pick(rng, [1, 1, 1, 2, 3, _size(rng, 9)])
    return DepthwiseConv2d(**_convolution(rng, channels, channels * multiplier), multiplier=multiplier)


def _transposed(rng: Rng) -> ImageOperator:
    groups = _pick(rng, [1] * 5 + [2, _size(rng, 24)])
    inputs, outputs = (groups * _size(rng, 48 // groups) for _ in range(2))
    fields = _convolution(rng, inputs, outputs, fixed_point=False)
    del fields["ceil_mode"]
    stride = np.array(_pick(rng, [(2, 2), (2, 2), (_size(rng, 4), _size(rng, 4))]))
    kernel = np.broadcast_to(_pick(rng, [stride, 2 * stride, 3, fields["kernel"]]), 2)
    fields |= {"kernel": kernel, "stride": stride, "padding": "same"}
    if rng.random() < 0.7:
        # Even an input of one pixel keeps an output.
        spare = (kernel - 1) * fields["dilation"]
        before = rng.integers(spare + 1)
        fields |= {"padding": [*before, *rng.integers(spare - before + 1)], "output_padding": rng.integers(stride)}
    fields |= {"weight_layout": _pick(rng, [None, "IOHW", *WEIGHT_LAYOUTS]), "winograd": rng.random() < 0.8}
    return ConvTranspose2d(**fields, out_channels=outputs, groups=groups)


def _im2col(rng: Rng) -> ImageOperator:
    groups = _pick(rng, [1, 1, 2, 3, 4])
    fields = _image(rng, groups * _size(rng, 24)) | _window(rng) | _numbers(rng, 1)
    return Im2Col(**fields, groups=groups, has_bias=rng.random() < 0.5)


def _pooling(rng: Rng) -> ImageOperator:
    channels = _size(rng, 300)
    fields = _image(rng, channels) | _numbers(rng, 1, fixed_point=False)
    return GlobalAvgPool(**fields, **_epilogue(rng, channels, fields))


def _convolution(rng: Rng, inputs: int, outputs: int, fixed_point: bool = True) -> Fields:
    fields = _image(rng, inputs) | _window(rng) | _numbers(rng, 2 ** rng.uniform(-14, -2), fixed_point)
    if isinstance(fields["quant"], Quant):
        fields["weight_dtype"] = dtype = _pick(rng, [fields["dtype"], "int8"])
        scale = 2 ** rng.uniform(-2, 2, outputs if rng.random() < 0.5 else None)
        zero_point = _pick(rng, [np.iinfo(dtype).min + 128, _integer(rng, dtype)])
        fields["quant"] = fields["quant"].replace(weight_scale=scale, weight_zero_point=zero_point)
    if fields["dtype"] == "float16" and rng.random() < 0.5:
        fields["accumulate"] = "float16"
    return fields | _epilogue(rng, outputs, fields) | {"output_layout": _pick(rng, [None, None, *LAYOUTS])}


def _image(rng: Rng, channels: int) -> Fields:
    batch, height, width = _image_size(rng)
    layout = _pick(rng, ["NHWC", *LAYOUTS])
    shape = (batch, height, width, channels) if layout == "NHWC" else (batch, channels, height, width)
    return {"input_shape": shape, "layout": layout, "input_channel_stride": _channel_stride(rng, channels)}


def _image_size(rng: Rng) -> tuple[int, int, int]:
    return _pick(rng, [1, 1, 1, 2, 3]), _size(rng, 40), _size(rng, 70)


def _window(rng: Rng) -> Fields:
    def mostly_one() -> Any:
        return _pick(rng, [1] * 6 + [2, (_size(rng, 4), _size(rng, 4))])

    return {
        "kernel": _pick(rng, [1, 1, 3, 3, 3, 5, (_size(rng, 9), _size(rng, 9)), (_size(rng, 4), _size(rng, 4))]),
        "stride": mostly_one(),
        "dilation": mostly_one(),
        "padding": _pick(rng, ["valid", "same", "same", 1, rng.integers(0, 4, 4)]),
        "ceil_mode": rng.random() < 0.2,
    }


def _numbers(rng: Rng, usual_ratio: float, fixed_point: bool = True) -> Fields:
    dtype = _pick(rng, ["float32"] * 4 + ["float16", "int8", "int8", "uint8", "uint8"] + ["fixed"] * fixed_point)
    if dtype == "fixed":
        dtype = _pick(rng, ["int8", "int16"])
        return {"dtype": dtype, "quant": FixedPoint(int(rng.integers(1, np.iinfo(dtype).bits)))}
    if dtype.startswith("float"):
        return {"dtype": dtype, "quant": None}
    # A power of two makes ties, where the roundings differ.
    ratio = _pick(rng, [usual_ratio * 2 ** rng.uniform(-2, 2)] * 6 + [0.25, 0.5, 2 ** rng.uniform(-40, 12)])
    scale, zero_point = 2.0 ** rng.integers(-6, 0), _integer(rng, dtype)
    quant = Quant(
        input_scale=ratio * scale,
        input_zero_point=_integer(rng, dtype),
        output_scale=scale,
        output_zero_point=zero_point,
        rounding=_pick(rng, ROUNDINGS),
        qmin=min(_integer(rng, dtype), zero_point) if rng.random() < 0.2 else None,
        qmax=max(_integer(rng, dtype), zero_point) if rng.random() < 0.2 else None,
    )
    return {"dtype": dtype, "quant": quant}


def _epilogue(rng: Rng, channels: int, fields: Fields) -> Fields:
    clamp = (_pick(rng, [-math.inf, rng.uniform(-3, 0)]), _pick(rng, [math.inf, rng.uniform(0, 3)]))
    activation: Any = _pick(rng, [None, None, "relu", "relu6", clamp])
    if fields["quant"] is None and rng.random() < 0.4:
        name = _pick(rng, list(UNARY))
        parameters = {"a": rng.uniform(0.5, 2), "b": rng.uniform(-1, 0.5)}
        activation = Activation(name, **{key: parameters[key] for key in UNARY[name].parameters if rng.random() < 0.5})
    return {"activation": activation, "output_channel_stride": _channel_stride(rng, channels)}


def _channel_stride(rng: Rng, channels: int) -> int | None:
    return channels + _size(rng, 20) if rng.random() < 0.2 else None


def _size(rng: Rng, most: int) -> int:
    """From 1 to `most`: half of the draws are uniform, and half favour the smallest."""
    return int(rng.integers(1, most + 1) if rng.random() < 0.5 else (most + 1) ** rng.random())


def _integer(rng: Rng, dtype: str) -> int:
    limits = np.iinfo(dtype)
    return _pick(rng, [limits.min, limits.max, *rng.integers(limits.min, limits.max, 6).tolist()])


def _pick(rng: Rng, options: Sequence[T]) -> T:
    return options[int(rng.integers(len(options)))]
