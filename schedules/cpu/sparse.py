"""The schedule of sparse pointwise convolution. NHWC is transposed tile by tile, within the task's cache."""

from tvm import te

from tvmops.compute import formats
from tvmops.compute.arithmetic import arithmetic_for
from tvmops.compute.packing import Filters
from tvmops.compute.planar import finish_planes, sparse_sums
from tvmops.compute.primitives import Expr, Scatter, Tensor, bits_as, select
from tvmops.compute.tiling import Tiles
from tvmops.ops import Conv2d
from tvmops.ops.geometry import Extent, ceil_div
from tvmops.schedules.cpu.filters import prepare_filters
from tvmops.schedules.cpu.layouts import Matrix, arguments, transpose_matrix
from tvmops.schedules.cpu.spaces.base import Knobs
from tvmops.schedules.cpu.spaces.sparse import SparseSpace
from tvmops.schedules.cpu.window import copy_any_run
from tvmops.schedules.nests import registers, serial
from tvmops.schedules.program import Program

# Filters whose results are transposed together: two cache lines of each NHWC pixel.
_FILTER_RUN = 32


def _pack(program: Program, filters: Filters) -> tuple[Tensor, Tensor]:
    """Compressed rows: the entries of filter k end at `ends[k + 1]`. Packing tasks run in order, so each appends."""
    op = filters.op
    ends = program.buffer("packed", "ends", (op.filters + 1,), "int32")
    entries = program.buffer("packed", "entries", (op.filters * op.group_inputs, 2), "int32")
    stage = program.packing_stage("compress", op.filters)
    (k,) = stage.position

    def set_end(index: Extent, value: Expr) -> None:
        stage.emit(Scatter(te.compute((1,), lambda _: value, name="end"), ends, lambda _: (index,)), serial)

    set_end(0, 0)
    set_end(k + 1, stage.load(ends, k))
    with stage.loop(op.group_inputs) as c:
        end, weight = stage.load(ends, k + 1), filters.weight(k, 0, 0, c)
        entry = te.compute((2,), lambda field: select(field == 0, bits_as(weight, "int32"), c), name="entry")
        stage.emit(Scatter(entry, entries, lambda field: (end, field)), serial)
        # By its bits, since a comparison would also drop a NaN.
        set_end(k + 1, end + select((bits_as(weight, "int32") & 0x7FFFFFFF) == 0, 0, 1))
    return ends, entries


def build(program: Program, space: SparseSpace, knobs: Knobs) -> None:
    op, lanes = program.op, program.target.lanes
    assert isinstance(op, Conv2d)
    arithmetic = arithmetic_for(op, formats.FLOAT)
    filters, table = prepare_filters(program, arithmetic)
    ends, entries = _pack(program, filters)
    source, result = arguments(program)

    cover = program.tiles(source.image.pixels, space.cover(knobs).size)
    is_transposed = result.image.layout == "NHWC"
    run = (
        next(size for size in (_FILTER_RUN, 24, 16, 8, 1) if op.filters % size == 0 or size == 1)
        if is_transposed
        else 1
    )
    runs = Tiles(op.filters, min(op.filters, 8) if is_transposed and run == 1 else run)
    blocks, filter_blocks = cover.blocks(knobs["batch"]), runs.blocks(ceil_div(runs.number, knobs["filter_blocks"]))
    stage = program.stage("sparse", filter_blocks.number, source.image.batch, blocks.number)
    filter_block, n, block = stage.position
    cover, vectors, channels = stage.let_all(cover), ceil_div(cover.size, lanes), op.group_inputs
    (count, first), width = stage.share(blocks, block), vectors * lanes
    panels = program.buffer("scratch", "panels", (blocks.capacity * channels * width,), "float32")
    results = program.buffer("scratch", "results", (runs.size * width,), "float32")
    if width > cover.size:
        # Spare lanes are never stored, but stale denormals in them would be slow.
        copy_any_run(stage, blocks.capacity * channels * width, lanes, lambda *_: arithmetic.zero, panels, 0)

    if source.image.layout == "NHWC":
        with stage.loop(count) as slot:
            start = stage.let(source.image.offset(n, 0, cover.start(first + slot), 0))
            pixels = Matrix(source.tensor, start, source.image.channel_stride)
            transpose_matrix(
                program, stage, pixels, cover.size, channels, Matrix(panels, slot * (channels * width), width)
            )
    else:
        with stage.loop(channels) as c, stage.loop(count) as slot:
            start = stage.let(source.image.offset(n, 0, cover.start(first + slot), c))
            destination = (slot * channels + c) * width
            copy_any_run(
                stage, cover.size, lanes, lambda i, lane, _: source.tensor[start + i + lane], panels, destination
            )

    with stage.loop(*stage.share(filter_blocks, filter_block)) as index, stage.loop(count) as slot:
        first_filter, panel = stage.let(runs.start(index)), stage.let(slot * (channels * width))
        origin = stage.let(result.image.offset(n, 0, cover.start(first + slot), first_filter))
        with stage.loop(runs.size) as row:
            k = stage.let(first_filter + row)
            begin = stage.load(ends, k)
            span = (begin, stage.let(stage.load(ends, k + 1) - begin))
            sums = sparse_sums(
                arithmetic, table, k, entries, span, (vectors, lanes), lambda c, i: panels[panel + c * width + i]
            )
            into, size, offset = (results, width, row * width) if is_transposed else (result.tensor, cover.size, origin)
            stage.emit(finish_planes(arithmetic, table, k, sums, size, into, lambda *_: offset), registers(["entry"]))
        if is_transposed:
            pixels = Matrix(result.tensor, origin, result.image.channel_stride)
            transpose_matrix(program, stage, Matrix(results, 0, width), runs.size, cover.size, pixels)
