"""An operator's place in a workload."""

from typing import NamedTuple

from tvmops.ops import Operator


class Layer(NamedTuple):
    name: str
    op: Operator
    repeats: int = 1  # how often one pass through the workload runs it
