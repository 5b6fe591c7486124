"""The schedule of Winograd convolution. A task takes a batch of tiles through all three steps, within its cache."""

import dataclasses
import math

import numpy as np
from tvm import te, tirx

from tvmops.definition.primitives import Expr, TeTensor, cast, constant, select
from tvmops.ops import Convolution
from tvmops.ops.geometry import Extent, ceil_div, minimum, round_up, unravel
from tvmops.schedules.cpu.crossing.schedule import Slot, crossed_start
from tvmops.schedules.cpu.direct.tile import FilterTile, Start, finish_tile, tile_sums
from tvmops.schedules.cpu.layouts import working_in
from tvmops.schedules.cpu.winograd import outliers
from tvmops.schedules.cpu.winograd.space import TileAxis, WinogradSpace
from tvmops.schedules.cpu.winograd.tile import transform_inputs, transform_products, transformed, unscaled
from tvmops.schedules.space import Knobs
from tvmops.schedules.tile.arithmetic import arithmetic_for
from tvmops.schedules.tile.filters import prepare_filters
from tvmops.schedules.tile.nests import Prefetch, Scatter, Schedule, registers, serial, vectorized
from tvmops.schedules.tile.packing import Filters, PackedReduction, channel_of, pack_weights, packed_shape
from tvmops.schedules.tile.program import Program
from tvmops.schedules.tile.stage import Stage
from tvmops.schedules.tile.staging import StoredImage
from tvmops.schedules.tile.tiling import FilterTiles, Tiles
from tvmops.targets.cpu import CACHE_LINE_BYTES

_PREFETCH_BYTES = 4096


def build(program: Program, space: WinogradSpace, knobs: Knobs) -> None:
    with working_in("NHWC", program) as (source, result):
        _Winograd(program, space, knobs, source, result).build()


def _odd_lines(elements: int, itemsize: int) -> int:
    """A pitch of an odd number of cache lines, so that rows spread over all sets of the cache."""
    return (ceil_div(elements * itemsize, CACHE_LINE_BYTES) | 1) * CACHE_LINE_BYTES // itemsize


class _Winograd:
    def __init__(
        self, program: Program, space: WinogradSpace, knobs: Knobs, source: StoredImage, result: StoredImage
    ) -> None:
        assert isinstance(program.op, Convolution)
        self.program, self.op, self.space, self.knobs = program, program.op, space, knobs
        self.source, self.result = source, result
        self.arithmetic = arithmetic_for(self.op, space.format, centred_inputs=True)
        rows, columns = self.op.sweeps_for(program.input)
        self.rows, self.columns = TileAxis(rows, knobs["height"]), TileAxis(columns, knobs["width"])
        self.down, self.across = (axis.transform(not self.op.is_float) for axis in (self.rows, self.columns))
        self.points = self.rows.size * self.columns.size
        self.filter_tiles = space.filter_tiles(knobs["vectors"])
        runs = space.phases * self.op.group_inputs // space.run_length
        self._rows_per_point = runs if space.skips_phases else 1
        rows_of_weights = self.points * self._rows_per_point
        self.reduction = PackedReduction(rows_of_weights, runs // self._rows_per_point, space.run_length, space.format)

    def _place_of(self, phase: Expr, column: Expr) -> Expr:
        """Among the phases of a point. Those that count come first, so in a tile's last column they go by column."""
        if not self.space.skips_phases:
            return phase
        phase_y, phase_x = unravel(phase, self.rows.phases, self.columns.phases)
        return select(tirx.convert(column) == self.columns.size - 1, phase_x * self.rows.phases + phase_y, phase)

    def _phase_at(self, place: Expr, column: Expr) -> Expr:
        phase_x, phase_y = unravel(place, self.columns.phases, self.rows.phases)
        return select(column == self.columns.size - 1, phase_y * self.columns.phases + phase_x, place)

    def _rows_at(self, stage: Stage, point: Expr) -> tuple[Extent, Extent]:
        """The (first, count) of the rows of packed weights that a point sums."""
        if not self.space.skips_phases:
            return point, 1
        rows, columns = self.rows, self.columns
        is_last_row, is_last_column = point >= self.points - columns.size, point % columns.size == columns.size - 1
        down = select(is_last_row, tirx.convert(rows.full_phases), tirx.convert(rows.phases))
        count = select(is_last_column, (columns.full_phases - 1) * rows.phases + down, down * columns.phases)
        return stage.let(point * self.space.phases), stage.let(count)

    def _pack(self, filters: Filters) -> TeTensor:
        """Gathers a tile's taps with the channels last, so that their transform is vectorized."""
        program, tiles, rows, columns = self.program, self.filter_tiles, self.rows, self.columns
        inputs, exact = self.op.group_inputs, "float64" if self.op.is_float else "int32"
        matrix = program.table("weight_transform", np.kron(self.down.weight, self.across.weight).astype(exact))
        shape: tuple[int, ...] = (self.space.phases * inputs, rows.taps * columns.taps, tiles.vectors, tiles.lanes)
        gathered = program.buffer("packed", "gathered_weights", shape, self.arithmetic.format.weight)
        shape = packed_shape(self.arithmetic, tiles.shape, self.reduction)
        packed = program.buffer("packed", "packed_weights", shape, self.arithmetic.format.weight_word)
        stage = program.packing_stage("weights", tiles.number)
        (tile,) = stage.position
        first = stage.let(tiles.first_channel(tile))

        def gather(term: Expr, tap: Expr, vector: Expr, lane: Expr) -> Expr:
            phase_y, phase_x, c = unravel(term, rows.phases, columns.phases, inputs)
            ky, kx = (
                tap // columns.taps * rows.sweep.stride + phase_y,
                tap % columns.taps * columns.sweep.stride + phase_x,
            )
            weight = self.arithmetic.weight(filters.weight(channel_of(tiles, first, vector, lane), ky, kx, c))
            return te.if_then_else(te.all(ky < rows.sweep.taps, kx < columns.sweep.taps), weight, constant(0, weight))

        def weight(point: Expr, run: Expr, position: Expr, vector: Expr, lane: Expr) -> Expr:
            if self.space.skips_phases:
                point, place = unravel(point, self.points, self.space.phases)
                run = self._phase_at(place, point % columns.size)
            taps = (gathered[run * inputs + position, tap, vector, lane] for tap in range(rows.taps * columns.taps))
            first, *rest = (matrix[point, tap] * cast(value, exact) for tap, value in enumerate(taps))
            return cast(sum(rest, first), self.arithmetic.format.weight)

        stage.emit(Scatter(te.compute(gathered.shape, gather, name="gathered"), gathered, lambda *index: index), serial)
        stage.emit(pack_weights(self.arithmetic, self.reduction, packed, tile, weight), vectorized)
        return packed

    def build(self) -> None:
        program, op, tiles, format = self.program, self.op, self.filter_tiles, self.arithmetic.format
        filters, table = prepare_filters(program, self.arithmetic)
        weights = self._pack(filters)
        energies = outliers.map_energy(program, self.source, self.rows, self.columns) if op.is_float else None
        grid = (self.source.image.batch, self.rows.number, self.columns.number)
        cover = program.tiles(grid[0] * grid[1] * grid[2], self.knobs["pixels"])
        blocks, filter_blocks, pixels = (
            cover.blocks(self.knobs["batch"]),
            self.space.filter_blocks(self.knobs),
            cover.size,
        )
        stage = program.stage("winograd", filter_blocks.number, blocks.number)
        filter_block, block = stage.position
        self.rows, self.columns = (axis._replace(sweep=stage.let_all(axis.sweep)) for axis in (self.rows, self.columns))
        grid, cover = tuple(map(stage.let, grid)), stage.let_all(cover)
        count, first = stage.share(blocks, block)
        # The last register tile overlaps its neighbour in the scratch too, so no tile is transformed twice.
        begin, slots = stage.covered(cover, count, first)
        filter_count, first_filter = stage.share(filter_blocks, filter_block)
        groups = tiles.groups_under(filter_blocks.capacity)
        first_group = stage.let(minimum(tiles.first_group(first_filter), op.group_count - groups))

        # Both are (point, tile, channel). The last step of an input row may pass its end, where it meets zero weights.
        channels, width, capacity = groups * op.group_inputs, tiles.vectors * tiles.lanes, blocks.capacity * pixels
        row = round_up(self.space.phases * channels, format.depth)
        input_pitch = _odd_lines(capacity * row + format.step, format.operand_bytes)
        inputs = program.buffer("scratch", "transformed_inputs", (self.points, input_pitch), format.operand)
        sums = program.buffer("scratch", "products", (self.points, _odd_lines(capacity * width, 4)), format.accumulator)

        def zero(*_: Expr) -> Expr:
            return self.arithmetic.zero

        def locate(slot: Extent) -> tuple[Extent, Extent, Extent]:
            n, down, across = map(stage.let, unravel(begin + slot, *grid))
            return n, stage.let(self.rows.origin(down)), stage.let(self.columns.origin(across))

        corners = (
            program.buffer("scratch", "output_corners", (capacity,), "int32") if self.space.has_far_output else None
        )
        with stage.loop(slots) as slot:
            origin = locate(slot)
            self._transform_input(stage, *origin, first_group * op.group_inputs, channels, inputs, slot * row)
            if self.space.has_far_output:
                stage.write(stage.declare(corners), slot, tirx.convert(self.result.image.offset(*origin, 0)))

        with stage.loop(filter_count, first_filter) as number:
            first_channel = stage.let(tiles.first_channel(number))
            tile = FilterTile(self.arithmetic, tiles, self.reduction, weights, table, number, first_channel)
            channel = stage.let((tiles.first_group(number) - first_group) * op.group_inputs)
            with stage.loop(self.points) as point, stage.loop(count, first) as index:
                top = stage.let(cover.start(index) - begin)

                summed = self._rows_at(stage, point)
                if self.space.has_far_output:
                    self._prefetch_outputs(stage, corners, top, pixels, point, first_channel)

                def read(pixel: Expr, weight_row: Expr, run: Expr, element: Expr, fetch: Expr) -> Expr:
                    phase = weight_row - summed[0] + run
                    return fetch(inputs[point, (top + pixel) * row + phase * channels + channel + element])

                start: Start = zero
                if format.is_crossed:
                    place = Slot(point * blocks.capacity + index - first, self.points * blocks.capacity, first_filter)
                    start = crossed_start(program, stage, tile, read, zero, pixels, summed, place)
                total = tile_sums(tile, pixels, read, start, summed, self.space.unroll, self.space.by_lane)
                values = te.compute(total.shape, lambda *i: total[i], name="stored")
                stored = Scatter(values, sums, lambda i, v, lane: (point, (top + i) * width + v * tiles.lanes + lane))
                stage.emit(stored, self._product_schedule(weights))
            with stage.loop(slots) as slot:
                self._transform_output(stage, *locate(slot), tile, sums, slot * width)

        if energies:
            direct, axes = (
                outliers.DirectTiles(program, self.arithmetic, filters, tiles, table),
                (self.rows, self.columns),
            )
            with stage.loop(slots) as slot:
                origin = locate(slot)
                is_uneven = outliers.uneven(program, stage, energies, *axes, *origin)
                with stage.when(is_uneven), stage.loop(filter_count, first_filter) as number:
                    direct.emit(stage, (self.source, self.result), axes, origin, number)

    def _prefetch_outputs(
        self, stage: Stage, corners: TeTensor, top: Expr, count: int, point: Expr, first: Expr
    ) -> None:
        """While a point of some tiles is multiplied, asks for the output pixel that has the same place in each."""
        (rows, columns), (result, image) = (self.rows, self.columns), self.result
        i, j = (tirx.convert(stage.let(digit)) for digit in unravel(point, rows.size, columns.size))
        with stage.when(te.all(i < rows.outputs, j < columns.outputs)):
            offset = stage.let(image.offset(0, i * rows.step, j * columns.step, first))
            lines = range(0, self.filter_tiles.width, CACHE_LINE_BYTES // self.space.itemsize)
            starts = [stage.load(corners, top + slot) + offset for slot in range(count)]
            stage.prefetch(result, (start + line for start in starts for line in lines))

    def _product_schedule(self, weights: TeTensor) -> Schedule:
        """Weights that far outgrow L2 are each used only a few times, and arrive too late unless they are asked for."""
        prefetch, word_bytes = None, np.dtype(str(weights.dtype)).itemsize
        if math.prod(map(int, weights.shape)) * word_bytes > 16 * self.program.target.core.l2_bytes:
            first, words = _PREFETCH_BYTES // word_bytes, self.space.unroll * self.filter_tiles.width
            words *= self.reduction.words // self.reduction.steps
            prefetch = Prefetch("chunk", weights, range(first, first + words, CACHE_LINE_BYTES // word_bytes))
        order = ("row", "run", "chunk", "word", *self.space.product_order(self.knobs))
        return registers(["run", "chunk", *["row"] * self.space.skips_phases], order, prefetch=prefetch)

    def _transform_input(
        self, stage: Stage, n: Expr, y: Expr, x: Expr, first: Expr, channels: int, inputs: TeTensor, start: Expr
    ) -> None:
        """Down each column, then along each row. No whole tile fits in registers, so it is stored halfway."""
        rows, columns, image, conversion = self.rows, self.columns, self.source.image, self.arithmetic.conversion
        vectors = Tiles(channels, min(channels, self.program.target.isa.vector_bytes // conversion.itemsize))
        halfway = self.program.buffer(
            "scratch", "half_inputs", (rows.size, columns.size, vectors.size), conversion.dtype
        )
        row_step, column_step = rows.step * rows.sweep.stride, columns.step * columns.sweep.stride

        with stage.loop(self.space.phases) as phase:
            phase_y, phase_x = unravel(phase, rows.phases, columns.phases)
            top, left = stage.let(rows.sweep.position(y, phase_y)), stage.let(columns.sweep.position(x, phase_x))
            rows_inside = stage.let(te.all(top >= 0, top + (rows.size - 1) * row_step < image.height))
            pitch = stage.let(row_step * image.width * image.channel_stride)
            with stage.loop(vectors.number) as vector:
                channel = stage.let(vectors.start(vector))
                corner = stage.let(image.offset(n, top, left, first + channel))

                def transform_column(j: Expr, inside: Expr) -> None:
                    def operand(i: Expr, lane: Expr) -> Expr:
                        offset = corner + i * pitch + j * (column_step * image.channel_stride) + lane
                        value = conversion(self.source.tensor[offset])
                        return value if inside is None else te.if_then_else(inside(i), value, conversion.padding)

                    column = transformed(transform_inputs, self.down.input, vectors.size, operand)
                    stage.emit(Scatter(column, halfway, lambda i, lane: (i, j, lane)), registers())

                with stage.loop(columns.size) as j:
                    column_inside = stage.let(te.all(left + j * column_step >= 0, left + j * column_step < image.width))
                    # No row is inside a column that is not.
                    height = stage.let(select(column_inside, image.height, 0))
                    with stage.when(te.all(rows_inside, column_inside)):
                        transform_column(j, None)
                    with stage.otherwise():
                        transform_column(j, lambda i: te.all(top + i * row_step >= 0, top + i * row_step < height))
                with stage.loop(rows.size) as i:
                    line = transformed(transform_inputs, self.across.input, vectors.size, lambda j, k: halfway[i, j, k])
                    offset = stage.let(start + channel)

                    def place(j: Expr, lane: Expr) -> tuple[Expr, Expr]:
                        return i * columns.size + j, offset + self._place_of(phase, j) * channels + lane

                    stage.emit(Scatter(line, inputs, place), registers())

    def _transform_output(
        self, stage: Stage, n: Expr, y: Expr, x: Expr, tile: FilterTile, sums: TeTensor, start: Expr
    ) -> None:
        rows, columns, image = self.rows, self.columns, self.result.image
        vectors = Tiles(tile.tiles.width, min(tile.tiles.width, tile.tiles.lanes))
        lanes, scale = vectors.size, self.down.scale * self.across.scale
        halfway = self.program.buffer("scratch", "half_outputs", (rows.outputs, columns.size, lanes), str(sums.dtype))
        height = stage.let(minimum(ceil_div(image.height - y, rows.step), rows.outputs))
        is_ragged = not isinstance(image.width, int) or image.width % (columns.outputs * columns.step)

        with stage.loop(vectors.number) as vector:
            channel = stage.let(vectors.start(vector))
            first_channel = stage.let(tile.first_channel + channel)
            part = dataclasses.replace(tile, tiles=FilterTiles(1, lanes, 1, lanes), first_channel=first_channel)
            with stage.loop(columns.size) as j:
                offset = stage.let(start + channel)
                column = transformed(
                    transform_products, self.down.output, lanes, lambda i, k: sums[i * columns.size + j, offset + k]
                )
                stage.emit(Scatter(column, halfway, lambda i, lane: (i, j, lane)), registers())
            with stage.loop(height) as i:
                line = transformed(transform_products, self.across.output, lanes, lambda j, k: halfway[i, j, k])
                origin = stage.let(image.offset(n, y + i * rows.step, x, 0))
                stored = finish_tile(
                    part,
                    columns.outputs,
                    lambda j, v, lane: unscaled(line[j, lane], scale) + part.start(j, v, lane),
                    self.result.tensor,
                    lambda j: origin + j * (columns.step * image.channel_stride),
                    (lambda j: x + j * columns.step < image.width) if is_ragged else None,
                )
                stage.emit(stored, registers())
