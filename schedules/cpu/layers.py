"""The schedules of the operators around a network's convolutions. Memory bounds them, so they have no knobs."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial, singledispatch

import numpy as np
from tvm import te, tirx

from tvmops.compute.convolution import store_rows
from tvmops.compute.elementwise import apply
from tvmops.compute.layers import pool_tile, softmax_row
from tvmops.compute.primitives import Expr, Scatter, Tensor
from tvmops.compute.tiling import Blocks, Tiles, power_of_two_below, unravel
from tvmops.ops import Operator
from tvmops.ops.elementwise import Elementwise, Lookup
from tvmops.ops.geometry import Extent, ceil_div
from tvmops.ops.graph import operand_shapes
from tvmops.ops.layers import Concatenate, Pad, Pool, Softmax, Transpose
from tvmops.schedules.cpu.layouts import Matrix, arguments, transpose_matrix, transposed_tile_shape
from tvmops.schedules.cpu.readers import taps_within
from tvmops.schedules.cpu.window import copy_any_run
from tvmops.schedules.nests import registers, vectorized
from tvmops.schedules.program import FollowUp, Program, Stage, Step

# A task with fewer elements would end before another thread had started on it.
_TASK_ELEMENTS = 16 << 10


def _operand(program: Program, number: int, shape: Sequence[int]) -> Tensor:
    """Input `number` + 1 of the node."""
    return program.buffer(f"operand{number}", f"operand{number}", (math.prod(shape),), program.op.dtype)


def _operands(program: Program) -> list[Tensor]:
    return [_operand(program, number, shape) for number, shape in enumerate(operand_shapes(program.op))]


def following(steps: Sequence[Elementwise]) -> FollowUp:
    """Steps that keep the dtype. Their operands come after the operator's own, as in `Node.inputs`."""

    def follow_up(program: Program) -> list[Step]:
        numbers = itertools.count(len(operand_shapes(program.op)))
        return [
            Step(partial(apply, step), [_operand(program, next(numbers), shape) for shape in operand_shapes(step)])
            for step in steps
        ]

    return follow_up


@contextmanager
def _each_row(program: Program, shape: Sequence[int], elements: int) -> Iterator[tuple[Stage, Extent]]:
    """A stage whose tasks share out the rows of `shape`, which cost so many elements each."""
    blocks = Blocks(math.prod(shape), ceil_div(_TASK_ELEMENTS, elements))
    stage = program.stage(type(program.op).__name__.lower(), blocks.number)
    with stage.loop(*stage.share(blocks, *stage.position)) as row:
        yield stage, row


def _copy(program: Program, stage: Stage, length: int, source: Matrix | Expr, result: Tensor, start: Extent) -> None:
    """Copies a run from the start of `source`, or fills it with a constant."""
    first = stage.let(source.start) if isinstance(source, Matrix) else None

    def value(index: Expr, lane: Expr, _: object) -> Expr:
        return source if first is None else source.tensor[first + index + lane]

    lanes = program.target.vector_bytes // np.dtype(program.op.dtype).itemsize
    copy_any_run(stage, length, lanes, value, result, stage.let(start))


@singledispatch
def build(op: Operator, program: Program) -> None:
    raise TypeError(f"{op} has configs, and its schedule goes by their algorithm")


@build.register
def _elementwise(op: Elementwise, program: Program) -> None:
    *outer, length = op.output_shape
    tensors = [program.buffer("input", "input", (op.input.size,), op.dtype)]
    tensors += _operands(program)
    result = program.buffer("output", "output", (op.output.size,), op.result_dtype)
    # Integers narrow best from several vectors at once.
    is_narrow = "int8" in op.dtype + op.result_dtype
    lanes = program.target.vector_bytes if isinstance(op, Lookup) else program.target.lanes * (2 if is_narrow else 1)
    tiles = Tiles(length, power_of_two_below(min(lanes, length)))
    blocks = tiles.blocks(_TASK_ELEMENTS // tiles.size)
    with _each_row(program, (*outer, blocks.number), blocks.capacity * tiles.size) as (stage, row):
        *place, block = map(stage.let, unravel(row, *outer, blocks.number))

        def start(shape: Sequence[int]) -> Extent:
            steps = (index * math.prod(shape[axis + 1 :]) for axis, index in enumerate(place) if shape[axis] > 1)
            return stage.let(sum(steps))

        reads = [(start(shape), shape[3] > 1) for shape in op.input_shapes]
        write = start(op.output_shape)
        with stage.loop(*stage.share(blocks, block)) as tile:
            first = stage.let(tiles.start(tile))

            def value(lane: Expr) -> Expr:
                indices = (read + first + lane if varies else read for read, varies in reads)
                return apply(op, *(tirx.convert(tensor[i]) for tensor, i in zip(tensors, indices, strict=True)))

            values = te.compute((tiles.size,), value, name="values")
            stage.emit(Scatter(values, result, lambda lane: (write + first + lane,)), vectorized)


@build.register
def _pool(op: Pool, program: Program) -> None:
    (source, image), (result, output) = arguments(program)
    most = program.target.vector_bytes if op.function == "max" and not op.is_float else program.target.lanes
    lanes = power_of_two_below(min(most, image.channels))
    tiles = Tiles(image.channels, lanes * power_of_two_below(min(image.channels // lanes, 64 // lanes, 8)))
    (rows, columns), (top, left, bottom, right) = op.sweeps, op.counted_padding
    with _each_row(program, output[:2], op.flop // (output.batch * output.height)) as (stage, row):
        n, y = map(stage.let, unravel(row, *output[:2]))
        first_row, height = taps_within(stage, rows, y)
        with stage.loop(output.width) as x:
            first_column, width = taps_within(stage, columns, x)
            divisor = taps_within(stage, rows, y, top, bottom)[1] * taps_within(stage, columns, x, left, right)[1]
            with stage.loop(tiles.number) as tile:
                channel = stage.let(tiles.start(tile))
                read = stage.let(
                    image.offset(n, rows.position(y, first_row), columns.position(x, first_column), channel)
                )
                write = stage.let(output.offset(n, y, x, channel))

                def element(ky: Expr, kx: Expr, vector: Expr, lane: Expr) -> Expr:
                    return source[
                        read + image.offset(0, ky * rows.dilation, kx * columns.dilation, vector * lanes + lane)
                    ]

                pooled = pool_tile(op, (tiles.size // lanes, lanes), (height, width), stage.let(divisor), element)
                stage.emit(store_rows(op, pooled, tiles.size, result, lambda: write), registers(["row", "column"]))


@build.register
def _softmax(op: Softmax, program: Program) -> None:
    (source, image), (result, _) = arguments(program)
    tiles = Tiles(image.channels, power_of_two_below(min(program.target.lanes, image.channels)))
    with _each_row(program, image[:3], 8 * image.channels) as (stage, row):
        start = stage.let(row * image.channels)
        shares = softmax_row(tiles, lambda channel: source[start + channel])
        stage.emit(Scatter(shares, result, lambda tile, lane: (start + tiles.start(tile) + lane,)), vectorized)


@build.register
def _concatenate(op: Concatenate, program: Program) -> None:
    (source, image), (result, output) = arguments(program)
    sources = [source, *_operands(program)]
    with _each_row(program, image[:3], output.channels) as (stage, row):
        start = row * output.channels
        for tensor, length in zip(sources, (image.channels, *op.others), strict=True):
            _copy(program, stage, length, Matrix(tensor, row * length, 0), result, start)
            start += length


@build.register
def _pad(op: Pad, program: Program) -> None:
    (source, image), (result, output) = arguments(program)
    filler = tirx.const(op.value if op.is_float else int(op.value), op.dtype)
    left, right = max(op.before[3], 0), max(op.after[3], 0)
    with _each_row(program, output[:3], output.channels) as (stage, row):
        place = [stage.let(index - before) for index, before in zip(unravel(row, *output[:3]), op.before, strict=False)]
        inside = (te.all(tirx.convert(i) >= 0, tirx.convert(i) < size) for i, size in zip(place, image, strict=False))
        start = row * output.channels
        with stage.when(te.all(*inside)):
            kept = Matrix(source, image.offset(place[0], place[1], place[2], left - op.before[3]), 0)
            _copy(program, stage, left, filler, result, start)
            _copy(program, stage, output.channels - left - right, kept, result, start + left)
            _copy(program, stage, right, filler, result, start + output.channels - right)
        with stage.otherwise():
            _copy(program, stage, output.channels, filler, result, start)


@build.register
def _transpose(op: Transpose, program: Program) -> None:
    (source, image), (result, output) = arguments(program)
    batch, rows, columns, run = image.shape
    if run > 1:
        with _each_row(program, output[:3], run) as (stage, row):
            n, x, y = unravel(row, *output[:3])
            _copy(program, stage, run, Matrix(source, image.offset(n, y, x, 0), 0), result, row * run)
        return
    # Tasks share the longer side.
    is_tall, longer, shorter = rows >= columns, max(rows, columns), min(rows, columns)
    tiles = program.tiles(longer, transposed_tile_shape(program)[0 if is_tall else 1])
    blocks = tiles.blocks(ceil_div(max(_TASK_ELEMENTS // shorter, 64), tiles.size))
    with _each_row(program, (batch, blocks.number), blocks.capacity * tiles.size * shorter) as (stage, row):
        n, block = map(stage.let, unravel(row, batch, blocks.number))
        first, count = stage.covered(tiles, *stage.share(blocks, block))
        y, x = (first, 0) if is_tall else (0, first)
        sides = (Tiles(count, tiles.size), columns) if is_tall else (rows, Tiles(count, tiles.size))
        read, write = Matrix(source, image.offset(n, y, x, 0), columns), Matrix(result, output.offset(n, x, y, 0), rows)
        transpose_matrix(program, stage, read, sides[0], sides[1], write)
