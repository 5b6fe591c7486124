import pytest
from support.marks import mostly_slow

from tvmops import Conv2d, DepthwiseConv2d, FixedPoint, GlobalAvgPool, Im2Col, Quant, configs

# Every schedule in each of its number formats, on shapes that no tile divides.
_CONV = {"kernel": 3, "padding": 1, "out_channels": 22}
_UINT8 = Quant(input_zero_point=120, weight_zero_point=3, rounding="gemmlowp")
SAMPLES = {
    "conv-f32": Conv2d((2, 7, 5, 12), **_CONV, activation="relu6"),
    "conv-f16": Conv2d((1, 9, 7, 7), **_CONV, dtype="float16", layout="NCHW", stride=2, activation="gelu"),
    "conv-s8": Conv2d((1, 6, 7, 32), **_CONV, dtype="int8", groups=2, quant=Quant(input_zero_point=-3)),
    "conv-u8": Conv2d((1, 6, 7, 6), **_CONV, dtype="uint8", quant=_UINT8, output_channel_stride=25),
    "conv-fixed": Conv2d((1, 3, 6, 7), **_CONV, dtype="int16", quant=FixedPoint(9), layout="NCHW"),
    "depthwise-f16": DepthwiseConv2d((2, 6, 9, 12), kernel=3, padding="same", dtype="float16"),
    "depthwise-s8": DepthwiseConv2d((1, 9, 9, 5), kernel=(2, 5), stride=2, multiplier=3, dtype="int8"),
    "pooling-f32": GlobalAvgPool((3, 37, 31, 10)),
    "pooling-u8": GlobalAvgPool((2, 5, 7, 9), dtype="uint8", layout="NCHW", quant=Quant(rounding="rndna")),
    "im2col-f16": Im2Col((2, 5, 6, 8), kernel=3, padding=1, has_bias=True, dtype="float16"),
    "im2col-u8": Im2Col((1, 4, 6, 5), kernel=2, padding=1, groups=2, layout="NCHW", dtype="uint8"),
}
_FAST = ["conv-f32", "conv-fixed", "depthwise-f16", "depthwise-s8", "pooling-u8", "im2col-f16"]


@pytest.fixture(params=mostly_slow(SAMPLES, fast=_FAST))
def sample(request):
    return SAMPLES[request.param]


@pytest.fixture(scope="session")
def by_algorithm():
    """The legal configs of each algorithm, best guess first. Each set of optional knobs counts as another."""

    def group(op, target):
        found = {}
        for config in configs(op, target):
            found.setdefault((config.algorithm, *dict(config.knobs)), []).append(config)
        return found.values()

    return group
