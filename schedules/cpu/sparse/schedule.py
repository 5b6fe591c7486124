"""The schedule of sparse pointwise convolution. NHWC is transposed tile by tile, within the task's cache."""

from tvm import te

from tvmops.definition.primitives import Expr, TeTensor, bits_as, select
from tvmops.ops import Conv2d
from tvmops.ops.geometry import Extent, ceil_div
from tvmops.schedules.cpu.layouts import Matrix, arguments, transpose_matrix
from tvmops.schedules.cpu.planar.tile import finish_planes, sparse_sums
from tvmops.schedules.cpu.sparse.space import SparseSpace
from tvmops.schedules.cpu.window import copy_any_run
from tvmops.schedules.space import Knobs
from tvmops.schedules.tile import formats
from tvmops.schedules.tile.arithmetic import arithmetic_for
from tvmops.schedules.tile.filters import prepare_filters
from tvmops.schedules.tile.nests import Scatter, registers, serial
from tvmops.schedules.tile.packing import Filters
from tvmops.schedules.tile.program import Program
from tvmops.schedules.tile.tiling import Blocks


def build(program: Program, space: SparseSpace, knobs: Knobs) -> None:
    _Sparse(program, space, knobs).build()


def _pack(program: Program, filters: Filters, chunks: Blocks) -> tuple[TeTensor, TeTensor]:
    """Compressed rows, one for each chunk and filter. The entries of row r end at `ends[r + 1]`.

    Packing tasks run in order, so each appends to the one before.
    """
    op = filters.op
    ends = program.buffer("packed", "ends", (chunks.number * op.filters + 1,), "int32")
    entries = program.buffer("packed", "entries", (op.filters * op.group_inputs, 2), "int32")
    stage = program.packing_stage("compress", chunks.number, op.filters)
    (chunk, k), row = stage.position, stage.task

    def set_end(index: Extent, value: Expr) -> None:
        stage.emit(Scatter(te.compute((1,), lambda _: value, name="end"), ends, lambda _: (index,)), serial)

    set_end(0, 0)
    set_end(row + 1, stage.load(ends, row))
    with stage.loop(*stage.share(chunks, chunk)) as c:
        end, bits = stage.load(ends, row + 1), bits_as(filters.weight(k, 0, 0, c), "int32")
        entry = te.compute((2,), lambda field: select(field == 0, bits, c), name="entry")
        stage.emit(Scatter(entry, entries, lambda field: (end, field)), serial)
        # By its bits, since a comparison would also drop a NaN.
        set_end(row + 1, end + select((bits & 0x7FFFFFFF) == 0, 0, 1))
    return ends, entries


class _Sparse:
    """A task stages a few panels, each a tile of pixels by all channels, and takes runs of filters over them."""

    def __init__(self, program: Program, space: SparseSpace, knobs: Knobs) -> None:
        assert isinstance(program.op, Conv2d)
        op = self.op = program.op
        self.program, self.arithmetic, self.chunks = program, arithmetic_for(op, formats.FLOAT), space.chunks(knobs)
        filters, self.table = prepare_filters(program, self.arithmetic)
        self.ends, self.entries = _pack(program, filters, self.chunks)
        self.source, self.result = arguments(program)

        cover, self.runs = program.tiles(self.source.image.pixels, space.cover(knobs).size), space.filter_runs
        blocks = cover.blocks(knobs["batch"])
        filter_blocks = self.runs.blocks(ceil_div(self.runs.number, knobs["filter_blocks"]))
        stage = self.stage = program.stage("sparse", filter_blocks.number, self.source.image.batch, blocks.number)
        filter_block, self.n, block = stage.position
        self.cover, self.filter_range = stage.let_all(cover), stage.share(filter_blocks, filter_block)
        self.count, self.first = stage.share(blocks, block)
        self.lanes, self.vectors = program.target.isa.lanes, ceil_div(cover.size, program.target.isa.lanes)
        self.width = self.vectors * self.lanes
        self.panels = program.buffer("scratch", "panels", (blocks.capacity * op.group_inputs * self.width,), "float32")
        self.results = program.buffer("scratch", "results", (self.runs.size * self.width,), "float32")

    def build(self) -> None:
        stage, runs, image = self.stage, self.runs, self.result.image
        self._stage_panels()
        with stage.loop(*self.filter_range) as run, stage.loop(self.count) as slot:
            first_filter, panel = stage.let(runs.start(run)), stage.let(slot * (self.op.group_inputs * self.width))
            origin = stage.let(image.offset(self.n, 0, self.cover.start(self.first + slot), first_filter))
            with stage.loop(self.chunks.number) as chunk, stage.loop(runs.size) as row:
                self._multiply(panel, chunk, stage.let(first_filter + row), row, origin)
            if image.layout == "NHWC":
                pixels = Matrix(self.result.tensor, origin, image.channel_stride)
                transpose_matrix(
                    self.program, stage, Matrix(self.results, 0, self.width), runs.size, self.cover.size, pixels
                )

    def _stage_panels(self) -> None:
        stage, (tensor, image), panels, width, size = self.stage, self.source, self.panels, self.width, self.cover.size
        if width > size:
            # Spare lanes are never stored, but stale denormals in them would be slow.
            copy_any_run(stage, int(panels.shape[0]), self.lanes, lambda *_: self.arithmetic.zero, panels, 0)
        if image.layout == "NHWC":
            with stage.loop(self.count) as slot:
                pixels = Matrix(
                    tensor, image.offset(self.n, 0, self.cover.start(self.first + slot), 0), image.channel_stride
                )
                panel = Matrix(panels, slot * (image.channels * width), width)
                transpose_matrix(self.program, stage, pixels, size, image.channels, panel)
            return
        with stage.loop(image.channels) as c, stage.loop(self.count) as slot:
            start = stage.let(image.offset(self.n, 0, self.cover.start(self.first + slot), c))
            row = (slot * image.channels + c) * width
            copy_any_run(stage, size, self.lanes, lambda i, lane, _: tensor[start + i + lane], panels, row)

    def _multiply(self, panel: Extent, chunk: Extent, k: Extent, row: Extent, origin: Extent) -> None:
        """One chunk of one filter. Between chunks, its sums wait in its row of the results."""
        stage, arithmetic, results, width, lanes = self.stage, self.arithmetic, self.results, self.width, self.lanes
        begin = stage.load(self.ends, chunk * self.op.filters + k)
        count = stage.let(stage.load(self.ends, chunk * self.op.filters + k + 1) - begin)

        def sums(is_first: bool) -> TeTensor:
            def start(column: Expr) -> Expr:
                return arithmetic.start(lambda i: self.table[i, k]) if is_first else results[row * width + column]

            def read(channel: Expr, column: Expr) -> Expr:
                return self.panels[panel + channel * width + column]

            return sparse_sums(arithmetic, self.entries, (begin, count), (self.vectors, lanes), start, read)

        def keep(total: TeTensor) -> None:
            kept = te.compute((self.vectors, lanes), lambda v, lane: total[0, 0, v, lane], name="kept")
            stage.emit(Scatter(kept, results, lambda v, lane: (row * width + v * lanes + lane,)), registers(["entry"]))

        def finish(total: TeTensor) -> None:
            image = self.result.image
            if image.layout == "NHWC":
                size, into, offset = width, results, row * width
            else:
                size, into, offset = self.cover.size, self.result.tensor, origin + row * image.pixels
            stored = finish_planes(arithmetic, self.table, k, total, size, into, lambda *_: offset)
            stage.emit(stored, registers(["entry"]))

        if self.chunks.number == 1:
            finish(sums(is_first=True))
            return
        with stage.when(chunk == 0):
            keep(sums(is_first=True))
        with stage.otherwise():
            with stage.when(chunk < self.chunks.number - 1):
                keep(sums(is_first=False))
            with stage.otherwise():
                finish(sums(is_first=False))
