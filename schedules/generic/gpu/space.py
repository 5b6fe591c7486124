"""The generic GPU schedule, which takes any TE definition.

Knobs. All but the first are upper limits, which the schedule lowers where the definition has no use for more:
    items     in a work-group
    lanes     neighbouring outputs of a work item, which it loads and stores as a vector
    rows      of a work item's tile, where rows of a reduction share their loads
    sharing   work items that share one long reduction
"""

import itertools
from collections.abc import Iterator

from tvmops.ops import Operator
from tvmops.ops.geometry import ceil_div
from tvmops.schedules.gpu.space import Effort, GpuSpace, Grid
from tvmops.schedules.space import Knobs
from tvmops.targets import Target


class GenericGpuSpace(GpuSpace):
    algorithm, version, is_fallback = "generic", 1, True

    @classmethod
    def applies(cls, op: Operator, target: Target) -> bool:
        return True

    def candidates(self) -> Iterator[Knobs]:
        usual = self.gpu.usual_items
        tiles = itertools.product(dict.fromkeys((usual, 32, 64, 256)), (4, 2, 1), (4, 8, 1))
        for (items, lanes, rows), is_shared in itertools.product(tiles, (True, False)):
            yield {"items": items, "lanes": lanes, "rows": rows, "sharing": items if is_shared else 1}

    def best_guess(self, threads: int) -> Knobs:
        return next(iter(self))

    def grid(self, knobs: Knobs) -> Grid:
        """About that of its last launch."""
        tile = knobs["lanes"] * knobs["rows"]
        groups = ceil_div(self.op.outputs[0].elements, knobs["items"] * knobs["lanes"])
        return Grid(groups, knobs["items"], tile + 8, 16 * knobs["sharing"])

    def effort(self, knobs: Knobs) -> Effort:
        """No more than enough to rank it below any fast algorithm, since it cannot see the definition."""
        steps = knobs["lanes"] * (1 + self.op.flop / self.op.outputs[0].elements)
        return Effort(40 + 8 * steps, steps * self.gpu.warp, steps * knobs["items"] * self.itemsize, steps)
