"""The part of an NCHW input that one task reads, as a staged copy in which every tap is a contiguous vector."""

import operator
from collections.abc import Callable
from typing import NamedTuple

from tvm import te

from tvmops.definition.primitives import Expr, dtype_of, pick
from tvmops.ops.geometry import Extent, ceil_div, clamp, minimum
from tvmops.schedules.cpu.facts import PlaneColumns
from tvmops.schedules.cpu.space import FAR_BYTES
from tvmops.schedules.cpu.window import OutputRange, copy_any_run
from tvmops.schedules.tile.arithmetic import Conversion
from tvmops.schedules.tile.program import Program
from tvmops.schedules.tile.stage import Stage
from tvmops.schedules.tile.staging import StoredImage
from tvmops.targets.cpu import CACHE_LINE_BYTES

# Beyond this stride, single loads beat loading whole vectors and shuffling them.
_SHUFFLED_STRIDE = 4
# The last plane prefetches in vain, which with fewer planes costs more than the others gain.
_PREFETCHED_PLANES = 8


class WordPacking(NamedTuple):
    """How `depth` channels of a pixel become one word."""

    conversion: Conversion
    depth: int = 1
    word: Callable[[list[Expr]], Expr] = operator.itemgetter(0)


class Planes:
    """A scratch buffer of (plane, row, phase, column). A plane holds one word for each pixel.

    `load` writes only what lies inside the input, so one `pad` serves any number of loads.
    """

    def __init__(
        self,
        program: Program,
        stage: Stage,
        source: StoredImage,
        packing: WordPacking,
        rows: OutputRange,
        columns: PlaneColumns,
        first_column: Extent,
        planes: int,
    ) -> None:
        self.stage, self.source, (self.conversion, self.depth, self.word) = stage, source, packing
        self.rows, self.columns, self.first_column = rows, columns, first_column
        self.lanes = program.target.isa.vector_bytes // (self.conversion.itemsize * self.depth)
        view, has_many_planes = program.op.inputs[0], source.image.channels >= _PREFETCHED_PLANES
        self._itemsize = view.itemsize
        self._prefetches = columns.sweep.stride > 1 and has_many_planes and view.span * view.itemsize > FAR_BYTES
        self.pitch = columns.phases * columns.length
        self.plane_size = rows.layout.capacity * self.pitch
        self._padding, self._size = self.word([self.conversion.padding] * self.depth), planes * self.plane_size
        self.tensor = program.buffer("scratch", "planes", (self._size,), dtype_of(self._padding))

    def pad(self) -> None:
        copy_any_run(self.stage, self._size, self.lanes, lambda *_: self._padding, self.tensor, 0)

    def corner(self, plane: Expr, y: Expr, x: Expr) -> Expr:
        """Where the first tap of an output pixel is."""
        return self.offset(plane, y - self.rows.first, 0, x - self.first_column, 0)

    def offset(self, plane: Expr, row: Expr, ky: Expr, column: Expr, kx: Expr) -> Expr:
        """Of a tap of an output pixel, counted from the task's first."""
        line = self.rows.layout.position(row, ky)
        return plane * self.plane_size + line * self.pitch + self.columns.position(column, kx)

    def load(self, n: Expr, first_plane: Extent, first_channel: Extent, channels: int) -> None:
        """Copies `channels` to the planes from `first_plane`. A last word that is not full repeats the last channel."""
        stage, image, sweep = self.stage, self.source.image, self.columns.sweep
        runs = []
        for phase in range(self.columns.phases):
            left = stage.let(sweep.position(self.first_column, phase))
            begin = stage.let(clamp(ceil_div(-left, sweep.stride), 0, self.columns.length))
            end = clamp(ceil_div(image.width - left, sweep.stride), begin, self.columns.length)
            runs.append(
                (phase * self.columns.length + begin, stage.let(left + begin * sweep.stride), stage.let(end - begin))
            )

        lines = stage.let(self.rows.layout.positions(self.rows.count))
        with stage.loop(ceil_div(channels, self.depth)) as plane, stage.loop(lines) as line:
            y = stage.let(self.rows.source(line))
            with stage.when(te.all(y >= 0, y < image.height)):
                members = [first_channel + minimum(plane * self.depth + j, channels - 1) for j in range(self.depth)]
                starts = [stage.let(image.offset(n, y, 0, channel)) for channel in members]
                origin = stage.let((first_plane + plane) * self.plane_size + line * self.pitch)
                for phase, (position, x, length) in enumerate(runs):
                    firsts = [start + x for start in starts]
                    if self._prefetches:
                        self._prefetch_next_plane(firsts, phase)
                    self._copy(firsts, length, origin + position)

    def _prefetch_next_plane(self, starts: list[Expr], phase: int) -> None:
        """Each phase asks for its share of the same row, or else only the first would keep the memory busy."""
        columns, line = self.columns, CACHE_LINE_BYTES // self._itemsize
        share = ceil_div(columns.length * columns.sweep.stride, line * columns.phases)
        with self.stage.loop(share, phase * share) as i:
            ahead = self.depth * self.source.image.pixels + i * line
            self.stage.prefetch(self.source.tensor, [start + ahead for start in starts])

    def _copy(self, starts: list[Expr], length: Extent, destination: Expr) -> None:
        stride, tensor = self.columns.sweep.stride, self.source.tensor

        def element(start: Expr, first: Expr, lane: Expr, lanes: int) -> Expr:
            if 1 < stride <= _SHUFFLED_STRIDE:
                return pick(tensor[start + first * stride], (lanes - 1) * stride + 1, lane * stride)
            return tensor[start + (first + lane) * stride]

        def value(first: Expr, lane: Expr, lanes: int) -> Expr:
            return self.word([self.conversion(element(start, first, lane, lanes)) for start in starts])

        copy_any_run(
            self.stage, length, self.lanes, value, self.tensor, destination, self.columns.outputs <= 2 * self.lanes
        )
