"""Lays buffers out in one block of memory, where those that are never alive together may overlap."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from tvmops.backends.manifest import ALIGNMENT
from tvmops.ops.geometry import round_up

Name = TypeVar("Name", bound=Hashable)


class Life(NamedTuple):
    """A buffer's bytes, and the first and last step that touch it."""

    size: int
    first: int
    last: int


def lay_out(lives: Mapping[Name, Life]) -> tuple[dict[Name, int], int]:
    """Each buffer's offset, and the block's size. The largest go first, each into the lowest gap that holds it."""
    offsets: dict[Name, int] = {}
    alive: dict[int, list[tuple[int, int]]] = {}
    for name, life in sorted(lives.items(), key=lambda item: -item[1].size):
        steps, start = range(life.first, life.last + 1), 0
        for begin, end in sorted({span for step in steps for span in alive.get(step, ())}):
            if start + life.size <= begin:
                break
            start = max(start, end)
        offsets[name] = start
        for step in steps:
            alive.setdefault(step, []).append((start, start + round_up(life.size, ALIGNMENT)))
    return offsets, max((end for spans in alive.values() for _, end in spans), default=0)


def side_by_side(sizes: list[int]) -> tuple[list[int], int]:
    """The aligned offsets of buffers that are all alive together, and the end of the last."""
    offsets, end = [], 0
    for size in sizes:
        offsets.append(round_up(end, ALIGNMENT))
        end = offsets[-1] + size
    return offsets, end


def flat_layout(buffers: Sequence[tuple[int, int]]) -> tuple[list[int], int]:
    """Where tensors of (bytes, bytes of an element) lie in the one buffer that a device is sent, and its size."""
    offsets, size = side_by_side([size for size, _ in buffers])
    # A buffer that ends at a guard page is aligned only as far as its size is, and Armv7 traps on a misaligned float.
    return offsets, round_up(size, max(itemsize for _, itemsize in buffers))
