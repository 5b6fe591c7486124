"""The schedule of convolution with vectors along the reduction: the tasks of `direct`, around another tile."""

from collections.abc import Callable

from tvm import te

from tvmops.definition.primitives import Expr, TeTensor, constant, select
from tvmops.ops import Quant
from tvmops.ops.geometry import Extent
from tvmops.schedules.cpu.direct.schedule import Direct
from tvmops.schedules.cpu.direct.tile import FilterTile, Reader, Total
from tvmops.schedules.cpu.dot.space import DotSpace
from tvmops.schedules.cpu.dot.tile import dot_sums
from tvmops.schedules.cpu.layouts import working_in
from tvmops.schedules.space import Knobs
from tvmops.schedules.tile.filters import pack_tiles
from tvmops.schedules.tile.nests import Schedule, registers
from tvmops.schedules.tile.packing import Filters
from tvmops.schedules.tile.program import Program
from tvmops.schedules.tile.tiling import Tiles


def build(program: Program, space: DotSpace, knobs: Knobs) -> None:
    with working_in("NHWC", program) as (source, result):
        _Dot(program, space, knobs, source, result).build()


class _Dot(Direct):
    space: DotSpace

    @property
    def _words(self) -> Tiles:
        return Tiles(self.reduction.words, self.space.lanes(self.knobs["staged"]))

    def _pack(self, filters: Filters) -> TeTensor:
        """Each word of the usual packing becomes a vector of them, and each of its vectors a filter."""
        op, tiles, words = self.op, self.filter_tiles, self._words
        length, depth = self.reduction.length, self.reduction.depth
        zero = op.quant.weight_zero_point if isinstance(op.quant, Quant) else 0

        def weight(tile: Expr, ky: Expr, run: Expr, position: Expr, member: Expr, lane: Expr) -> Expr:
            position = (words.start(position // depth) + lane) * depth + position % depth
            inside, k = te.min(position, length - 1), tiles.first_channel(tile) + member
            value = filters.weight(k, ky, run + inside // op.group_inputs, inside % op.group_inputs)
            return select(position < length, value, constant(zero, value))

        chunks = self.reduction._replace(length=words.number * depth)
        return pack_tiles(self.program, self.arithmetic, (tiles.number, tiles.lanes, words.size), chunks, weight)

    def _sums(self, tile: FilterTile, read: Reader, at: dict[str, Extent]) -> Total:
        def term(member: Expr, place: tuple[Expr, Expr, Expr, Expr], operand: Callable[[], Expr]) -> Expr:
            *chunk, lane = place
            return self.arithmetic.product(operand(), tile.weights[(tile.number, *chunk, member, lane)])

        shape = (self.pixels, tile.tiles.lanes)
        total = dot_sums(self.reduction, (0, self.reduction.rows), self._words, shape, read, term)
        return lambda pixel, vector, lane: total(pixel, lane) + tile.start(pixel, vector, lane)

    def _tile_schedule(self) -> Schedule:
        inner = ("member", "pixel") if self.knobs["pixels"] < self.knobs["vectors"] else ("pixel", "member")
        return registers(["row", "run", "chunk"], ("row", "run", "chunk", *inner))
