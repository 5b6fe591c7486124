"""Arm Compute Library's native depthwise tests. Its vector width N0 is a schedule knob here, so configs are drawn."""

from collections.abc import Iterator

from tvmops.ops import DepthwiseConv2d
from tvmops.testing.suites.cover import cover
from tvmops.testing.suites.parts import label
from tvmops.testing.testers import DepthwiseTester, Tester

_SMALL = {"batch": (1, 2), "height": (19,), "width": (1, 33), "channels": (15, 16), "kernel": [(1, 1), (3, 1), (5, 5)]}
_LARGE = {
    "batch": (1, 3),
    "height": (39, 43),
    "width": (53, 47),
    "channels": (33, 19, 32),
    "kernel": [(5, 3), (1, 5), (7, 1), (7, 9)],
}
_BOTH = {
    "dtype": ("float32", "float16"),
    "multiplier": (1, 3),
    "dilation": (1, 3),
    "stride": [(1, 1), (2, 3)],
    "padding": ("same", "valid"),
    "activation": [None, (0.5, 6)],
    "config": ("chosen", "random"),
}


def cases(nightly: bool) -> Iterator[Tester]:
    for row in cover(3, **_LARGE if nightly else _SMALL, **_BOTH):
        name, at_random = label(row), row.pop("config") == "random"
        shape = [row.pop(axis) for axis in ("batch", "height", "width", "channels")]
        yield DepthwiseTester(DepthwiseConv2d(shape, **row), at_random=at_random, name=name)
