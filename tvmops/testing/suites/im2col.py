"""Arm Compute Library's im2col tests, and the combinations that it refuses."""

from collections.abc import Iterator

from tvmops.ops import FixedPoint, Im2Col, Quant
from tvmops.ops.image import LAYOUTS
from tvmops.testing.suites.cover import cover
from tvmops.testing.suites.parts import Fields, image, label
from tvmops.testing.testers import Im2ColTester, Tester

_FORMATS: dict[str, Fields] = {
    "f32": {"dtype": "float32"},
    "f16": {"dtype": "float16"},
    "qasymm8": {"dtype": "uint8", "quant": Quant(input_scale=0.5, input_zero_point=10)},
    "qs8": {"dtype": "int8", "quant": Quant(input_scale=0.5, input_zero_point=-10)},
    "fixed8": {"dtype": "int8", "quant": FixedPoint(7)},
    "fixed16": {"dtype": "int16", "quant": FixedPoint(9)},
}
_KERNELS = [(1, 1), (3, 3), (1, 3), (5, 1), (5, 5), (9, 9), (11, 11)]
_WINDOWS: dict[str, Fields] = {
    "plain": {},
    "padded": {"padding": 1},
    "strided": {"stride": 2, "padding": (2, 0, 1, 3)},
    "ceil": {"stride": (3, 2), "ceil_mode": True},
    "dilated": {"dilation": (2, 3), "padding": "same"},
}


def cases(nightly: bool) -> Iterator[Tester]:
    axes = {"layout": LAYOUTS, "groups": (1, 2, 3, 4), "group_channels": (1, 3, 17), "has_bias": (True, False)}
    sizes = {"batch": (1, 2), "size": [(11, 11), (13, 27)], "gap": (0, 3)}
    for row in cover(3 if nightly else 2, format=_FORMATS, kernel=_KERNELS, window=_WINDOWS, **axes, **sizes):
        fields = image(row["batch"], row["size"], row["groups"] * row["group_channels"], row["layout"], row["gap"])
        fields |= _FORMATS[row["format"]] | _WINDOWS[row["window"]]
        op = Im2Col(**fields, kernel=row["kernel"], groups=row["groups"], has_bias=row["has_bias"])
        yield Im2ColTester(op, name=label(row))
    for row in cover(2 if nightly else 1, format=_FORMATS, layout=LAYOUTS):
        op = Im2Col(**image(1, (9, 8), 6, row["layout"]), **_FORMATS[row["format"]], kernel=3, padding=1, groups=2)
        yield Im2ColTester(op, next_shapes=[(2, 5, 19), (1, 1, 1)], name=f"setup/{label(row)}")
