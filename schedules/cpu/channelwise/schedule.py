"""The schedule of channelwise convolution. `space.py` explains its knobs."""

import itertools
from contextlib import ExitStack
from typing import NamedTuple

from tvm import te, tirx

from tvmops.definition.primitives import Expr, TeTensor, constant, select
from tvmops.ops import Convolution, Quant, Sweep
from tvmops.ops.geometry import Extent, ceil_div, clamp, unravel
from tvmops.schedules.cpu.channelwise.space import ChannelwiseSpace, Stacks, tile_kinds
from tvmops.schedules.cpu.channelwise.tile import (
    byte_sums,
    channel_at,
    finish_channels,
    pair_sums,
    row_sums,
    stack_sums,
    tap_at,
)
from tvmops.schedules.cpu.direct.space import ORDERS
from tvmops.schedules.cpu.direct.tile import FilterTile, hidden_zero
from tvmops.schedules.cpu.layouts import working_in
from tvmops.schedules.cpu.readers import Edges
from tvmops.schedules.cpu.space import pixel_blocks
from tvmops.schedules.space import Knobs
from tvmops.schedules.tile.arithmetic import arithmetic_for
from tvmops.schedules.tile.filters import pack_tiles, prepare_filters
from tvmops.schedules.tile.formats import SIGNED_BYTES
from tvmops.schedules.tile.nests import Skew, registers
from tvmops.schedules.tile.packing import PackedReduction
from tvmops.schedules.tile.program import Program
from tvmops.schedules.tile.staging import StoredImage
from tvmops.schedules.tile.tiling import Tiles
from tvmops.targets.cpu import CACHE_LINE_BYTES


def build(program: Program, space: ChannelwiseSpace, knobs: Knobs) -> None:
    with working_in("NHWC", program) as (source, result):
        _Channelwise(program, space, knobs, source, result).build()


class _Side(NamedTuple):
    """One axis of the tiles for which `condition` holds. Offsets outside `reachable` are known to be padding."""

    condition: Expr
    first: Extent
    outputs: int
    edges: Edges
    reachable: range

    def may_read(self, offset: Expr) -> Expr:
        return te.all(tirx.convert(offset) >= self.reachable.start, tirx.convert(offset) < self.reachable.stop)


class _Channelwise:
    """A task is a block of channels, over a block of one image's rows and columns."""

    def __init__(
        self, program: Program, space: ChannelwiseSpace, knobs: Knobs, source: StoredImage, result: StoredImage
    ) -> None:
        assert isinstance(program.op, Convolution)
        op = self.op = program.op
        self.program, self.space, self.knobs, self.source, self.result = program, space, knobs, source, result
        self.arithmetic = arithmetic_for(op, space.format, may_round_late=space.target.arch == "aarch64")
        self.tiles = space.filter_tiles
        self.sweeps = op.sweeps_for(program.input)
        self.stacks = Stacks(op.sweeps[0], knobs["rows"]) if space.format == SIGNED_BYTES else None
        own = space.covers(knobs)
        self.covers = [program.tiles(axis.outputs, tiles.size) for axis, tiles in zip(self.sweeps, own, strict=True)]
        rows, columns = pixel_blocks(knobs, own, self.covers)
        blocks = {"filter": space.filter_blocks(knobs), "row": rows, "tile": columns}
        stage = self.stage = program.stage("convolve", source.image.batch, *(each.number for each in blocks.values()))
        self.n, *position = stage.position
        self.ranges = {name: stage.share(blocks[name], block) for name, block in zip(blocks, position, strict=True)}

    def _channel(self, tile: Expr, lane: Expr) -> Expr:
        return self.tiles.first_channel(tile) + channel_at(self.space.format, self.tiles.lanes, lane)

    def _pack(self, reduction: PackedReduction) -> tuple[TeTensor, TeTensor]:
        """The weights, and the table of parameters, which has each tile's channels apart in the order of its lanes."""
        op, tiles, stacks, (height, width) = self.op, self.tiles, self.stacks, self.op.kernel

        def channel(column: Expr) -> Expr:
            return self._channel(column // tiles.lanes, column % tiles.lanes)

        def is_second(ky: Expr, kx: Expr, _c: Expr) -> Expr:
            return (ky * width + kx) % 2 == 1

        seconds = is_second if reduction.format.adds_pairs else None
        filters, table = prepare_filters(self.program, self.arithmetic, tiles.number * tiles.lanes, channel, seconds)

        def weight(tile: Expr, _row: Expr, _run: Expr, position: Expr, _vector: Expr, lane: Expr) -> Expr:
            if not stacks:
                return filters.weight(self._channel(tile, lane), *tap_at(op, reduction.depth, position), 0)
            assert isinstance(op.quant, Quant)
            shift, stack, kx, line = unravel(position, stacks.shifts, stacks.number, width, 4)
            ky = 4 * stack + line - shift
            value = filters.weight(self._channel(tile, lane), clamp(ky, 0, height - 1), kx, 0)
            return select(te.all(ky >= 0, ky < height), value, constant(op.quant.weight_zero_point, value))

        return pack_tiles(self.program, self.arithmetic, tiles.shape, reduction, weight), table

    def build(self) -> None:
        op, stage, tiles, arithmetic = self.op, self.stage, self.tiles, self.arithmetic
        lanes, stacks = tiles.lanes, self.stacks
        length = 4 * stacks.shifts * stacks.number * op.kernel[1] if stacks else op.reduction
        reduction = PackedReduction(1, 1, length, arithmetic.format)
        weights, table = self._pack(reduction)
        zero = hidden_zero(self.program, stage)
        sweeps, covers = list(map(stage.let_all, self.sweeps)), list(map(stage.let_all, self.covers))
        # Loops over channels go inside the choice of a kind of tile, where the order allows.
        *outer, inner = ORDERS[self.knobs["order"]]
        outer += [inner] * (inner != "filter")
        with ExitStack() as loops:
            at = {name: loops.enter_context(stage.loop(*self.ranges[name])) for name in outer}
            sides = map(self._sides, range(2), sweeps, covers, (at["row"], at["tile"]))
            for down, across in itertools.product(*sides):
                count, first = (1, at["filter"]) if "filter" in at else self.ranges["filter"]
                with stage.when(te.all(down.condition, across.condition)), stage.loop(count, first) as number:
                    column = stage.let(number * lanes)
                    self._convolve(
                        FilterTile(arithmetic, tiles, reduction, weights, table, number, column, zero), down, across
                    )

    def _sides(self, axis: int, sweep: Sweep, cover: Tiles, tile: Extent) -> list[_Side]:
        stage, span = self.stage, sweep.span(cover.size)
        if self.program.shape or not self.knobs["peeled"]:
            first = stage.let(cover.start(tile))
            edges = Edges.of(self.program, stage, axis, sweep, first, cover.size)
            return [_Side(tirx.convert(True), first, cover.size, edges, range(span))]
        first, tile = stage.let(tile * cover.size), tirx.convert(tile)
        unchecked = Edges(sweep.size, stage.let(sweep.position(first, 0)), (0, span))
        return [
            _Side(te.all(tile >= kind.tiles.start, tile < kind.tiles.stop), first, kind.outputs, unchecked, kind.inside)
            for kind in tile_kinds(sweep, cover.size)
        ]

    def _prefetch_next(self, number: Extent, corner: Extent, origin: Extent) -> None:
        """Each tile of channels asks for its share of the pixels that the next tile is the first to touch."""
        (rows, columns), (height, width) = self.op.sweeps, (cover.size for cover in self.covers)
        dy, dx = (0, width) if self.knobs["order"] == 1 or rows.outputs == 1 else (height, 0)

        def prefetch(stored: StoredImage, start: Extent, lines: range, pixels: range) -> None:
            share = ceil_div(len(pixels) * stored.image.channel_stride, self.tiles.number)
            starts = (start + stored.image.offset(0, line, pixels.start, 0) + number * share for line in lines)
            offsets = range(0, share, CACHE_LINE_BYTES // self.space.itemsize)
            self.stage.prefetch(stored.tensor, (first + offset for first in starts for offset in offsets))

        bottom, right = rows.span(height + dy), columns.span(width + dx)
        new_columns = range(columns.span(width) if dx else 0, right)
        prefetch(self.source, corner, range(bottom - min(height * rows.stride, rows.span(height)), bottom), new_columns)
        prefetch(self.result, origin, range(dy, dy + height), range(dx, dx + width))

    def _convolve(self, tile: FilterTile, down: _Side, across: _Side) -> None:
        stage, (source, image), (result, output) = self.stage, self.source, self.result
        channel, conversion = stage.let(self.tiles.first_channel(tile.number)), self.arithmetic.conversion
        corner = stage.let(image.offset(self.n, down.edges.first, across.edges.first, channel))
        origin = stage.let(output.offset(self.n, down.first, across.first, channel))

        def is_input(line: Expr, column: Expr) -> Expr:
            return te.all(down.may_read(line), across.may_read(column))

        def read(line: Expr, column: Expr, lane: Expr) -> Expr:
            dy, dx = down.edges.inward(line), across.edges.inward(column)
            value = conversion(source[corner + image.offset(0, line + dy, column + dx, lane)])
            return select(te.all((dy | dx) == 0, is_input(line, column)), value, conversion.padding)

        # A 1×1 layer reads each pixel once and in order, which needs no help.
        if self.space.prefetches(self.knobs) and self.op.reduction > 1:
            self._prefetch_next(tile.number, corner - channel, origin - channel)
        shape = (down.outputs, across.outputs, self.tiles.lanes)
        if self.op.is_float:
            sums = row_sums(tile, shape, read, is_input)
        elif self.stacks:
            sums = stack_sums(tile, shape, read, self.stacks)
        else:
            sums = (byte_sums if self.space.format.adds_pairs else pair_sums)(tile, shape, read)
        stored = finish_channels(tile, sums, result, lambda row, pixel: origin + output.offset(0, row, pixel, 0))
        stage.emit(stored, registers(order=("line", "pixel", "tap", "row"), skew=Skew("pixel", self.sweeps[1])))
