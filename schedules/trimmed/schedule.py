"""Runs a convolution without its idle taps, on the weights of the whole kernel."""

import copy

from tvmops.definition.primitives import Expr, TeTensor
from tvmops.ops import Convolution
from tvmops.ops.geometry import unravel
from tvmops.schedules.space import Knobs
from tvmops.schedules.tile.program import Picked, Program
from tvmops.schedules.trimmed.space import TrimmedSpace, idle_taps, without_idle_taps


def build(program: Program, space: TrimmedSpace, knobs: Knobs) -> None:
    if program.shape:
        space.build_like(program, space.untrimmed, knobs)
        return
    assert isinstance(program.op, Convolution)
    op, smaller = program.op, without_idle_taps(program.op)
    firsts = op.weight_index(0, *(idle_taps(axis)[0] for axis in op.sweeps), 0)  # type: ignore[call-arg]

    def place(index: Expr) -> Expr:
        digits = unravel(index, *smaller.weight_shape)
        return op.parameters["weights"].address([digit + first for digit, first in zip(digits, firsts, strict=True)])

    def parameter(name: str) -> TeTensor:
        return Picked(program.parameter("weights"), place) if name == "weights" else program.parameter("bias")

    # The copy shares the program's buffers and stages.
    trimmed = copy.copy(program)
    vars(trimmed).update(op=smaller, parameter=parameter)
    space.lead.build(trimmed, knobs)
