"""The schedule of global average pooling. `space.py` explains its knobs."""

from collections.abc import Callable

from tvm import te, tirx

from tvmops.definition.primitives import Expr, TeTensor, cast
from tvmops.ops import GlobalAvgPool
from tvmops.ops.geometry import Extent, ceil_div, maximum, minimum
from tvmops.ops.pooling.definition import mean
from tvmops.schedules.cpu.direct.tile import store_rows
from tvmops.schedules.cpu.dot.tile import across_lanes
from tvmops.schedules.cpu.layouts import arguments
from tvmops.schedules.cpu.pooling.space import PoolingSpace
from tvmops.schedules.cpu.pooling.tile import pass_sums, sum_types, with_tail
from tvmops.schedules.cpu.window import copy_any_run
from tvmops.schedules.space import Knobs
from tvmops.schedules.tile.nests import Prefetch, Scatter, registers
from tvmops.schedules.tile.program import Program
from tvmops.schedules.tile.stage import Stage
from tvmops.schedules.tile.tiling import Blocks, Tiles, power_of_two_below
from tvmops.targets.cpu import CACHE_LINE_BYTES


def build(program: Program, space: PoolingSpace, knobs: Knobs) -> None:
    _Pooling(program, space, knobs).build()


class _Pooling:
    """Sums a matrix of `rows` × `columns` for each image.

    In NHWC a row is `fold` pixels with all their channels. In NCHW a row is a pixel, and vectors run down the rows.
    """

    def __init__(self, program: Program, space: PoolingSpace, knobs: Knobs) -> None:
        assert isinstance(program.op, GlobalAvgPool)
        self.program, self.op, self.space, self.knobs = program, program.op, space, knobs
        self.source, self.result = arguments(program)
        image = self.image = self.source.image
        self.types = sum_types(self.op, image.pixels)
        self.is_planar = space.is_planar or (image.layout == "NCHW" and image.channels > 1 and bool(program.shape))
        self.fold = space.fold(knobs["vectors"])
        self.rows, columns = image.pixels // self.fold, image.channels * self.fold
        if self.is_planar:
            self.lanes = program.tiles(image.pixels, power_of_two_below(min(space.lanes, self.op.input.pixels))).size
            self.tiles = Tiles(columns, power_of_two_below(min(knobs["vectors"], columns)))
            # A pass also adds one overlapping vector for its tail.
            self.pass_rows = (knobs["rows"] - 1) * self.lanes
        else:
            self.lanes = power_of_two_below(min(space.lanes, columns))
            self.tiles = Tiles(columns, min(knobs["vectors"], columns // self.lanes) * self.lanes)
            self.pass_rows = knobs["rows"]

    def _pass(self, stage: Stage, n: Expr, first_row: Extent, rows: Extent, column: Extent) -> TeTensor:
        """One tile's sums over some rows, as (vectors, lanes) of columns."""
        image, tensor, lanes, narrow = self.image, self.source.tensor, self.lanes, self.types.narrow
        if not self.is_planar:
            pitch = self._pitch
            start = stage.let(image.offset(n, 0, 0, 0) + first_row * pitch + column)
            shape = (self.tiles.size // lanes, lanes)
            return pass_sums(shape, rows, narrow, lambda row, v, lane: tensor[start + row * pitch + v * lanes + lane])
        start, pitch = stage.let(image.offset(n, 0, first_row, column)), stage.let(image.pixels)
        whole, fresh = stage.let(rows // lanes), stage.let(rows % lanes)
        shape = (self.tiles.size, lanes)
        sums = pass_sums(
            shape, whole, narrow, lambda row, plane, lane: tensor[start + plane * pitch + row * lanes + lane]
        )
        last = stage.let(start + rows - lanes)
        sums = with_tail(sums, fresh, self.types.medium, lambda plane, lane: tensor[last + plane * pitch + lane])
        return across_lanes(sums, self.program.target.isa.lanes)

    def _finish(
        self, stage: Stage, n: Expr, channel: Extent, shape: tuple[int, ...], total: Callable[..., Expr]
    ) -> None:
        pixels, wide = self.image.pixels, self.types.wide
        means = te.compute(
            shape, lambda v, lane: mean(self.op, tirx.convert(total(v, lane)), pixels, wide), name="means"
        )
        origin = stage.let(self.result.image.offset(n, 0, 0, channel))
        stage.emit(
            store_rows(self.op, means, shape[0] * shape[1], self.result.tensor, lambda: origin), registers(["row"])
        )

    def build(self) -> None:
        program, tiles, batch = self.program, self.tiles, self.image.batch
        column_blocks = tiles.blocks(ceil_div(tiles.number, self.knobs["channel_blocks"]))
        if self.fold == 1 and self.op.input.pixels <= self.pass_rows and not program.narrow:
            if program.shape:
                program.requirements.append(self.pass_rows >= self.rows)
            stage = program.stage("pool", batch, column_blocks.number)
            n, block = stage.position
            with stage.loop(*stage.share(column_blocks, block)) as tile:
                column = stage.let(tiles.start(tile))
                sums = self._pass(stage, n, 0, stage.let(self.rows), column)
                self._finish(stage, n, column, tuple(map(int, sums.shape)), lambda v, lane: sums[v, lane])
            return

        own_passes = ceil_div(self.op.input.pixels // self.fold, self.pass_rows)
        passes = maximum(ceil_div(self.rows, self.pass_rows), 1)
        row_blocks = Blocks(passes, max(ceil_div(own_passes, self.knobs["pixel_blocks"]), 1, 16 * bool(program.shape)))
        totals = program.buffer("shared", "totals", (batch * row_blocks.number * tiles.extent,), self.types.wide)
        self._accumulate(row_blocks, column_blocks, totals)
        self._combine(row_blocks.number, totals)

    def _accumulate(self, row_blocks: Blocks, column_blocks: Blocks, totals: TeTensor) -> None:
        """Overlapping tiles would add twice, so each has its own running sums, which are then copied to `totals`."""
        program, tiles, wide = self.program, self.tiles, self.types.wide
        stage = program.stage("accumulate", self.image.batch, row_blocks.number, column_blocks.number)
        n, row_block, column_block = stage.position
        count, first = stage.share(column_blocks, column_block)
        size, lanes = column_blocks.capacity * tiles.size, program.target.isa.lanes
        running = program.buffer("scratch", "running", (size,), wide)
        copy_any_run(stage, size, lanes, lambda *_: tirx.const(0, wide), running, 0)
        with stage.loop(*stage.share(row_blocks, row_block)) as number:
            first_row = stage.let(number * self.pass_rows)
            rows = stage.let(minimum(self.rows - first_row, self.pass_rows))
            with stage.loop(count) as slot:
                sums = self._pass(stage, n, first_row, rows, stage.let(tiles.start(first + slot)))

                def place(vector: Expr, lane: Expr) -> Expr:
                    return (slot * tiles.size + vector * sums.shape[1] + lane,)

                added = te.compute(sums.shape, lambda *i: running[place(*i)] + cast(sums[i], wide), name="added")
                stage.emit(Scatter(added, running, place), registers(["row"], prefetch=self._prefetch()))
        with stage.loop(count) as slot:
            start = stage.let((n * row_blocks.number + row_block) * tiles.extent + tiles.start(first + slot))
            copy_any_run(
                stage, tiles.size, lanes, lambda i, lane, _: running[slot * tiles.size + i + lane], totals, start
            )

    def _prefetch(self) -> Prefetch | None:
        """The first tile of a pass would wait for all its lines, so each tile asks for its own of the next pass."""
        op, line = self.op, CACHE_LINE_BYTES // self.space.itemsize
        if self.is_planar or op.traffic < 4 * self.program.target.core.l2_bytes:
            return None
        ahead = self.pass_rows * self._pitch
        return Prefetch("row", self.source.tensor, range(ahead, ahead + self.tiles.size, line))

    @property
    def _pitch(self) -> int:
        return self.fold * (self.image.channel_stride if self.image.layout == "NHWC" else 1)

    def _combine(self, row_blocks: Extent, totals: TeTensor) -> None:
        """Adds the blocks, the folded pixels, and the pixels that were too few for a last folded row."""
        image, wide = self.image, self.types.wide
        vectors = Tiles(image.channels, power_of_two_below(min(self.program.target.isa.lanes, image.channels)))
        stage = self.program.stage("combine", 1)
        with stage.loop(image.batch) as n, stage.loop(vectors.number) as vector:
            channel, parts = stage.let(vectors.start(vector)), stage.let(row_blocks * self.fold)
            start, shape = stage.let(n * parts * image.channels + channel), (1, vectors.size)
            sums = pass_sums(shape, parts, wide, lambda row, _, lane: totals[start + row * image.channels + lane])
            if self.fold == 1:
                self._finish(stage, n, channel, shape, lambda v, lane: sums[v, lane])
                return
            tail, row = stage.let(image.offset(n, 0, self.rows * self.fold, channel)), image.channels
            count = stage.let(image.pixels % self.fold)
            rest = pass_sums(shape, count, wide, lambda i, _, lane: self.source.tensor[tail + i * row + lane], "rest")
            self._finish(stage, n, channel, shape, lambda v, lane: sums[v, lane] + rest[v, lane])
