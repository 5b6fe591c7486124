"""Small subsets of a cross product that still hold every combination of a few axes."""

import itertools
from collections.abc import Iterable
from typing import Any

Choice = tuple[int, int]  # an axis, and the position of one of its values


def cover(strength: int = 2, /, **axes: Iterable[Any]) -> list[dict[str, Any]]:
    """Rows in which any `strength` axes take all their combinations of values: by default, a pairwise cover.

    It is greedy and deterministic. Each row starts from a missing combination, and adds the most others that it can.
    """
    values = [list(axis) for axis in axes.values()]
    choices = [[(axis, position) for position in range(len(options))] for axis, options in enumerate(values)]
    strength = min(strength, len(values))
    # The largest combinations set the number of rows, so they go first.
    choices.sort(key=len, reverse=True)
    missing = {
        frozenset(combination): None
        for some in itertools.combinations(choices, strength)
        for combination in itertools.product(*some)
    }
    rows: list[dict[str, Any]] = []
    while missing:
        row: list[Choice] = sorted(next(iter(missing)))
        for options in choices:
            if not any(choice in row for choice in options):
                partners = [frozenset(some) for some in itertools.combinations(row, strength - 1)]
                gains = {option: sum(some | {option} in missing for some in partners) for option in options}
                # Ties rotate, so that no value is favoured once its combinations are covered.
                turn = len(rows) % len(options)
                row.append(max(options[turn:] + options[:turn], key=gains.__getitem__))
        for combination in itertools.combinations(row, strength):
            missing.pop(frozenset(combination), None)
        rows.append({name: values[axis][position] for name, (axis, position) in zip(axes, sorted(row), strict=True)})
    return rows
