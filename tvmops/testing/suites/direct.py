"""Arm Compute Library's direct convolution tests: NCHW, with square kernels and symmetric padding."""

from collections.abc import Iterator

from tvmops.ops import Conv2d, FixedPoint, Quant
from tvmops.testing.suites.cover import cover
from tvmops.testing.suites.parts import Fields, label
from tvmops.testing.testers import DirectConvolutionTester, Tester

_SHAPES = [(1, 3, 35, 35), (1, 3, 37, 32), (4, 3, 37, 32), (8, 3, 37, 32), (8, 8, 35, 33)]
_FIXED_POINT_SHAPES = [(1, 3, 13, 11), (1, 3, 27, 7)]
_STRIDES = [(1, 1), (1, 2), (2, 1), (2, 2)]
_FILTERS = (1, 4, 8, 16)
_KERNELS = [(kernel, y, x) for kernel in (1, 3, 5) for y in range(kernel // 2 + 1) for x in range(kernel // 2 + 1)]


def _asymmetric(zero_point: int) -> Fields:
    scales = {f"{tensor}_scale": 2 / 255 for tensor in ("input", "weight", "output")}
    zero_points = {f"{tensor}_zero_point": zero_point for tensor in ("input", "weight", "output")}
    return {"dtype": "uint8", "quant": Quant(**scales, **zero_points, rounding="gemmlowp")}


_FORMATS = {
    "f32": {"dtype": "float32"},
    "f16": {"dtype": "float16"},
    "qasymm8_10": _asymmetric(10),
    "qasymm8_127": _asymmetric(127),
}
_FIXED_POINT = {
    f"qs{width}_{bits}": {"dtype": f"int{width}", "quant": FixedPoint(bits)}
    for width in (8, 16)
    for bits in range(2, width - 1)
}


def cases(nightly: bool) -> Iterator[Tester]:
    axes = {"stride": _STRIDES, "filters": _FILTERS}
    rows = cover(3 if nightly else 2, format=_FORMATS, shape=_SHAPES, kernel_and_pads=_KERNELS, **axes)
    rows += cover(
        2 if nightly else 1, format=_FIXED_POINT, shape=_FIXED_POINT_SHAPES, kernel_and_pads=_KERNELS[:5], **axes
    )
    for row in rows:
        kernel, *pads = row["kernel_and_pads"]
        fields = (_FORMATS | _FIXED_POINT)[row["format"]] | {"kernel": kernel, "padding": pads, "stride": row["stride"]}
        op = Conv2d(row["shape"], layout="NCHW", out_channels=row["filters"], **fields)
        yield DirectConvolutionTester(op, name=label(row))
