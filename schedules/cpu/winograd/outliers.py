"""Keeps an outlier, an infinity or a NaN out of the outputs whose windows do not hold it.

A first stage maps the energy of each input pixel. Winograd tiles that the map shows to be uneven are computed again,
as direct sums.
"""

from tvm import te, tirx

from tvmops.definition.primitives import Expr, TeTensor
from tvmops.ops import Image, ImageOperator
from tvmops.ops.geometry import Extent, ceil_div, maximum, minimum, unravel
from tvmops.ops.views import MAX_ELEMENTS
from tvmops.schedules.cpu import readers, window
from tvmops.schedules.cpu.direct.tile import FilterTile, finish_tile, tile_sums
from tvmops.schedules.cpu.winograd.energy import TileSide, is_uneven, narrow_energies, wide_energies
from tvmops.schedules.cpu.winograd.space import TileAxis
from tvmops.schedules.tile.arithmetic import Arithmetic
from tvmops.schedules.tile.filters import pack_filters
from tvmops.schedules.tile.nests import Scatter, registers
from tvmops.schedules.tile.packing import Filters, PackedReduction
from tvmops.schedules.tile.program import Program
from tvmops.schedules.tile.stage import Stage
from tvmops.schedules.tile.staging import StoredImage
from tvmops.schedules.tile.tiling import Blocks, FilterTiles, power_of_two_below

# A task with fewer elements would end before another thread had started on it.
_TASK_ELEMENTS = 32 << 10
# Pixels of so many elements are summed one by one, and shorter ones side by side.
_LEAST_WIDE = 8


def map_energy(program: Program, source: StoredImage, rows: TileAxis, columns: TileAxis) -> StoredImage:
    """The map has one channel, and zeros for all the padding that a tile reads. Loads may pass its end by a tile."""
    op, image = program.op, source.image
    assert isinstance(op, ImageOperator)
    padded = Image.dense(
        image.batch, rows.inputs_read, maximum(columns.inputs_read, columns.sweep.before + image.width), 1
    )
    energies = program.buffer("shared", "energies", (padded.size + columns.tile_inputs * columns.step,), "float32")
    blocks = Blocks(padded.batch * padded.height, ceil_div(_TASK_ELEMENTS, op.input.width * op.input.channels))
    stage = program.stage("energies", blocks.number)
    height, width, left = map(stage.let, (padded.height, padded.width, columns.sweep.before))
    is_narrow = image.channel_stride < _LEAST_WIDE
    lanes = program.target.isa.lanes if is_narrow else power_of_two_below(min(image.channels, program.target.isa.lanes))
    runs = stage.let_all(program.tiles(image.width, lanes))
    with stage.loop(*stage.share(blocks, *stage.position)) as row:
        n, y = unravel(row, padded.batch, height)
        n, y, start = stage.let(n), stage.let(y - rows.sweep.before), stage.let(row * width)
        window.copy_any_run(
            stage, width, program.target.isa.lanes, lambda *_: tirx.const(0, "float32"), energies, start
        )
        is_inside = te.all(tirx.convert(y) >= 0, tirx.convert(y) < image.height)
        with stage.when(is_inside), stage.loop(runs.number) as run:
            x = stage.let(runs.start(run))
            where = source.tensor, stage.let(image.offset(n, y, x, 0)), image, runs.size
            values = narrow_energies(*where) if is_narrow else wide_energies(*where, lanes)
            stage.emit(Scatter(values, energies, lambda pixel: (start + left + x + pixel,)), registers(["part"]))
    return StoredImage(energies, padded)


def uneven(
    program: Program, stage: Stage, energies: StoredImage, rows: TileAxis, columns: TileAxis, n: Expr, y: Expr, x: Expr
) -> Expr:
    """Whether the tile whose first output is (n, y, x) needs the direct sum."""
    down, across, pitch = rows.sweep, columns.sweep, stage.let(energies.image.width)
    corner = stage.let(energies.image.offset(n, y * down.stride, x * across.stride, 0))

    def side(axis: TileAxis, first: Expr) -> TileSide:
        stored = stage.let(minimum(ceil_div(axis.sweep.outputs - first, axis.step), axis.outputs))
        return TileSide(axis.tile_inputs, axis.outputs, axis.sweep.stride, axis.sweep.taps, stored)

    def energy(row: Expr, column: Expr) -> Expr:
        return energies.tensor[corner + row * rows.step * pitch + column * columns.step]

    verdict = is_uneven(side(rows, y), side(columns, x), energy)
    flag = program.buffer("scratch", "is_uneven", (1,), "int32")
    stage.emit(Scatter(verdict, flag, lambda _: (0,)), registers())
    return stage.load(flag, 0) > 0


class DirectTiles:
    """Computes the outputs of a Winograd tile as direct sums, from a plain copy of the weights."""

    def __init__(
        self, program: Program, arithmetic: Arithmetic, filters: Filters, tiles: FilterTiles, table: TeTensor
    ) -> None:
        op = arithmetic.op
        self._arithmetic, self._tiles, self._table = arithmetic, tiles, table
        self._reduction = PackedReduction(*op.kernel, op.group_inputs, arithmetic.format)
        self._weights = pack_filters(program, arithmetic, filters, tiles, self._reduction)

    def emit(
        self,
        stage: Stage,
        images: tuple[StoredImage, StoredImage],
        axes: tuple[TileAxis, TileAxis],
        origin: tuple[Extent, Extent, Extent],
        number: Extent,
    ) -> None:
        """For the filter tile `number`, from the input into the output."""
        (source, result), (rows, columns), (n, top, x) = images, axes, origin
        tiles, inputs, image = self._tiles, self._reduction.length, result.image
        first_channel = stage.let(tiles.first_channel(number))
        tile = FilterTile(self._arithmetic, tiles, self._reduction, self._weights, self._table, number, first_channel)
        # From one of the tile's outputs to the next. Any of their taps may be padding.
        sweep = columns.sweep._replace(stride=columns.sweep.stride * columns.step)
        edges = readers.Edges(sweep.size, stage.let(columns.sweep.position(x, 0)), (MAX_ELEMENTS, 0))
        view = window.in_place(source, n, rows.sweep, sweep)
        with stage.loop(stage.let(minimum(ceil_div(image.height - top, rows.step), rows.outputs))) as row:
            y = stage.let(top + row * rows.step)
            start = source.image.offset(n, rows.sweep.position(y, 0), edges.first, tiles.first_group(number) * inputs)
            read = readers.beside_padding(view, stage.let(start), self._arithmetic.conversion, sweep, edges)
            taps, chunk = readers.taps_within(stage, rows.sweep, y), inputs if tiles.spans_groups else 1
            sums = tile_sums(tile, columns.outputs, read, tile.start, taps, chunk, by_lane=False)
            first = stage.let(image.offset(n, y, x, 0))
            stored = finish_tile(
                tile,
                columns.outputs,
                lambda *index: sums[index],
                result.tensor,
                lambda j: first + j * (columns.step * image.channel_stride),
                lambda j: x + j * columns.step < image.width,
            )
            stage.emit(stored, registers(["row", "run", "chunk"], ("row", "run", "chunk", "word", "pixel", "vector")))
