"""XNNPACK's global average pooling tests. Rows per pass is a schedule knob here, so some configs are drawn."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tvmops.ops import GlobalAvgPool
from tvmops.ops.image import LAYOUTS
from tvmops.ops.quantization import ROUNDINGS
from tvmops.testing.suites.cover import cover
from tvmops.testing.suites.parts import TWO_IMAGES, VARIATIONS, Fields, image, label, take_tester_options
from tvmops.testing.testers import GlobalAvgPoolTester, Tester

_DTYPES = ("float32", "float16", "int8", "uint8")
# Around one, two and several passes of seven rows, and around one and several vectors.
_ROWS = (1, 2, 3, 5, 7, 8, 14, 15, 29, 49)
_CHANNELS = (1, 7, 8, 9, 16, 17, 40, 131)
_VARIATIONS = {name: fields for name, fields in VARIATIONS.items() if name != "without_bias"}
# Zero points count from the dtype's least value.
_QUANTIZATION = {"input_scale": 1.25, "output_scale": 0.75, "input_zero_point": 121, "output_zero_point": 133}
_SWEEPS = [
    *((scale, value) for scale in ("input_scale", "output_scale") for value in (0.01, 0.314, 9.87, 97.4)),
    *((zero_point, value) for zero_point in ("input_zero_point", "output_zero_point") for value in (0, 51, 204, 255)),
]


def pooling(
    name: str,
    dtype: str,
    rows: int = 15,
    channels: int = 19,
    layout: str = "NHWC",
    batch: int = 1,
    gaps: tuple[int, int] = (0, 0),
    quant: Fields | None = None,
    **fields: Any,
) -> Tester:
    options = take_tester_options(fields)
    if "int" in dtype:
        fields["quant"] = _QUANTIZATION | {"rounding": "rndna"} | (quant or {})
        for zero_point in ("input_zero_point", "output_zero_point"):
            fields["quant"][zero_point] += np.iinfo(dtype).min
    fields |= image(batch, (1, rows), channels, layout, gaps[0])
    op = GlobalAvgPool(**fields, dtype=dtype, output_channel_stride=channels + gaps[1])
    return GlobalAvgPoolTester(op, name=name, **options)


def cases(nightly: bool) -> Iterator[Tester]:
    strength, quantized, passes = 2 if nightly else 1, _DTYPES[2:], (7, 15)
    axes = {"dtype": _DTYPES, "layout": LAYOUTS, "at_random": (False, True)}
    sizes = {"rows": _ROWS, "channels": _CHANNELS} if nightly else {"rows": _ROWS[::2], "channels": _CHANNELS[1::2]}
    for row in cover(**sizes, **axes):
        yield pooling(label(row), **row)
    for row in cover(strength + 1, variation=_VARIATIONS, dtype=_DTYPES, rows=passes, layout=LAYOUTS):
        yield pooling(label(row), **TWO_IMAGES | _VARIATIONS[row.pop("variation")], **row)
    for row in cover(strength, sweep=_SWEEPS, dtype=quantized, rows=passes):
        yield pooling(label(row), quant=dict([row.pop("sweep")]), **row)
    for row in cover(strength, rounding=ROUNDINGS, dtype=quantized, rows=(4, 49)):
        yield pooling(label(row), quant={"rounding": row.pop("rounding"), "output_scale": 1.25}, channels=131, **row)
    for row in cover(strength, dtype=_DTYPES, layout=LAYOUTS):
        shapes = [(1, 1, rows) for rows in range(1, 30)] + [(3, 17, 19)]
        yield pooling(f"setup/{label(row)}", next_shapes=shapes, **row)
        yield pooling(f"million_rows/{label(row)}", rows=1_000_003, channels=3, **row)
