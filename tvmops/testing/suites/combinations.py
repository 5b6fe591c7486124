"""Every feature combines with every other, also where the upstream libraries refuse."""

from collections.abc import Iterator

from tvmops.ops.convolution.spec import WEIGHT_LAYOUTS
from tvmops.ops.functions import UNARY
from tvmops.ops.image import LAYOUTS
from tvmops.ops.quantization import ROUNDINGS
from tvmops.testing.suites.cover import cover
from tvmops.testing.suites.parts import FORMATS, Fields, convolution, label
from tvmops.testing.suites.pooling import pooling
from tvmops.testing.testers import Tester

_GROUPINGS: dict[str, Fields] = {
    "dense": {"channels": (11, 19)},
    "grouped": {"channels": (5, 6), "groups": 3},
    "depthwise": {"channels": (1, 1), "groups": 19, "depthwise": True},
    "multiplier": {"channels": (1, 2), "groups": 9, "depthwise": True},
}
_WINDOWS: dict[str, Fields] = {
    "1x1": {"kernel": 1},
    "3x3": {"kernel": 3},
    "2x5_dilated": {"kernel": (2, 5), "dilation": (3, 2)},
    "larger_than_the_input": {"kernel": (11, 7), "size": (4, 5)},
}
_PADDINGS: dict[str, Fields] = {
    "valid": {},
    "same": {"padding": "same"},
    "uneven": {"padding": (0, 3, 2, 1)},
    "ceil": {"padding": 1, "ceil_mode": True},
}
_LAYERS: dict[str, Fields] = {
    "1x1": _GROUPINGS["dense"] | {"kernel": 1},
    "3x3": {"channels": (32, 35), "kernel": 3, "padding": 1},
    "depthwise": _GROUPINGS["depthwise"] | {"kernel": 3, "padding": 1},
    "nchw": _GROUPINGS["dense"] | {"kernel": 3, "layout": "NCHW"},
}
_HALF_LAYERS = _LAYERS | {"long_1x1": {"channels": (403, 19), "kernel": 1}}
_SIZE: Fields = {"size": (10, 21)}


def cases(nightly: bool) -> Iterator[Tester]:
    yield from _features(3 if nightly else 2)
    strength = 2 if nightly else 1
    activations = [name for name in UNARY if name != "identity"]
    for row in cover(strength, activation=activations, format=("f32", "f16"), layer=_LAYERS):
        yield convolution(label(row), **_SIZE | _LAYERS[row.pop("layer")], **row)
    for row in cover(1, activation=activations[:: 1 if nightly else 4], dtype=("float32", "float16"), layout=LAYOUTS):
        yield pooling(f"pooling,{label(row)}", **row)
    for row in cover(strength + 1, rounding=ROUNDINGS, format=("qs8", "qc8", "qu8", "u8s8"), layer=_LAYERS):
        yield convolution(label(row), **_SIZE | _LAYERS[row.pop("layer")], **row)
    for row in cover(strength, layer=_HALF_LAYERS, activation=(None, "relu6", "swish"), stride=(1, 2)):
        name, fields = f"accumulate=float16,{label(row)}", _SIZE | _HALF_LAYERS[row.pop("layer")]
        yield convolution(name, "f16", accumulate="float16", **fields, **row)
    for row in cover(strength, sparsity=(0.5, 0.8, 0.95), layout=LAYOUTS, output_layout=LAYOUTS, stride=(1, 2)):
        yield convolution(label(row), "f32", (14, 15), (67, 45), kernel=1, activation="relu", **row)


def _features(strength: int) -> Iterator[Tester]:
    axes = {"layout": LAYOUTS, "output_layout": LAYOUTS, "stride": [(1, 1), (2, 3)], "gaps": [(0, 0), (3, 5)]}
    tables = {"grouping": _GROUPINGS, "window": _WINDOWS, "padding": _PADDINGS}
    for row in cover(strength, format=FORMATS, **tables, **axes, weight_layout=WEIGHT_LAYOUTS):
        name, fields = label(row), dict(_SIZE)
        for axis, table in tables.items():
            fields |= table[row.pop(axis)]
        if "depthwise" in fields:
            del row["weight_layout"]
        yield convolution(name, batch=2, **fields, **row)
