"""What the suites build their cases from."""

from collections.abc import Mapping
from typing import Any

from tvmops.ops import Conv2d, Convolution, DepthwiseConv2d, FixedPoint, Image, Quant
from tvmops.testing.testers import ConvolutionTester, Tester

Fields = dict[str, Any]

# The number formats of convolutions. The first five are XNNPACK's, with its zero points. Scales are derived.
FORMATS: dict[str, Fields] = {
    "f32": {"dtype": "float32"},
    "f16": {"dtype": "float16"},
    "qs8": {"dtype": "int8", "quant": Quant(input_zero_point=-1)},
    "qc8": {"dtype": "int8", "quant": Quant(input_zero_point=-1)},
    "qu8": {"dtype": "uint8", "quant": Quant(input_zero_point=127, weight_zero_point=127)},
    "u8s8": {"dtype": "uint8", "weight_dtype": "int8", "quant": Quant(input_zero_point=127)},
    "fixed8": {"dtype": "int8", "quant": FixedPoint(4)},
    "fixed16": {"dtype": "int16", "quant": FixedPoint(10)},
}

# Each changes one thing in a case. `gaps` are the spare channels of the input and of the output.
VARIATIONS: dict[str, Fields] = {
    "with_qmin": {"qmin": 128},
    "with_qmax": {"qmax": 128},
    "with_input_stride": {"gaps": (5, 0)},
    "with_output_stride": {"gaps": (0, 10)},
    "without_bias": {"has_bias": False},
    "with_batch": {"batch": 3},
}
# Channel strides show in NCHW, and in the output of pooling, only between the images of a batch.
TWO_IMAGES: Fields = {"batch": 2}
_TESTER_OPTIONS = ("qmin", "qmax", "has_bias", "next_shapes", "at_random")


def image(batch: int, size: tuple[int, int], channels: int, layout: str = "NHWC", gap: int = 0) -> Fields:
    """The fields that describe an operator's input."""
    shape = Image(batch, *size, channels, layout, channels).shape
    return {"input_shape": shape, "layout": layout, "input_channel_stride": channels + gap}


def take_tester_options(fields: Fields) -> Fields:
    return {name: fields.pop(name) for name in _TESTER_OPTIONS if name in fields}


def convolution(
    name: str,
    format: str,
    size: tuple[int, int],
    channels: tuple[int, int],
    *,
    groups: int = 1,
    depthwise: bool = False,
    batch: int = 1,
    layout: str = "NHWC",
    gaps: tuple[int, int] = (0, 0),
    rounding: str = "fp32",
    **fields: Any,
) -> Tester:
    """`channels` are one group's inputs and outputs. Other keywords go to the operator or to the tester."""
    options, outputs = take_tester_options(fields), groups * channels[1]
    fields |= FORMATS[format] | image(batch, size, groups * channels[0], layout, gaps[0])
    fields["output_channel_stride"] = outputs + gaps[1]
    if quantized := isinstance(fields.get("quant"), Quant):
        scale = [1] * outputs if format == "qc8" else 1
        fields["quant"] = fields["quant"].replace(weight_scale=scale, rounding=rounding)
    op: Convolution
    if depthwise:
        op = DepthwiseConv2d(**fields, multiplier=channels[1])
    else:
        op = Conv2d(**fields, out_channels=outputs, groups=groups)
    return ConvolutionTester(op, derive_scales=quantized, name=name, **options)


def label(row: Mapping[str, Any]) -> str:
    """A row of a cover, as a case's name."""
    return ",".join(
        f"{axis}={'x'.join(map(str, value)) if isinstance(value, tuple) else value}" for axis, value in row.items()
    )
