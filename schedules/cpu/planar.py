"""The schedule of planar convolution. `spaces.planar` explains its knobs."""

from tvmops.compute.arithmetic import arithmetic_for
from tvmops.compute.convolution import FilterTile
from tvmops.compute.packing import Reduction
from tvmops.compute.planar import finish_planes, planar_sums
from tvmops.compute.primitives import Expr
from tvmops.compute.staging import Placed
from tvmops.compute.tiling import maximum, minimum
from tvmops.ops import Convolution, FixedPoint
from tvmops.ops.geometry import Extent, ceil_div
from tvmops.schedules.cpu.filters import pack_filters, prepare_filters
from tvmops.schedules.cpu.layouts import working_in
from tvmops.schedules.cpu.planes import Planes
from tvmops.schedules.cpu.spaces.base import Knobs
from tvmops.schedules.cpu.spaces.facts import PlaneColumns, WindowAxis, as_one_row, multiplies_by_lane
from tvmops.schedules.cpu.spaces.planar import PlanarSpace
from tvmops.schedules.cpu.window import Stretch
from tvmops.schedules.nests import Schedule, registers
from tvmops.schedules.program import Program

# Small planes are staged several at a time, so that their stores have left the queue before they are loaded unaligned.
_STAGED_BYTES = 4096


def build(program: Program, space: PlanarSpace, knobs: Knobs) -> None:
    with working_in("NCHW", program) as (source, result):
        _convolve(program, space, knobs, source, result)


def _tile_schedule(op: Convolution, knobs: Knobs) -> Schedule:
    rows, columns = op.kernel
    if knobs["rows"] > 1 and knobs["filters"] == 1 and rows <= 11 and not isinstance(op.quant, FixedPoint):
        rolled = ["chunk"] if columns <= 3 else ["chunk", "kx"]
        return registers(rolled, ("chunk", "word", "kx", "filter", "vector", "row", "ky"), skew=op.sweeps[0])
    # The shorter side of the outer product stays in registers.
    is_tall = knobs["filters"] >= knobs["rows"] * knobs["vectors"]
    inner = ("filter", "row", "vector") if is_tall else ("row", "vector", "filter")
    return registers(["chunk", "ky"] if columns <= 3 else ["chunk", "ky", "kx"], ("chunk", "word", "ky", "kx", *inner))


def _convolve(program: Program, space: PlanarSpace, knobs: Knobs, source: Placed, result: Placed) -> None:
    op, format, lanes = program.op, space.format, space.lanes
    assert isinstance(op, Convolution)
    arithmetic, tiles = arithmetic_for(op, format), space.filter_tiles(knobs["filters"])
    reduction = Reduction(*op.kernel, op.group_inputs, format.depth)
    filters, table = prepare_filters(program, arithmetic)
    weights = pack_filters(program, arithmetic, filters, tiles, reduction)

    rows, columns = op.sweeps_for(program.input, maximum)
    if op.is_pointwise:
        rows, columns = as_one_row(source.image.pixels)
        source, result = (p._replace(image=p.image._replace(height=1, width=p.image.pixels)) for p in (source, result))
    own = space.covers(knobs)
    down, across = program.tiles(rows.outputs, own[0].size), program.tiles(columns.outputs, own[1].size)
    (row_blocks, column_blocks), filter_blocks = space.pixel_blocks(knobs, (down, across)), space.filter_blocks(knobs)
    stage = program.stage("convolve", filter_blocks.number, source.image.batch, row_blocks.number, column_blocks.number)
    filter_block, n, row_block, column_block = stage.position
    rows, columns, down, across = map(stage.let_all, (rows, columns, down, across))
    filter_range, row_range, column_range = (
        stage.share(blocks, block)
        for blocks, block in ((filter_blocks, filter_block), (row_blocks, row_block), (column_blocks, column_block))
    )
    (top, height), (left, _) = stage.covered(down, *row_range), stage.covered(across, *column_range)
    vectors = ceil_div(across.size, lanes)

    planes, chunk_groups = None, 1
    if knobs["staged"] or across.size % lanes:
        stretch = Stretch(WindowAxis(rows, row_blocks.capacity * down.size), top, height)
        layout = PlaneColumns(columns, (column_blocks.capacity - 1) * across.size + vectors * lanes)
        group_bytes = stretch.layout.capacity * layout.phases * layout.length * op.group_inputs * format.operand_bytes
        chunk_groups = min(ceil_div(_STAGED_BYTES, group_bytes), filter_blocks.capacity) if op.group_count > 1 else 1
        count, needs_padding = chunk_groups * space.words, not op.is_pointwise or across.size % lanes > 0
        planes = Planes(
            program,
            stage,
            source,
            arithmetic.conversion,
            stretch,
            layout,
            left,
            count,
            arithmetic.word,
            format.depth,
            needs_padding,
        )

    def convolve_tiles(slot: Extent, group: Extent, count: Extent, first: Extent) -> None:
        with stage.loop(count, first) as number, stage.loop(*row_range) as row, stage.loop(*column_range) as column:
            y, x = stage.let(down.start(row)), stage.let(across.start(column))
            k = stage.let(tiles.first_channel(number))
            if planes:
                corner = stage.let(planes.offset(slot * space.words, y - top, 0, x - left, 0))
            else:
                corner = stage.let(source.image.offset(n, 0, x, group * op.group_inputs))

            def read(word: Expr, ky: Expr, kx: Expr, row: Expr, column: Expr) -> Expr:
                if planes:
                    return planes.tensor[corner + planes.offset(word, row, ky, column, kx)]
                return source.tensor[corner + word * source.image.pixels + column]

            tile = FilterTile(arithmetic, tiles, reduction, weights, table, number, k)
            chunk = next(size for size in (4, 2, 1) if space.words % size == 0) if op.kernel == (1, 1) else 1
            sums = planar_sums(
                tile, (down.size, vectors, lanes), read, chunk, multiplies_by_lane(format, program.target)
            )
            image, origin = result.image, stage.let(result.image.offset(n, y, x, k))
            stored = finish_planes(
                arithmetic, table, k, sums, across.size, result.tensor, lambda f, r: origin + image.offset(0, r, 0, f)
            )
            stage.emit(stored, _tile_schedule(op, knobs))

    if op.group_count == 1:
        if planes:
            planes.load(n, 0, 0, op.group_inputs)
        convolve_tiles(0, 0, *filter_range)
        return
    with stage.loop(stage.let(ceil_div(filter_range[0], chunk_groups))) as chunk:
        first = stage.let(filter_range[1] + chunk * chunk_groups)
        groups = stage.let(minimum(filter_range[0] - chunk * chunk_groups, chunk_groups))
        if planes:
            with stage.loop(groups) as slot:
                planes.load(n, slot * space.words, (first + slot) * op.group_inputs, op.group_inputs)
        with stage.loop(groups) as slot:
            convolve_tiles(slot, first + slot, tiles.cover.number, (first + slot) * tiles.cover.number)
