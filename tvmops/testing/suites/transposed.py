"""Transposed convolution: kernels that are shorter than the stride, as long, and longer, with every other feature."""

from collections.abc import Iterator

from tvmops.ops import ConvTranspose2d
from tvmops.ops.image import LAYOUTS
from tvmops.testing.suites.cover import cover
from tvmops.testing.suites.parts import FORMATS, Fields, image, label
from tvmops.testing.testers import ConvTransposeTester, Tester

# Inputs, outputs and groups.
_CHANNELS = {"dense": (19, 24, 1), "few_filters": (16, 3, 1), "grouped": (12, 10, 2), "depthwise": (17, 17, 17)}
_PADDINGS: dict[str, Fields] = {
    "valid": {},
    "same": {"padding": "same"},
    "uneven": {"padding": (1, 0, 2, 3), "output_padding": (1, 0)},
}
_AXES = {
    "format": [name for name in FORMATS if not name.startswith("fixed")],
    "channels": _CHANNELS,
    "kernel": (1, 2, 3, (4, 5)),
    "stride": (2, (1, 3)),
    "padding": _PADDINGS,
    "layout": LAYOUTS,
}
_NIGHTLY_AXES = {"dilation": (1, 2), "output_layout": LAYOUTS, "gap": (0, 3), "activation": (None, "relu")}


def cases(nightly: bool) -> Iterator[Tester]:
    for row in cover(2, **_AXES, **_NIGHTLY_AXES) if nightly else cover(1, **_AXES):
        name, format, gap = label(row), row.pop("format"), row.pop("gap", 0)
        (inputs, outputs, groups), padding = _CHANNELS[row.pop("channels")], _PADDINGS[row.pop("padding")]
        fields = row | padding | FORMATS[format] | image(2, (7, 10), inputs, row["layout"], gap)
        if format == "qc8":
            fields["quant"] = fields["quant"].replace(weight_scale=[1] * outputs)
        op = ConvTranspose2d(**fields, out_channels=outputs, groups=groups, output_channel_stride=outputs + gap)
        yield ConvTransposeTester(op, derive_scales=not op.is_float, name=name)
