"""An operator's place in a workload."""

from typing import NamedTuple

from tvmops.ops import ImageOperator


class Layer(NamedTuple):
    name: str
    op: ImageOperator
    repeats: int = 1  # how often one pass through the workload runs it
