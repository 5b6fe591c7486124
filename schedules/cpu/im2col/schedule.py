"""The schedule of im2col. NHWC rows are runs of the input. NCHW rows are a transpose of the staged planes."""

import math

import numpy as np
from tvm import te

from tvmops.definition.primitives import Expr
from tvmops.definition.windows import padding_of
from tvmops.ops import Im2Col
from tvmops.ops.geometry import Extent, ceil_div
from tvmops.schedules.cpu import window
from tvmops.schedules.cpu.facts import PlaneColumns, WindowAxis, as_one_row
from tvmops.schedules.cpu.im2col.space import Im2ColSpace
from tvmops.schedules.cpu.im2col.tile import RunReader, Runs, blended_runs, window_runs
from tvmops.schedules.cpu.layouts import Matrix, arguments, row_tiles, transpose_matrix, transposed_tile_shape
from tvmops.schedules.cpu.planes import Planes, WordPacking
from tvmops.schedules.cpu.window import OutputRange
from tvmops.schedules.space import Knobs
from tvmops.schedules.tile.arithmetic import Conversion
from tvmops.schedules.tile.nests import registers, vectorized
from tvmops.schedules.tile.program import Program
from tvmops.schedules.tile.staging import bias_column
from tvmops.schedules.tile.tiling import Blocks, Tiles, power_of_two_below
from tvmops.schedules.tile.transpose import transpose_tile
from tvmops.targets.cpu import CACHE_LINE_BYTES

# A row of up to this many vectors is copied without loops.
_UNROLLED_VECTORS = 48


def build(program: Program, space: Im2ColSpace, knobs: Knobs) -> None:
    _Im2Col(program, space, knobs).build()


class _Im2Col:
    def __init__(self, program: Program, space: Im2ColSpace, knobs: Knobs) -> None:
        assert isinstance(program.op, Im2Col)
        op = self.op = program.op
        self.program, self.is_staged, self.conversion = (
            program,
            bool(knobs["staged"]),
            Conversion(op.dtype, 0, padding_of(op).value),
        )
        self.source, self.result = arguments(program)
        rows, columns = op.sweeps_for(program.input)
        if op.is_pointwise:
            self.source = self.source.as_one_row()
            rows, columns = as_one_row(self.source.image.pixels)
        height, width = space.block_shape(knobs)
        tile = min(transposed_tile_shape(program)[1], space.sweeps[1].outputs) if op.layout == "NCHW" else 1
        tiles = program.tiles(columns.outputs, tile)
        row_blocks, column_blocks = Blocks(rows.outputs, height), tiles.blocks(ceil_div(width, tile))
        stage = self.stage = program.stage("im2col", self.source.image.batch, row_blocks.number, column_blocks.number)
        self.n, row_block, column_block = stage.position
        rows, columns, self.tiles = stage.let_all(rows), stage.let_all(columns), stage.let_all(tiles)
        self.tile_range = stage.share(column_blocks, column_block)
        self.rows = OutputRange(WindowAxis(rows, row_blocks.capacity), *stage.share(row_blocks, row_block)[::-1])
        layout = WindowAxis(columns, column_blocks.capacity * tiles.size)
        self.columns = OutputRange(layout, *stage.covered(self.tiles, *self.tile_range))

    def _row_start(self, group: Extent, y: Extent, x: Extent) -> Extent:
        return self.stage.let(self.result.image.offset(self.n, group, y * self.columns.sweep.outputs + x, 0))

    def build(self) -> None:
        if self.op.layout == "NHWC":
            self._copy_runs()
        elif self.op.is_pointwise:
            self._transpose_in_place()
        else:
            self._transpose_planes()

    def _append_bias(self, group: Extent, y: Extent) -> None:
        if self.op.has_bias:
            start = self._row_start(group, y, self.columns.first)
            self.stage.emit(bias_column(self.op, self.columns.count, self.result.tensor, start), vectorized)

    def _copy_runs(self) -> None:
        op, stage, rows, columns, image = self.op, self.stage, self.rows, self.columns, self.source.image
        if self.is_staged:
            view = window.staged(
                self.program, stage, self.source, self.conversion, self.n, rows, columns, 0, image.channels
            )
        else:
            view = window.in_place(self.source, self.n, rows.sweep, columns.sweep)
        runs = 1 if self.is_staged and view.column_step == op.group_inputs else op.kernel[1]
        row = Runs(op.kernel[0], runs, op.group_inputs * op.kernel[1] // runs)
        lanes = self.program.target.isa.vector_bytes // self.conversion.itemsize
        # Stores are dearer than loads, so short runs are blended into whole vectors.
        is_short = row.length < 2 * lanes and row.length % lanes > 0
        blends = self.is_staged and is_short and 1 < row.number <= _UNROLLED_VECTORS // 2
        size = power_of_two_below(min(row.terms if blends else row.length, lanes))
        # A row that is shorter than a vector takes one store, which spills into the next row. The last one must not.
        spills = blends and size < row.terms < lanes
        copy_row = self._blend_row if blends else self._copy_row

        with stage.loop(rows.count, rows.first) as y, stage.loop(op.groups) as group:

            def copy(x: Extent, size: int) -> None:
                copy_row(row, size, self._reader(view, group, y, x), self._row_start(group, y, x))

            with stage.loop(stage.let(columns.count - int(spills)), columns.first) as x:
                copy(x, 2 * size if spills else size)
            if spills:
                copy(stage.let(columns.first + columns.count - 1), size)
            self._append_bias(group, y)

    def _reader(self, view: window.Window, group: Extent, y: Extent, x: Extent) -> RunReader:
        start, image = self.stage.let(view.start(y, x) + group * self.op.group_inputs), self.source.image

        def element(ky: Expr, kx: Expr, position: Expr) -> Expr:
            value = view.tensor[start + ky * view.row_step + kx * view.column_step + position]
            if self.is_staged:
                return value
            row, column = self.rows.sweep.position(y, ky), self.columns.sweep.position(x, kx)
            inside = te.all(row >= 0, row < image.height, column >= 0, column < image.width)
            return te.if_then_else(inside, value, self.conversion.padding)

        return element

    def _copy_row(self, row: Runs, size: int, element: RunReader, start: Extent) -> None:
        sizes = {"row": row.rows, "run": row.runs, "tile": ceil_div(row.length, size)}
        rolled = [name for i, name in enumerate(sizes) if math.prod(list(sizes.values())[i:]) > _UNROLLED_VECTORS]
        self.stage.emit(window_runs(row, size, element, self.result.tensor, start), registers(rolled))

    def _blend_row(self, row: Runs, size: int, element: RunReader, start: Extent) -> None:
        tiles = Tiles(max(row.terms, size), size)
        for first in map(tiles.start, range(tiles.number)):
            blended = blended_runs(row, range(first, first + size), element, self.result.tensor, start)
            self.stage.emit(blended, registers())

    def _transpose_in_place(self) -> None:
        op, (tensor, image), (_, first, count) = self.op, self.source, self.columns
        with self.stage.loop(op.groups) as group:
            planes = Matrix(tensor, image.offset(self.n, 0, first, group * op.group_inputs), image.pixels)
            rows = Matrix(self.result.tensor, self._row_start(group, 0, first), op.row_length)
            transpose_matrix(self.program, self.stage, planes, op.group_inputs, Tiles(count, self.tiles.size), rows)
            self._append_bias(group, 0)

    def _transpose_planes(self) -> None:
        op, program, stage, rows, columns = self.op, self.program, self.stage, self.rows, self.columns
        side = transposed_tile_shape(program)[1]
        # Whole shuffle rows are read, so a narrow tile needs room for them.
        layout = PlaneColumns(columns.sweep, columns.layout.outputs - self.tiles.size + side)
        planes = Planes(
            program, stage, self.source, WordPacking(self.conversion), rows, layout, columns.first, op.group_inputs
        )
        planes.pad()
        taps = np.indices((op.group_inputs, *op.kernel)).reshape(3, -1)
        offsets = program.table("tap_offsets", planes.offset(taps[0], 0, taps[1], 0, taps[2]).astype("int32"))
        terms = row_tiles(program, taps.shape[1])
        tile_lines = range(0, terms.size * self.tiles.size, CACHE_LINE_BYTES // self.conversion.itemsize)

        with stage.loop(op.groups) as group:
            planes.load(self.n, 0, group * op.group_inputs, op.group_inputs)
            with stage.loop(rows.count, rows.first) as y:
                with stage.loop(*self.tile_range) as tile, stage.loop(terms.number) as term_tile:
                    x, term = stage.let(self.tiles.start(tile)), stage.let(terms.start(term_tile))
                    corner = stage.let(planes.corner(0, y, x))
                    destination = self._row_start(group, y, x)
                    # The hardware does not follow stores to so many rows, so the next pixels' are asked for.
                    ahead = destination + (op.row_length + term_tile * terms.size) * self.tiles.size
                    stage.prefetch(self.result.tensor, [ahead + offset for offset in tile_lines])
                    transposed = transpose_tile(
                        lambda row, column: planes.tensor[corner + offsets[term + row] + column],
                        terms.size,
                        self.tiles.size,
                        side,
                        self.result.tensor,
                        lambda column: destination + column * op.row_length + term,
                        readable=side,
                    )
                    stage.emit(transposed, registers())
                self._append_bias(group, y)
