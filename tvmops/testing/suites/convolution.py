"""XNNPACK's convolution tests: one feature in each named case, at sizes that no tile divides."""

import itertools
from collections.abc import Iterator

from tvmops.testing.suites.cover import cover
from tvmops.testing.suites.parts import FORMATS, TWO_IMAGES, VARIATIONS, Fields, convolution
from tvmops.testing.testers import Tester

_FORMATS = list(FORMATS)[:5]
_POINTWISE = {"size": (19, 33), "channels": (23, 19), "kernel": 1}
_3X3 = {"size": (13, 12), "channels": (15, 17), "kernel": 3, "padding": 1}
_GROUPED = {"groups": 2, "channels": (14, 13)}
_DEPTHWISE = _3X3 | {"size": (15, 14), "groups": 27, "channels": (1, 1)}
_5X5 = {"kernel": 5, "padding": 2}
_SIDES = {"top": (1, 0, 0, 0), "left": (0, 1, 0, 0), "bottom": (0, 0, 1, 0), "right": (0, 0, 0, 1)}
_STEPS = {"2": 2, "1x2": (1, 2), "2x1": (2, 1)}

# These also run with each variation, and as setup tests.
_MAIN: dict[str, Fields] = {
    "1x1": _POINTWISE,
    "grouped_1x1": _POINTWISE | _GROUPED,
    "1x1s2": _POINTWISE | {"stride": 2},
    "3x3": _3X3,
    "grouped_3x3": _3X3 | _GROUPED,
    "3x3s2": _3X3 | {"stride": 2},
    "depthwise_3x3": _DEPTHWISE,
}
_OTHERS: dict[str, Fields] = {
    "grouped_1x1s2": _POINTWISE | _GROUPED | {"stride": 2},
    "1x3": _3X3 | {"kernel": (1, 3), "padding": (0, 1)},
    "3x1": _3X3 | {"kernel": (3, 1), "padding": (1, 0)},
    "grouped_1x3": _3X3 | _GROUPED | {"kernel": (1, 3), "padding": (0, 1)},
    "grouped_3x1": _3X3 | _GROUPED | {"kernel": (3, 1), "padding": (1, 0)},
    "3x3_without_padding": _3X3 | {"padding": 0},
    **{f"3x3_with_{side}_padding": _3X3 | {"padding": pads} for side, pads in _SIDES.items()},
    **{
        f"3x3s{name}_with_same_padding_on_{height}x{width}": _3X3
        | {"stride": step, "padding": "same", "size": (height, width)}
        for name, step in _STEPS.items()
        for height, width in ((13, 14), (14, 13))
    },
    **{
        f"{kind}3x3{knob[0]}{name}": shape | {knob: step}
        for kind, shape in (("", _3X3), ("grouped_", _3X3 | _GROUPED), ("depthwise_", _DEPTHWISE))
        for knob in ("stride", "dilation")
        for name, step in _STEPS.items()
        if (kind, knob, name) != ("", "stride", "2")
    },
    "depthwise_1x1": _DEPTHWISE | {"kernel": 1, "padding": 0},
    "depthwise_2x2": _DEPTHWISE | {"kernel": 2},
    "depthwise_5x5": _DEPTHWISE | _5X5,
    "depthwise_5x5s2": _DEPTHWISE | _5X5 | {"stride": 2},
    "depthwise_5x5d2": _DEPTHWISE | _5X5 | {"dilation": 2},
    "depthwise_3x3_with_multiplier": _DEPTHWISE | {"channels": (1, 3)},
    "depthwise_layout_1x1": _DEPTHWISE | {"depthwise": True, "kernel": 1, "padding": 0},
    "depthwise_layout_3x3": _DEPTHWISE | {"depthwise": True},
    "depthwise_layout_5x5": _DEPTHWISE | _5X5 | {"depthwise": True},
    "depthwise_layout_3x3_with_multiplier": _DEPTHWISE | {"depthwise": True, "channels": (1, 3)},
}

_PLANES = {"layout": "NCHW", "weight_layout": "OHWI"}
_NCHW: dict[str, Fields] = {
    "1x1": _POINTWISE | _PLANES | {"sparsity": 0.5},
    "1x1_with_zero_weights": _POINTWISE | _PLANES | {"sparsity": 1},
    "3x3s2_from_nhwc": _3X3 | {"size": (27, 29), "channels": (3, 19), "stride": 2, "output_layout": "NCHW"},
    "depthwise_3x3": _DEPTHWISE | _PLANES,
    "depthwise_3x3_with_zero_weights": _DEPTHWISE | _PLANES | {"sparsity": 1},
    "depthwise_3x3s2": _DEPTHWISE | _PLANES | {"stride": 2},
    "depthwise_3x3s2_with_less_top_padding": _DEPTHWISE | _PLANES | {"stride": 2, "padding": (0, 1, 1, 1)},
    "depthwise_5x5": _DEPTHWISE | _PLANES | _5X5,
    "depthwise_5x5s2": _DEPTHWISE | _PLANES | _5X5 | {"stride": 2},
    "depthwise_5x5s2_with_less_top_padding": _DEPTHWISE | _PLANES | {"kernel": 5, "stride": 2, "padding": (1, 2, 2, 2)},
    "depthwise_layout_3x3": _DEPTHWISE | {"layout": "NCHW", "depthwise": True},
}
_NCHW_SIZES = [(1, 1), (2, 7), (5, 8), (3, 17), (26, 33)]
_SPARSE_CHANNELS = list(itertools.product((1, 2, 16), (1, 3, 8, 21)))


def cases(nightly: bool) -> Iterator[Tester]:
    shapes = _MAIN | _OTHERS
    for turn, (name, shape) in enumerate(shapes.items()):
        for format in _FORMATS if nightly else ("f32", _FORMATS[1 + turn % 4]):
            yield convolution(f"{format}/{name}", format, **shape)
    varied = cover(3 if nightly else 2, shape=_MAIN, variation=VARIATIONS, format=_FORMATS)
    if nightly:
        varied += cover(shape=_OTHERS, variation=VARIATIONS, format=_FORMATS)
    for name, variation, format in (row.values() for row in varied):
        yield convolution(f"{format}/{name}_{variation}", format, **shapes[name] | VARIATIONS[variation])
    for name, format in (row.values() for row in cover(2 if nightly else 1, shape=_MAIN, format=_FORMATS)):
        yield convolution(f"{format}/setup_{name}", format, **_setup(_MAIN[name]))
    yield from _nchw(nightly)


def _nchw(nightly: bool) -> Iterator[Tester]:
    strength = 2 if nightly else 1
    for name, shape in _NCHW.items():
        yield convolution(f"f32/nchw_{name}", "f32", **shape)
        if nightly or name in ("1x1", "depthwise_3x3"):
            yield convolution(f"f32/setup_nchw_{name}", "f32", **_setup(shape))
    for name, variation in (row.values() for row in cover(strength, shape=_NCHW, variation=VARIATIONS)):
        yield convolution(f"f32/nchw_{name}_{variation}", "f32", **_NCHW[name] | TWO_IMAGES | VARIATIONS[variation])
    for name, size in (row.values() for row in cover(strength, shape=_NCHW, size=_NCHW_SIZES)):
        yield convolution(f"f32/nchw_{name}_on_{size[0]}x{size[1]}", "f32", **_NCHW[name] | {"size": size})
    for inputs, outputs in _SPARSE_CHANNELS[:: 1 if nightly else 5]:
        shape = _NCHW["1x1"] | {"channels": (inputs, outputs)}
        yield convolution(f"f32/nchw_1x1_from_{inputs}_to_{outputs}_channels", "f32", **shape)


def _setup(shape: Fields) -> Fields:
    """The same shape again; a larger and a smaller batch, height and width; the two swapped; and one pixel."""
    height, width = shape["size"]
    batches = [(batch, height, width) for batch in (2, 3, 1)]
    sizes = [
        (height + 3, width),
        (height - 5, width),
        (height, width + 5),
        (height, width - 3),
        (width, height),
        (1, 1),
    ]
    return shape | {"batch": 2, "next_shapes": batches + [(2, *size) for size in sizes]}
