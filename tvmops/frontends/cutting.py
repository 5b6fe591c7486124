"""Which part of a file's graph lies between named tensors."""

from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple, TypeVar

from tvmops.ops.fields import each, refuse

Key = TypeVar("Key", bound=Hashable)


class Cut(NamedTuple):
    """Tensors that become inputs and outputs. Without outputs, the file's own stay, as do its inputs that are read."""

    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return any(self)


def tensor_names(name: str, value: object) -> tuple[str, ...]:
    names = () if value is None else each(lambda _, item: item)(name, value)
    if not all(isinstance(item, str) for item in names) or len(set(names)) < len(names):
        raise refuse(name, value, "a list of different tensors' names")
    return names


def needed_part(
    nodes: Sequence[tuple[Sequence[Key], Sequence[Key]]], inputs: Collection[Key], outputs: Collection[Key]
) -> tuple[list[int], set[Key]]:
    """The positions of the nodes that compute `outputs` from `inputs`, and all tensors that are read on the way.

    Each node is given as what it reads and what it writes.
    """
    producers = {key: position for position, (_, written) in enumerate(nodes) for key in written if key not in inputs}
    kept, read, pending = set(), set(outputs), list(outputs)
    while pending:
        if (position := producers.get(pending.pop())) is not None and position not in kept:
            kept.add(position)
            read.update(nodes[position][0])
            pending += nodes[position][0]
    return sorted(kept), read
