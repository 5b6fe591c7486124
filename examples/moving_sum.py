"""A new operator and a fast algorithm for it, outside the package. docs/tutorial.md explains each step."""

from functools import cached_property

import numpy as np
from tvm import te

from tvmops import schedules
from tvmops.definition import definition
from tvmops.ops import TypedOperator
from tvmops.ops.base import operator
from tvmops.ops.fields import integer, parsed, refuse
from tvmops.reference import implementation
from tvmops.schedules.cpu.space import CpuSpace
from tvmops.schedules.space import Work, options
from tvmops.schedules.tile.nests import Scatter, registers


@operator
class MovingSum(TypedOperator):
    """The sum of every `width` neighbours along the rows of a float32 matrix."""

    width: int = parsed(integer(1))

    def _check(self):
        if len(self.input_shape) != 2 or self.input_shape[1] < self.width:
            raise refuse("input_shape", self.input_shape, f"a matrix with at least {self.width} columns")
        if self.dtype != "float32":
            raise refuse("dtype", self.dtype, "'float32'")
        super()._check()

    @cached_property
    def output_shape(self):
        return self.input_shape[0], self.input_shape[1] - self.width + 1


@definition.register(MovingSum)
def moving_sum(op, x):
    tap = te.reduce_axis((0, op.width), "tap")
    return te.compute(op.output_shape, lambda row, column: te.sum(x[row, column + tap], axis=tap))


@implementation.register(MovingSum)
def moving_sum_in_numpy(op, x):
    return np.lib.stride_tricks.sliding_window_view(x, op.width, axis=1).sum(-1, "float64").astype(op.dtype)


@schedules.register
class StripSpace(CpuSpace):
    """A task is one row, and a tile is a strip of `vectors` vectors of it."""

    algorithm, version = "strips", 1

    @classmethod
    def applies(cls, op, target):
        return isinstance(op, MovingSum) and op.output_shape[1] >= target.isa.lanes

    def option_groups(self):
        most = self.op.output_shape[1] // self.target.isa.lanes
        return [options("vectors", (count for count in (1, 2, 4, 8) if count <= most))]

    @cached_property
    def prices(self):
        return {"additions": 0.5, "tiles": 4}

    def work(self, knobs):
        rows, columns = self.op.output_shape
        tiles = rows * -(-columns // (knobs["vectors"] * self.target.isa.lanes))
        return Work({"additions": tiles * knobs["vectors"] * self.op.width, "tiles": tiles}, tasks=rows)

    def build(self, program, knobs):
        (x,), (y,), lanes = program.inputs, program.outputs, self.target.isa.lanes
        rows, columns = self.op.output_shape
        strips = program.tiles(columns, knobs["vectors"] * lanes)
        stage = program.stage("strips", rows)
        (row,) = stage.position
        with stage.loop(strips.number) as strip:
            first, tap = stage.let(strips.start(strip)), te.reduce_axis((0, self.op.width), "tap")

            def place(view, vector, lane):
                return view.address((row, first + vector * lanes + lane))

            def total(vector, lane):
                return te.sum(x.tensor[place(x.view, vector, lane) + tap], axis=tap)

            # The sums stay in registers. Only the copy of them goes to memory.
            sums = te.compute((knobs["vectors"], lanes), total, name="sums")
            stored = te.compute(sums.shape, lambda vector, lane: sums[vector, lane], name="stored")
            scatter = Scatter(stored, y.tensor, lambda vector, lane: (place(y.view, vector, lane),))
            stage.emit(scatter, registers(rolled=["tap"]))
