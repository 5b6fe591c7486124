"""How tiles cover an axis that their size need not divide."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tvmops.ops.geometry import Extent, ceil_div, maximum, minimum, unravel


def power_of_two_below(limit: int) -> int:
    """The greatest power of two that is at most `limit`."""
    return 1 << (limit.bit_length() - 1)


class Tiles(NamedTuple):
    """Tiles of one size, at most the extent. The last is moved back to end at the edge, so none needs a mask.

    Where it overlaps its neighbour, the same values are written twice.
    """

    extent: Extent
    size: int

    @property
    def number(self) -> Extent:
        return ceil_div(self.extent, self.size)

    @property
    def may_overlap(self) -> bool:
        return self.size > 1 and not (isinstance(self.extent, int) and self.extent % self.size == 0)

    def start(self, tile: Extent) -> Extent:
        return minimum(tile * self.size, self.extent - self.size) if self.may_overlap else tile * self.size

    def blocks(self, limit: int) -> "Blocks":
        return Blocks(self.number, limit, self.may_overlap)


@dataclass(frozen=True)
class Blocks:
    """Runs of about `limit` units, as even as can be, with the longer ones last. A task takes one run.

    Tiles that overlap stay in one block, so that no two threads write one element: they form a unit of
    `unit_tiles`, or they are the last two units and `joined_tail` is set.
    """

    units: Extent
    limit: int
    joined_tail: bool = False
    unit_tiles: int = 1

    @cached_property
    def number(self) -> Extent:
        if self.joined_tail and self.limit == 1:
            return maximum(self.units - 1, 1)
        return ceil_div(self.units, self.limit)

    @property
    def capacity(self) -> int:
        """No block has more tiles."""
        if isinstance(self.units, int):
            return ceil_div(self.units, self.number) * self.unit_tiles
        return max(self.limit, 1 + self.joined_tail) * self.unit_tiles

    @property
    def _are_even(self) -> bool:
        return isinstance(self.units, int) and self.units % self.number == 0

    def first(self, block: Extent) -> Extent:
        longer_before = 0 if self._are_even else maximum(block - (self.number - self.units % self.number), 0)
        return (block * (self.units // self.number) + longer_before) * self.unit_tiles

    def length(self, block: Extent) -> Extent:
        return self.capacity if self._are_even else self.first(block + 1) - self.first(block)


@dataclass(frozen=True)
class FilterTiles:
    """Output channels in tiles of `vectors` × `lanes`.

    Where a vector has room for several whole groups, it holds them, and a tile spans groups. Otherwise a tile lies
    in one group, and its lanes past the group's end have zero weights.
    """

    groups: int
    group_outputs: int
    vectors: int
    machine_lanes: int

    @cached_property
    def vector_groups(self) -> int:
        return max(min(self.machine_lanes // self.group_outputs, self.groups), 1)

    @property
    def spans_groups(self) -> bool:
        return self.vector_groups > 1

    @property
    def lanes(self) -> int:
        return self.vector_groups * self.group_outputs if self.spans_groups else self.machine_lanes

    @property
    def most_vectors(self) -> int:
        return self.groups // self.vector_groups if self.spans_groups else ceil_div(self.group_outputs, self.lanes)

    @cached_property
    def cover(self) -> Tiles:
        """Of the groups, or of one group's channels."""
        if self.spans_groups:
            return Tiles(self.groups, self.vectors * self.vector_groups)
        return Tiles(self.group_outputs, min(self.vectors * self.lanes, self.group_outputs))

    @property
    def width(self) -> int:
        """Real channels in a tile."""
        return self.vectors * self.lanes if self.spans_groups else self.cover.size

    @property
    def number(self) -> int:
        return self.cover.number * (1 if self.spans_groups else self.groups)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.number, self.vectors, self.lanes

    def blocks(self, limit: int) -> Blocks:
        if self.spans_groups or self.groups == 1:
            return self.cover.blocks(limit)
        unit = self.cover.number if self.cover.may_overlap else 1
        return Blocks(self.number // unit, ceil_div(limit, unit), unit_tiles=unit)

    def first_group(self, tile: Extent) -> Extent:
        return self.cover.start(tile) if self.spans_groups else unravel(tile, self.groups, self.cover.number)[0]

    def first_channel(self, tile: Extent) -> Extent:
        within = 0 if self.spans_groups else self.cover.start(unravel(tile, self.groups, self.cover.number)[1])
        return self.first_group(tile) * self.group_outputs + within

    def groups_under(self, tiles: int) -> int:
        """The most groups that so many neighbouring tiles touch."""
        if self.spans_groups:
            return min(tiles * self.cover.size, self.groups)
        return min(ceil_div(tiles - 1, self.cover.number) + 1, self.groups)
