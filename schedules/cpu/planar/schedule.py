"""The schedule of planar convolution. `space.py` explains its knobs."""

import itertools
import math

from tvmops.definition.primitives import Expr
from tvmops.ops import Convolution, FixedPoint
from tvmops.ops.geometry import Extent, ceil_div, minimum
from tvmops.schedules.cpu.direct.tile import FilterTile
from tvmops.schedules.cpu.facts import PlaneColumns, WindowAxis, as_one_row, multiplies_by_lane
from tvmops.schedules.cpu.layouts import working_in
from tvmops.schedules.cpu.planar.space import PlanarSpace
from tvmops.schedules.cpu.planar.tile import finish_planes, planar_sums
from tvmops.schedules.cpu.planes import Planes, WordPacking
from tvmops.schedules.cpu.space import pixel_blocks
from tvmops.schedules.cpu.window import OutputRange
from tvmops.schedules.space import Knobs
from tvmops.schedules.tile.arithmetic import arithmetic_for
from tvmops.schedules.tile.filters import pack_filters, prepare_filters
from tvmops.schedules.tile.nests import Schedule, Skew, registers
from tvmops.schedules.tile.packing import PackedReduction
from tvmops.schedules.tile.program import Program
from tvmops.schedules.tile.staging import StoredImage
from tvmops.targets.cpu import CACHE_LINE_BYTES

# Small planes are staged several at a time, so that their stores have left the queue before they are loaded unaligned.
_STAGED_BYTES = 4096


def build(program: Program, space: PlanarSpace, knobs: Knobs) -> None:
    with working_in("NCHW", program) as (source, result):
        _Planar(program, space, knobs, source, result).build()


class _Planar:
    """A task is a block of filter tiles, or of whole groups, over a block of one image's rows and columns."""

    def __init__(
        self, program: Program, space: PlanarSpace, knobs: Knobs, source: StoredImage, result: StoredImage
    ) -> None:
        assert isinstance(program.op, Convolution)
        op = self.op = program.op
        self.program, self.space, self.knobs = program, space, knobs
        self.arithmetic, self.filter_tiles = arithmetic_for(op, space.format), space.filter_tiles(knobs["filters"])
        self.reduction = PackedReduction(*op.kernel, op.group_inputs, space.format)
        filters, self.table = prepare_filters(program, self.arithmetic)
        self.weights = pack_filters(program, self.arithmetic, filters, self.filter_tiles, self.reduction)

        sweeps = as_one_row(source.image.pixels) if op.is_pointwise else op.sweeps_for(program.input)
        self.source, self.result = (
            map(StoredImage.as_one_row, (source, result)) if op.is_pointwise else (source, result)
        )
        down, across = (program.tiles(s.outputs, own.size) for s, own in zip(sweeps, space.covers(knobs), strict=True))
        rows, columns = self.blocks = pixel_blocks(knobs, space.covers(knobs), (down, across))
        self.filter_blocks, self.vectors = space.filter_blocks(knobs), ceil_div(across.size, space.lanes)
        grid = (self.filter_blocks.number, source.image.batch, rows.number, columns.number)
        stage = self.stage = program.stage("convolve", *grid)
        filter_block, self.n, row_block, column_block = stage.position
        self.rows, self.columns = map(stage.let_all, sweeps)
        self.down, self.across = stage.let_all(down), stage.let_all(across)
        self.filter_range = stage.share(self.filter_blocks, filter_block)
        self.row_range, self.column_range = stage.share(rows, row_block), stage.share(columns, column_block)

    def build(self) -> None:
        op, stage, (count, first) = self.op, self.stage, self.filter_range
        planes, staged_groups = self._planes() if self.knobs["staged"] or self._has_spare_lanes else (None, 1)
        if op.group_count == 1:
            if planes:
                planes.load(self.n, 0, 0, op.group_inputs)
            self._convolve(planes, 0, count, first)
            return
        tiles = self.filter_tiles.cover.number
        with stage.loop(stage.let(ceil_div(count, staged_groups))) as chunk:
            group = stage.let(first + chunk * staged_groups)
            groups = stage.let(minimum(count - chunk * staged_groups, staged_groups))
            if planes:
                with stage.loop(groups) as slot:
                    planes.load(self.n, slot * self.space.words, (group + slot) * op.group_inputs, op.group_inputs)
            with stage.loop(groups) as slot:
                first_plane = (slot if planes else group + slot) * self.space.words
                self._convolve(planes, first_plane, tiles, (group + slot) * tiles)

    @property
    def _has_spare_lanes(self) -> bool:
        return self.across.size % self.space.lanes > 0

    def _planes(self) -> tuple[Planes, int]:
        """The staging buffer, and how many groups it holds at once."""
        op, stage, (rows, columns) = self.op, self.stage, self.blocks
        stretch = OutputRange(
            WindowAxis(self.rows, rows.capacity * self.down.size), *stage.covered(self.down, *self.row_range)
        )
        layout = PlaneColumns(self.columns, (columns.capacity - 1) * self.across.size + self.vectors * self.space.lanes)
        elements = stretch.layout.capacity * layout.phases * layout.length * op.group_inputs
        wanted = ceil_div(_STAGED_BYTES, elements * self.space.format.operand_bytes) if op.group_count > 1 else 1
        groups, left = min(wanted, self.filter_blocks.capacity), stage.covered(self.across, *self.column_range)[0]
        packing = WordPacking(self.arithmetic.conversion, self.reduction.depth, self.arithmetic.word)
        planes = Planes(self.program, stage, self.source, packing, stretch, layout, left, groups * self.space.words)
        if not op.is_pointwise or self._has_spare_lanes:
            planes.pad()
        return planes, groups

    def _convolve(self, planes: Planes | None, first_plane: Extent, count: Extent, first: Extent) -> None:
        """Some filter tiles over the task's pixels."""
        stage, space, source, image = self.stage, self.space, self.source, self.result.image
        with stage.loop(count, first) as number, stage.loop(*self.row_range) as i, stage.loop(*self.column_range) as j:
            y, x = stage.let(self.down.start(i)), stage.let(self.across.start(j))
            k = stage.let(self.filter_tiles.first_channel(number))
            corner = stage.let(
                planes.corner(first_plane, y, x) if planes else source.image.offset(self.n, 0, x, first_plane)
            )

            def read(word: Expr, ky: Expr, kx: Expr, row: Expr, column: Expr) -> Expr:
                if planes:
                    return planes.tensor[corner + planes.offset(word, row, ky, column, kx)]
                return source.tensor[corner + word * source.image.pixels + column]

            tile = FilterTile(self.arithmetic, self.filter_tiles, self.reduction, self.weights, self.table, number, k)
            chunk = math.gcd(space.words, 4) if self.op.kernel == (1, 1) else 1
            by_lane = multiplies_by_lane(space.format, space.target)
            sums = planar_sums(tile, (self.down.size, self.vectors, space.lanes), read, chunk, by_lane)
            origin = stage.let(image.offset(self.n, y, x, k))
            self._prefetch_output(origin)

            def row_start(filter: Expr, row: Expr) -> Expr:
                return origin + image.offset(0, row, 0, filter)

            stored = finish_planes(
                self.arithmetic, self.table, k, sums, self.across.size, self.result.tensor, row_start
            )
            stage.emit(stored, self._tile_schedule())

    def _prefetch_output(self, origin: Extent) -> None:
        """The CPU does not follow stores to so many rows, so the same tile of the next filters is asked for."""
        itemsize, filters = self.space.itemsize, self.filter_tiles.width
        if self.space.has_far_output:
            lines = range(0, self.across.size, CACHE_LINE_BYTES // itemsize)
            places = itertools.product(range(self.down.size), lines, range(filters, 2 * filters))
            self.stage.prefetch(self.result.tensor, (origin + self.result.image.offset(0, *place) for place in places))

    def _tile_schedule(self) -> Schedule:
        op, knobs, (rows, columns) = self.op, self.knobs, self.op.kernel
        rolled = ["chunk"] if columns <= 3 else ["chunk", "kx"]
        if knobs["rows"] > 1 and knobs["filters"] == 1 and rows <= 11 and not isinstance(op.quant, FixedPoint):
            return registers(
                rolled, ("chunk", "word", "kx", "filter", "vector", "row", "ky"), skew=Skew("row", self.rows)
            )
        # The shorter side of the outer product stays in registers.
        is_tall = knobs["filters"] >= knobs["rows"] * knobs["vectors"]
        inner = ("filter", "row", "vector") if is_tall else ("row", "vector", "filter")
        return registers([*rolled, "ky"], ("chunk", "word", "ky", "kx", *inner))
