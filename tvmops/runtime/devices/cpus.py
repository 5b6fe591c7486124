"""Lists of CPUs, as taskset and Linux write them."""

import re
from collections.abc import Iterable

from tvmops.ops.fields import refuse

Cpus = str | int | Iterable[int] | None
_CPU_SET_SIZE = 1024


def parse_cpus(cpus: Cpus) -> list[int]:
    """The numbers in "0,2,4-7" or in a list, sorted. None gives none."""
    if cpus is None:
        return []
    text = cpus if isinstance(cpus, str) else ",".join(map(str, cpus)) if isinstance(cpus, Iterable) else str(cpus)
    numbers: set[int] = set()
    for item in text.split(","):
        match = re.fullmatch(r"([0-9]{1,4})(?:-([0-9]{1,4}))?", item.strip())
        if not match or not int(match[1]) <= int(match[2] or match[1]) < _CPU_SET_SIZE:
            raise refuse("cpus", cpus, f"CPU numbers below {_CPU_SET_SIZE}, such as '4-7' or '0,2'")
        numbers.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return sorted(numbers)
