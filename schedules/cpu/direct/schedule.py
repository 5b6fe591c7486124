"""The schedule of direct convolution. `space.py` explains its knobs."""

from contextlib import ExitStack

from tvmops.definition.primitives import Expr, TeTensor
from tvmops.ops import Convolution, FixedPoint, Image
from tvmops.ops.geometry import Extent, ceil_div, minimum
from tvmops.schedules.cpu import readers, window
from tvmops.schedules.cpu.crossing.schedule import Slot, crossed_start
from tvmops.schedules.cpu.direct.partial_sums import widened_sums
from tvmops.schedules.cpu.direct.space import ORDERS, DirectSpace
from tvmops.schedules.cpu.direct.tile import (
    FilterTile,
    Reader,
    Total,
    finish_tile,
    hidden_zero,
    start_with_padding,
    tile_sums,
)
from tvmops.schedules.cpu.facts import as_one_row
from tvmops.schedules.cpu.layouts import working_in
from tvmops.schedules.cpu.window import OutputRange, Window
from tvmops.schedules.space import Knobs
from tvmops.schedules.tile.arithmetic import arithmetic_for
from tvmops.schedules.tile.filters import pack_filters, prepare_filters
from tvmops.schedules.tile.nests import Schedule, Skew, registers
from tvmops.schedules.tile.packing import Filters, PackedReduction
from tvmops.schedules.tile.program import Program
from tvmops.schedules.tile.staging import StoredImage
from tvmops.targets.cpu import CACHE_LINE_BYTES

# The most steps of a reduction that are unrolled across a row of taps.
_UNROLLED_STEPS = 32
_PREFETCH_BYTES = 4096
# In a sum of so few words, the instruction that starts it counts.
_SHORT_SUM = 48


def build(program: Program, space: DirectSpace, knobs: Knobs) -> None:
    with working_in("NHWC", program) as (source, result):
        Direct(program, space, knobs, source, result).build()


def _one_row(image: Image) -> Image:
    return image._replace(batch=1, height=1, width=image.batch * image.pixels)


class Direct:
    """A task is a block of filter tiles, over a block of one image's rows and of the tiles in those."""

    def __init__(
        self, program: Program, space: DirectSpace, knobs: Knobs, source: StoredImage, result: StoredImage
    ) -> None:
        assert isinstance(program.op, Convolution)
        op = self.op = program.op
        self.program, self.space, self.knobs = program, space, knobs
        self.filter_tiles = space.filter_tiles(knobs["vectors"])
        narrows_by_eight = space.target.arch == "aarch64" and self.filter_tiles.width % 8 == 0
        self.arithmetic = arithmetic_for(op, space.format, may_round_late=narrows_by_eight)
        length = space.run_length(knobs["staged"])
        self.reduction = PackedReduction(op.kernel[0], op.kernel[1] * op.group_inputs // length, length, space.format)

        # At another size, a window may pass the edge although it does not at this one.
        may_pad = any(op.pads) or (bool(program.shape) and (op.kernel != (1, 1) or op.ceil_mode or self._has_pads))
        self.is_staged = bool(knobs["staged"]) or (may_pad and not space.has_narrow_groups)
        self.pads_in_place = may_pad and not self.is_staged

        self.sweeps = op.sweeps_for(program.input)
        if op.is_pointwise:
            self.sweeps = as_one_row(source.image.batch * source.image.pixels)
            source, result = (stored._replace(image=_one_row(stored.image)) for stored in (source, result))
        self.source, self.result = source, result
        height, width = (axis.outputs for axis in self.sweeps)
        row_length, row_count = (height * width, 1) if knobs["span"] else (width, height)
        self.blocks = blocks = space.pixel_blocks(knobs, program.tiles(row_length, knobs["pixels"]), row_count)
        self.filter_blocks, self.pixels = space.filter_blocks(knobs), blocks.tiles.size

        # Filters go outermost, so that a thread's run of tasks keeps the same weights in its cache.
        grid = (self.filter_blocks.number, source.image.batch, blocks.rows.number, blocks.columns.number)
        stage = self.stage = program.stage("convolve", *grid)
        filter_block, self.n, row_block, column_block = stage.position
        self.rows, self.columns = map(stage.let_all, self.sweeps)
        self.cover = stage.let_all(blocks.tiles)
        self.ranges = {
            "filter": stage.share(self.filter_blocks, filter_block),
            "row": stage.share(blocks.rows, row_block),
            "tile": stage.share(blocks.columns, column_block),
        }

    @property
    def _has_pads(self) -> bool:
        return not isinstance(self.op.padding, str) and any(self.op.padding)

    def build(self) -> None:
        program, stage, tiles, arithmetic = self.program, self.stage, self.filter_tiles, self.arithmetic
        columns, seconds = self.op.filters + (tiles.vectors + 1) * tiles.lanes, arithmetic.format.adds_pairs
        filters, table = prepare_filters(program, arithmetic, columns, seconds=self._is_second if seconds else None)
        weights = self._pack(filters)
        view, first_group = self._stage_input() if self.is_staged else (self._input_in_place(), 0)
        zero = hidden_zero(program, stage) if self.op.reduction <= _SHORT_SUM * self.reduction.depth else 0

        with ExitStack() as loops:
            at = {name: loops.enter_context(stage.loop(*self.ranges[name])) for name in ORDERS[self.knobs["order"]]}
            y, x, number = at["row"], stage.let(self.cover.start(at["tile"])), at["filter"]
            first_channel = stage.let(tiles.first_channel(number))
            tile = FilterTile(arithmetic, tiles, self.reduction, weights, table, number, first_channel, zero)
            read = self._reader(view, y, x, (tiles.first_group(number) - first_group) * self.op.group_inputs)
            total = self._sums(tile, read, at)
            origin, pitch = stage.let(self.result.image.offset(self.n, y, x, 0)), self.result.image.channel_stride
            self._prefetch_output(origin + first_channel)
            stored = finish_tile(tile, self.pixels, total, self.result.tensor, lambda i: origin + i * pitch)
            stage.emit(stored, self._tile_schedule())

    def _is_second(self, _ky: Expr, kx: Expr, c: Expr) -> Expr:
        return self.reduction.is_second((kx * self.op.group_inputs + c) % self.reduction.length)

    def _prefetch_output(self, start: Extent) -> None:
        """An output that outgrows the caches is written in stretches too short for the CPU to predict."""
        itemsize, pitch = self.space.itemsize, self.result.image.channel_stride
        if self.space.has_far_output:
            ahead = max(self.pixels, ceil_div(_PREFETCH_BYTES, pitch * itemsize))
            lines = range(0, self.filter_tiles.width, CACHE_LINE_BYTES // itemsize)
            indices = (start + (ahead + pixel) * pitch + line for pixel in range(self.pixels) for line in lines)
            self.stage.prefetch(self.result.tensor, indices)

    def _pack(self, filters: Filters) -> TeTensor:
        return pack_filters(self.program, self.arithmetic, filters, self.filter_tiles, self.reduction)

    def _rows_of_taps(self, at: dict[str, Extent]) -> tuple[Extent, Extent]:
        """The (first, count) of those that a tile multiplies."""
        if not self.pads_in_place and self.space.rows_share(self.knobs) == 1:
            return 0, self.rows.taps
        if not self.knobs["span"]:
            return readers.taps_within(self.stage, self.rows, at["row"])
        first = self.stage.let(self.cover.start(at["tile"]))
        top, bottom = (pixel // self.columns.outputs for pixel in (first, first + self.pixels - 1))
        return readers.taps_within(self.stage, self.rows, top, bottom)

    def _sums(self, tile: FilterTile, read: Reader, at: dict[str, Extent]) -> Total:
        """`at` has the index of each loop in `ORDERS`."""
        taps = self._rows_of_taps(at)
        start = start_with_padding(tile, taps) if self.pads_in_place else tile.start
        if self.space.format.is_crossed:
            first, across = {name: first for name, (_, first) in self.ranges.items()}, self.blocks.columns.capacity
            number = (at["row"] - first["row"]) * across + at["tile"] - first["tile"]
            slot = Slot(number, self.blocks.rows.capacity * across, first["filter"])
            start = crossed_start(self.program, self.stage, tile, read, start, self.pixels, taps, slot)
        if length := self.space.partial_length(self.knobs):

            def part(row: Expr, steps: tuple[Extent, int]) -> TeTensor:
                chunks = self.knobs["unroll"], self.space.by_lane
                return tile_sums(
                    tile, self.pixels, read, lambda *_: self.arithmetic.zero, (row, 1), *chunks, steps=steps
                )

            return widened_sums(self.program, self.stage, tile, self.pixels, taps, length, part, self._tile_schedule())
        has_pairs = self.space.has_pairs(self.knobs)
        sums = tile_sums(tile, self.pixels, read, start, taps, self.knobs["unroll"], self.space.by_lane, has_pairs)
        return lambda *index: sums[index]

    def _input_in_place(self) -> Window:
        return window.in_place(self.source, self.n, self.rows, self.columns)

    def _stage_input(self) -> tuple[Window, Extent]:
        """The copy, and the first of the groups that it holds."""
        op, stage, tiles, width = self.op, self.stage, self.filter_tiles, self.columns.outputs
        groups = tiles.groups_under(self.filter_blocks.capacity)
        first_group = stage.let(minimum(tiles.first_group(self.ranges["filter"][1]), op.group_count - groups))
        begin, count = stage.covered(self.cover, *self.ranges["tile"])
        down, across = self.blocks.window(*self.sweeps, bool(self.knobs["span"]))
        down, across = down._replace(sweep=self.rows), across._replace(sweep=self.columns)
        if self.knobs["span"]:
            top = stage.let(begin // width)
            stretches = OutputRange(down, top, (begin + count - 1) // width + 1 - top), OutputRange(across, 0, width)
        else:
            stretches = OutputRange(down, *self.ranges["row"][::-1]), OutputRange(across, begin, count)
        channels = (first_group * op.group_inputs, groups * op.group_inputs)
        conversion, in_pairs = self.arithmetic.conversion, self.space.has_pairs(self.knobs)
        view = window.staged(self.program, stage, self.source, conversion, self.n, *stretches, *channels, in_pairs)
        return view, first_group

    def _reader(self, view: Window, y: Extent, x: Extent, channel: Extent) -> Reader:
        stage, columns, conversion = self.stage, self.columns, self.arithmetic.conversion
        if self.knobs["span"]:
            y, x = stage.let(x // columns.outputs), stage.let(x % columns.outputs)
        start = stage.let(view.start(y, x) + channel)
        if self.pads_in_place:
            edges = readers.Edges.of(self.program, stage, 1, columns, x, self.pixels)
            return readers.beside_padding(view, start, conversion, columns, edges)
        pending = None if self.is_staged or self.reduction.depth > 1 else conversion
        if self.knobs["span"]:
            return readers.across_rows(stage, view, start, pending, x, columns.outputs, self.pixels)
        return readers.along_row(view, start, pending)

    def _tile_schedule(self) -> Schedule:
        rolled, is_narrow = ["row", "chunk"], self.op.group_inputs <= self.space.target.isa.lanes
        if isinstance(self.op.quant, FixedPoint):
            return registers([*rolled, "run"], ("chunk", "word", "row", "run", "pixel", "vector"))
        if not is_narrow or self.reduction.runs * self.knobs["unroll"] > _UNROLLED_STEPS:
            rolled.append("run")
        elif self.op.group_count > 1 and not self.knobs["span"]:
            return registers(
                rolled, ("row", "chunk", "word", "vector", "pixel", "run"), skew=Skew("pixel", self.columns)
            )
        return registers(rolled, ("row", "run", "chunk", "word", *self.space.product_order(self.knobs)))
