"""Writes the sizes of a resizable kernel as C, so that C need not know any operator's geometry."""

from collections.abc import Sequence
from functools import reduce

from tvm import tirx

from tvmops.backends.manifest import Size
from tvmops.ops.geometry import Extent

_FORMS = {
    tirx.Add: "({} + {})",
    tirx.Sub: "({} - {})",
    tirx.Mul: "({} * {})",
    tirx.FloorDiv: "floor_div({}, {})",
    tirx.FloorMod: "floor_mod({}, {})",
    tirx.Min: "min_of({}, {})",
    tirx.Max: "max_of({}, {})",
    tirx.GE: "({} >= {})",
    tirx.LE: "({} <= {})",
    tirx.And: "({} && {})",
}


def c_size(extent: Extent) -> Size:
    if isinstance(extent, int):
        return extent
    if isinstance(extent, tirx.IntImm):
        return extent.value
    if isinstance(extent, tirx.Var):
        return extent.name
    if isinstance(extent, tirx.Cast):
        return c_size(extent.value)
    return _FORMS[type(extent)].format(c_size(extent.a), c_size(extent.b))


def largest(extents: Sequence[Extent]) -> Size:
    sizes = list(dict.fromkeys(map(c_size, extents)))
    fixed: Size = max((size for size in sizes if isinstance(size, int)), default=0)
    return reduce(_FORMS[tirx.Max].format, (size for size in sizes if isinstance(size, str)), fixed)
