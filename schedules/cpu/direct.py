"""The schedule of direct convolution. `spaces.direct` explains its knobs."""

from contextlib import ExitStack
from dataclasses import dataclass

from tvm import te

from tvmops.compute.arithmetic import Arithmetic, arithmetic_for
from tvmops.compute.convolution import FilterTile, Reader, finish_tile, start_with_padding, tile_sums
from tvmops.compute.packing import Reduction
from tvmops.compute.primitives import Expr, select
from tvmops.compute.staging import Placed
from tvmops.compute.tiling import clamp, maximum, minimum
from tvmops.ops import Convolution, FixedPoint, Image, Sweep
from tvmops.ops.geometry import Extent, ceil_div
from tvmops.schedules.cpu import window
from tvmops.schedules.cpu.filters import pack_filters, prepare_filters
from tvmops.schedules.cpu.layouts import working_in
from tvmops.schedules.cpu.spaces.base import Knobs
from tvmops.schedules.cpu.spaces.direct import ORDERS, DirectSpace
from tvmops.schedules.cpu.spaces.facts import as_one_row
from tvmops.schedules.cpu.window import Stretch, Window
from tvmops.schedules.nests import Schedule, registers
from tvmops.schedules.program import Program, Stage


def build(program: Program, space: DirectSpace, knobs: Knobs) -> None:
    op = program.op
    assert isinstance(op, Convolution)
    with working_in("NHWC", program) as (source, result):
        sweeps = op.sweeps_for(program.input, maximum)
        if op.is_pointwise:
            sweeps = as_one_row(source.image.batch * source.image.pixels)
            source, result = (placed._replace(image=_one_row(placed.image)) for placed in (source, result))
        # At another size, a window may pass the edge although it does not at this one.
        may_pad = any(op.pads) or (bool(program.shape) and not op.is_pointwise and not _never_pads(op))
        is_staged = bool(knobs["staged"]) or (may_pad and not space.has_narrow_groups)
        _Direct(program, op, space, knobs, source, result, *sweeps, is_staged, may_pad and not is_staged).build()


def _one_row(image: Image) -> Image:
    return image._replace(batch=1, height=1, width=image.batch * image.pixels)


def _never_pads(op: Convolution) -> bool:
    return op.kernel == (1, 1) and op.padding in ("same", (0, 0, 0, 0)) and not op.ceil_mode


@dataclass
class _Direct:
    program: Program
    op: Convolution
    space: DirectSpace
    knobs: Knobs
    source: Placed
    result: Placed
    rows: Sweep
    columns: Sweep
    is_staged: bool
    pads_in_place: bool

    def build(self) -> None:
        program, op, space, knobs = self.program, self.op, self.space, self.knobs
        arithmetic = arithmetic_for(op, space.format)
        tiles, length = space.filter_tiles(knobs["vectors"]), space.run_length(knobs["staged"])
        reduction = Reduction(op.kernel[0], op.kernel[1] * op.group_inputs // length, length, space.format.depth)
        filters, table = prepare_filters(program, arithmetic, slack=(tiles.vectors + 1) * tiles.lanes)
        weights = pack_filters(program, arithmetic, filters, tiles, reduction)

        span, height, width = bool(knobs["span"]), self.rows.outputs, self.columns.outputs
        row_length, row_count = (height * width, 1) if span else (width, height)
        blocks = space.pixel_blocks(knobs, program.tiles(row_length, knobs["pixels"]), row_count)
        filter_blocks, pixels = space.filter_blocks(knobs), blocks.tiles.size
        # Filters go outermost, so that a thread's run of tasks keeps the same weights in its cache.
        grid = (filter_blocks.number, self.source.image.batch, blocks.rows.number, blocks.columns.number)
        stage = program.stage("convolve", *grid)
        filter_block, n, row_block, column_block = stage.position
        self.rows, self.columns = stage.let_all(self.rows), stage.let_all(self.columns)
        width = self.columns.outputs
        cover = stage.let_all(blocks.tiles)
        ranges = {
            "filter": stage.share(filter_blocks, filter_block),
            "row": stage.share(blocks.rows, row_block),
            "tile": stage.share(blocks.columns, column_block),
        }

        first_group: Extent = 0
        view = window.in_place(self.source, n, self.rows, self.columns)
        if self.is_staged:
            groups = tiles.groups_under(filter_blocks.capacity)
            first_group = stage.let(minimum(tiles.first_group(ranges["filter"][1]), op.group_count - groups))
            begin, count = stage.covered(cover, *ranges["tile"])
            down, across = blocks.window(*op.sweeps_for(program.input, maximum), span)
            down, across = down._replace(sweep=self.rows), across._replace(sweep=self.columns)
            if span:
                top = stage.let(begin // width)
                stretches = Stretch(down, top, (begin + count - 1) // width + 1 - top), Stretch(across, 0, width)
            else:
                stretches = Stretch(down, *ranges["row"][::-1]), Stretch(across, begin, count)
            channels = (first_group * op.group_inputs, groups * op.group_inputs)
            view = window.staged(
                program, stage, self.source, arithmetic.conversion, n, *stretches, *channels, space.has_pairs(knobs)
            )

        with ExitStack() as loops:
            at = {name: loops.enter_context(stage.loop(*ranges[name])) for name in ORDERS[knobs["order"]]}
            y, x = at["row"], stage.let(cover.start(at["tile"]))
            first_channel = stage.let(tiles.first_channel(at["filter"]))
            tile = FilterTile(arithmetic, tiles, reduction, weights, table, at["filter"], first_channel)
            channel = stage.let((tiles.first_group(at["filter"]) - first_group) * op.group_inputs)
            if self.pads_in_place:
                read, taps = self._padding_reader(stage, arithmetic, view, y, x, pixels, channel)
            else:
                read, taps = self._reader(stage, arithmetic, view, y, x, pixels, channel), (0, op.kernel[0])
            start = start_with_padding(tile, taps) if self.pads_in_place else tile.start
            sums = tile_sums(tile, pixels, read, start, taps, knobs["unroll"], space.by_lane, space.has_pairs(knobs))
            origin = stage.let(self.result.image.offset(n, y, x, 0))
            pitch = self.result.image.channel_stride
            stored = finish_tile(tile, pixels, lambda *i: sums[i], self.result.tensor, lambda i: origin + i * pitch)
            stage.emit(stored, self._tile_schedule(reduction))

    def _tile_schedule(self, reduction: Reduction) -> Schedule:
        rolled = ["row", "chunk"]
        if isinstance(self.op.quant, FixedPoint):
            return registers([*rolled, "run"], ("chunk", "word", "row", "run", "pixel", "vector"))
        if self.op.group_inputs > self.space.target.lanes or reduction.runs * self.knobs["unroll"] > 32:
            rolled.append("run")
        elif self.op.group_count > 1 and not self.knobs["span"]:
            return registers(rolled, ("row", "chunk", "word", "vector", "pixel", "run"), skew=self.columns)
        return registers(rolled, ("row", "run", "chunk", "word", *self.space.product_order(self.knobs)))

    def _reader(
        self, stage: Stage, arithmetic: Arithmetic, view: Window, y: Extent, x: Extent, pixels: int, channel: Extent
    ) -> Reader:
        convert = (lambda operand: operand) if self.is_staged or arithmetic.format.depth > 1 else arithmetic.conversion
        starts = self._pixel_starts(stage, view, y, x, pixels, channel)

        def read(pixel: Expr, ky: Expr, kx: Expr, element: Expr, fetch: Expr) -> Expr:
            return convert(fetch(view.tensor[starts(pixel) + ky * view.row_step + kx * view.column_step + element]))

        return read

    def _pixel_starts(self, stage: Stage, view: Window, y: Extent, x: Extent, pixels: int, channel: Extent) -> Expr:
        if not self.knobs["span"]:
            start = stage.let(view.start(y, x) + channel)
            return lambda pixel: start + pixel * view.pixel_step
        width = self.columns.outputs
        top, left = stage.let(x // width), stage.let(x % width)
        start = stage.let(view.start(top, left) + channel)
        jump = stage.let(view.line_step - width * view.pixel_step)
        if isinstance(width, int) and width >= pixels - 1:
            return lambda pixel: start + pixel * view.pixel_step + select(left + pixel >= width, jump, 0)
        return lambda pixel: start + pixel * view.pixel_step + (left + pixel) // width * jump

    def _padding_reader(
        self, stage: Stage, arithmetic: Arithmetic, view: Window, y: Extent, x: Extent, pixels: int, channel: Extent
    ) -> tuple[Reader, tuple[Extent, Extent]]:
        """Skips the rows of taps that lie outside, and masks only those columns of a tile that ever can."""
        rows, columns = self.rows, self.columns
        top, left = stage.let(rows.position(y, 0)), stage.let(columns.position(x, 0))
        first = stage.let(clamp(ceil_div(-top, rows.dilation), 0, rows.taps))
        count = stage.let(clamp(ceil_div(rows.size - top, rows.dilation), first, rows.taps) - first)
        start = stage.let(view.start(y, x) + channel)
        before, after = self._overhang(pixels)

        def read(pixel: Expr, ky: Expr, kx: Expr, element: Expr, fetch: Expr) -> Expr:
            column = pixel * columns.stride + kx * columns.dilation
            # Constant once unrolled, so the checks vanish from all but the tile's first and last columns.
            safe_left, safe_right = column >= before, column < columns.span(pixels) - after
            early = select(safe_left, 0, te.max(-(left + column), 0))
            late = select(safe_right, 0, te.max(left + column - (columns.size - 1), 0))
            offset = start + ky * view.row_step + (column + early - late) * self.source.image.channel_stride
            value = arithmetic.conversion(fetch(view.tensor[offset + element]))
            return select(early + late == 0, value, arithmetic.conversion.padding)

        return read, (first, count)

    def _overhang(self, pixels: int) -> tuple[int, int]:
        """The most columns of padding that a tile can meet on either side, at any size that the program serves."""
        op, reach = self.op, self.columns.reach
        if not self.program.shape:
            return op.pads[1], op.pads[3]
        if isinstance(op.padding, str):
            return reach // 2, reach // 2
        overshoot = op.stride[1] - 1 if op.ceil_mode else 0
        return op.padding[1], op.padding[3] + overshoot + (reach if pixels == 1 else 0)
