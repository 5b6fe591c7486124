"""Runs each part of a transposed convolution through its own algorithm, and sends its tiles to their places."""

import math
from collections.abc import Callable
from contextlib import nullcontext

from tvm import te, tirx

from tvmops.definition.primitives import Expr, TeTensor, one_of
from tvmops.definition.windows import padding_of
from tvmops.ops import ConvTranspose2d, Image, View
from tvmops.ops.geometry import Extent, unravel
from tvmops.schedules.cpu.layouts import arguments, working_in
from tvmops.schedules.cpu.window import copy_any_run
from tvmops.schedules.phases.parts import Part, Phases, parts_of
from tvmops.schedules.phases.space import PhasedSpace, as_computed
from tvmops.schedules.space import Knobs
from tvmops.schedules.tile.nests import Scatter
from tvmops.schedules.tile.program import Picked, Program, Stored
from tvmops.schedules.tile.staging import StoredImage


def build(program: Program, space: PhasedSpace, knobs: Knobs) -> None:
    assert isinstance(program.op, ConvTranspose2d)
    op = as_computed(program.op, program.target)
    with nullcontext(arguments(program)) if program.target.api else working_in("NHWC", program) as (source, result):
        for part in parts_of(op):
            own = _PartProgram(program, part, source if part.has_taps else _zeros(program), result)
            space.build_like(own, space.spaces_of(part.op, program.target), knobs)


def _zeros(program: Program) -> StoredImage:
    """An input of one channel."""
    assert isinstance(program.op, ConvTranspose2d)
    image, zero = Image.dense(*program.input[:3], 1), padding_of(program.op)
    zeros, stage = program.buffer("shared", "zeros", (image.size,), program.op.dtype), program.stage("zeros", 1)
    copy_any_run(stage, stage.let(image.size), program.target.isa.lanes, lambda *_: zero, zeros, 0)
    return StoredImage(zeros, image)


class _PartProgram(Program):
    """Adds its buffers and stages to `whole`. To an algorithm it is a convolution with a dense output of its own."""

    def __init__(self, whole: Program, part: Part, source: StoredImage, result: StoredImage) -> None:
        assert isinstance(whole.op, ConvTranspose2d)
        vars(self).update(vars(whole))
        self._whole, self._transposed, self._part, self._result = whole, whole.op, part, result.image
        self.op, self.input, self.output = part.op, source.image, part.op.output_for(source.image)
        self.inputs, self.outputs = (
            [Stored(tensor, View(image.shape, part.op.dtype, image.strides))]
            for tensor, image in (source, (result.tensor, self.output))
        )

    def parameter(self, name: str) -> TeTensor:
        op, (part, rows, columns) = self._transposed, self._part

        def tap(phases: Phases, phase: Expr, turn: Expr) -> Expr:
            return one_of(phase, list(map(tirx.convert, phases.last_taps))) - turn * phases.axis.period

        def weight(index: Expr) -> Expr:
            if not self._part.has_taps:
                return 0
            row, column, k, ky, kx, c = unravel(index, rows.number, columns.number, op.filters, *part.weight_shape[1:])
            return op.parameters["weights"].address(op.weight_index(k, tap(rows, row, ky), tap(columns, column, kx), c))

        if name == "weights":
            return Picked(self._whole.parameter("weights"), weight)
        return Picked(self._whole.parameter("bias"), lambda k: k % op.filters)

    def with_epilogue(self, scatter: Scatter, reads_first: bool = False) -> Scatter:
        if scatter.into is not self.outputs[0].tensor:
            return scatter
        values, into, place, where = _in_pieces(scatter, self._unbroken_channels)
        channel_step = self._result.offset(0, 0, 0, 1)

        def first_lane(index: tuple[Expr, ...]) -> Expr:
            (offset,) = place(*index[:-1], 0)
            return tirx.convert(offset)

        def is_stored(*index: Expr) -> Expr:
            return te.all(*self._tests(first_lane(index)), *([where(*index)] if where else []))

        def moved(*index: Expr) -> tuple[Expr]:
            return (self._address(first_lane(index)) + index[-1] * channel_step,)

        is_guarded = where or self._tests(tirx.const(0, "int32"))
        return self._whole.with_epilogue(Scatter(values, into, moved, is_stored if is_guarded else None), reads_first)

    @property
    def _unbroken_channels(self) -> int | None:
        """How many of the part's channels one vector may span, or None if it may span all."""
        result, output, views = self._result, self.output, [x.view for _, xs in self.epilogue for x in xs if x]
        joins_pixels = result.layout == "NHWC" and result.is_dense and all(x.is_dense for x in views)
        run = result.channels * (self._part.columns.number if joins_pixels else 1)
        # With a single channel, vectors may run along the pixels.
        return None if run == output.channels > 1 else run

    def _address(self, offset: Expr) -> Expr:
        """In the result, of an element of the part's output.

        An offset's digits have other weights there. Each quotient adds the difference, which is often 0.
        """
        (_, rows, columns), result, output = self._part, self._result, self.output
        image, row, pixel, channel = (result.offset(*(int(i == axis) for i in range(4))) for axis in range(4))
        extents = (result.channels, columns.number, rows.number, output.width, output.height, output.batch)
        steps = (channel, pixel, row, pixel * columns.axis.stride, row * rows.axis.stride, image)
        address, divisor, carried = result.offset(0, _start(rows), _start(columns), 0), 1, 0
        for extent, step in zip(extents, steps, strict=True):
            if not (isinstance(extent, int) and extent == 1):
                if not (isinstance(change := step - carried, int) and change == 0):
                    address += offset // divisor * change
                divisor, carried = divisor * extent, step * extent
        return tirx.convert(address)

    def _tests(self, offset: Expr) -> list[Expr]:
        """That an element of the part's output is not cut off. Phases that are joined end together."""
        (_, rows, columns), result, output = self._part, self._result, self.output
        _, y, x, _ = unravel(offset, *output[:4])
        tests = []
        for phases, i, count, size in (
            (rows, y, output.height, result.height),
            (columns, x, output.width, result.width),
        ):
            position = i * phases.axis.stride + _start(phases)
            tests += [position >= 0] * (phases.skipped > 0)
            if not isinstance(count, int) or (count - 1) * phases.axis.stride + _start(phases) >= size:
                tests.append(position < size)
        return tests


def _start(phases: Phases) -> Extent:
    """Where a convolution's first output belongs."""
    return phases.first - phases.skipped * phases.axis.stride


def _in_pieces(scatter: Scatter, run: int | None) -> Scatter:
    """With vectors that do not cross a multiple of `run`.

    A tile starts a whole number of vectors from either end of the channels, so their common divisor serves.
    """
    values, into, place, where = scatter
    *outer, lanes = map(int, values.shape)
    if run is None or (piece := math.gcd(lanes, run)) == lanes:
        return scatter

    def whole(function: Callable[..., Expr]) -> Callable[..., Expr]:
        return lambda *index: function(*index[:-2], index[-2] * piece + index[-1])

    pieces = te.compute((*outer, lanes // piece, piece), whole(values), name="pieces")
    return Scatter(pieces, into, whole(place), where and whole(where))
