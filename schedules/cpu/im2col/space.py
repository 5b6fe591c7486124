"""Im2col.

Knobs:
    staged    1 if each task first copies its input, with the padding, to its scratch
    pixel_blocks, column_blocks   how many tasks share an image's rows and its columns
"""

import math
from functools import cached_property

from tvmops.ops import Im2Col, Operator, Sweep
from tvmops.ops.geometry import ceil_div
from tvmops.schedules.cpu.facts import WindowAxis, as_one_row
from tvmops.schedules.cpu.space import CpuSpace
from tvmops.schedules.space import Knobs, Work, doublings, options
from tvmops.targets import Target


class Im2ColSpace(CpuSpace):
    op: Im2Col
    algorithm = "im2col"
    version = 1

    @classmethod
    def applies(cls, op: Operator, target: Target) -> bool:
        return isinstance(op, Im2Col)

    @cached_property
    def sweeps(self) -> tuple[Sweep, Sweep]:
        return as_one_row(self.op.input.pixels) if self.op.is_pointwise else self.op.sweeps

    def option_groups(self) -> list[list[Knobs]]:
        op, (rows, columns) = self.op, self.sweeps
        row_bytes, budget = columns.size * op.input.channels * self.itemsize, self.target.core.l2_bytes
        across = doublings(
            row_bytes * rows.reach * 2 // budget, ceil_div(columns.outputs, 32), 2 if rows.size > 1 else 6
        )
        return [
            options("staged", [1] if op.layout == "NCHW" else [1, 0]),
            options("column_blocks", across),
            options("pixel_blocks", doublings(row_bytes * rows.size // across[0] // budget, rows.outputs, 6)),
        ]

    def block_shape(self, knobs: Knobs) -> tuple[int, int]:
        rows, columns = self.sweeps
        return ceil_div(rows.outputs, knobs["pixel_blocks"]), ceil_div(columns.outputs, knobs["column_blocks"])

    def work(self, knobs: Knobs) -> Work:
        op, (rows, columns), (height, width) = self.op, self.sweeps, self.block_shape(knobs)
        tasks = op.input.batch * ceil_div(rows.outputs, height) * ceil_div(columns.outputs, width)
        lines = WindowAxis(rows, height).capacity
        window = lines * WindowAxis(columns, width).capacity * op.input.channels * self.itemsize
        run = op.group_inputs * (columns.taps if knobs["staged"] and op.groups == columns.dilation == 1 else 1)
        runs = math.prod(op.output_shape) / run
        amounts = {
            "stores": runs * ceil_div(run * self.itemsize, self.target.isa.vector_bytes),
            "runs": runs * (1 if knobs["staged"] else 3),
            "staged": knobs["staged"] * tasks * window,
            "staged_rows": knobs["staged"] * tasks * lines * (op.input.channels if op.layout == "NCHW" else 1),
            "tasks": tasks,
        }
        self.read(amounts, op.traffic, op.traffic)
        self.read(amounts, knobs["staged"] * 2 * tasks * window, window)
        return Work(amounts, tasks)
