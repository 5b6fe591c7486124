"""Depthwise convolution with all taps unrolled, one vector of channels at a time.

Floats share each loaded row between several rows of outputs. 8-bit operators take two taps at once, or with Arm's
dot product four.

Knobs:
    rows, pixels      the register tile
    peeled            1 if each kind of tile at the borders has its own code, which then checks nothing
    order             the loops around a tile, outermost first: see `direct.ORDERS`
    pixel_blocks, column_blocks, filter_blocks   how many tasks share an image's rows, its columns and the channels
"""

import math
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from tvmops.ops import Convolution, Operator, Quant, Sweep
from tvmops.ops.geometry import ceil_div
from tvmops.schedules.cpu.facts import in_layout, spare_registers, sums_in_halves
from tvmops.schedules.cpu.space import FAR_BYTES, CpuSpace, collisions, is_distinct, pixel_blocks
from tvmops.schedules.space import Knobs, Work, doublings, options
from tvmops.schedules.tile import formats
from tvmops.schedules.tile.formats import Format
from tvmops.schedules.tile.tiling import Blocks, FilterTiles, Tiles, power_of_two_below
from tvmops.targets import Target

# Past these, the unrolled tile takes too long to compile.
_MOST_TAPS, _MOST_PRODUCTS, _MOST_PEELED_PRODUCTS = 81, 420, 2000
_MOST_BORDER_TILES = 4


class TileKind(NamedTuple):
    """Neighbouring tiles on one axis that have as many outputs, and the input at the same offsets from their start."""

    tiles: range
    outputs: int
    inside: range


@lru_cache(maxsize=256)
def tile_kinds(sweep: Sweep, size: int) -> list[TileKind]:
    """With a short last tile. Empty if the padding is so wide that there would be too many."""
    number, step = ceil_div(sweep.outputs, size), size * sweep.stride
    begin = min(ceil_div(sweep.before, step), number)
    end = max(min((sweep.size + sweep.before - sweep.span(size)) // step + 1, sweep.outputs // size), begin)
    if begin + number - end > _MOST_BORDER_TILES:
        return []
    kinds = []
    for tiles in map(range, [*range(begin + 1), *range(end, number)], [*range(1, begin + 1), *range(end, number + 1)]):
        outputs, first = min(size, sweep.outputs - tiles.start * size), sweep.position(tiles.start * size, 0)
        kinds.append(TileKind(tiles, outputs, range(max(-first, 0), min(sweep.size - first, sweep.span(outputs)))))
    return [kind for kind in kinds if kind.tiles]


class Stacks(NamedTuple):
    """The words of a dot product: four lines of one column. They start on even lines, so that rows share them."""

    sweep: Sweep  # down the rows
    rows: int  # of the tile

    @property
    def shifts(self) -> int:
        """2 if some rows start on odd lines. Those have weights of their own."""
        return 1 + (self.rows > 1 and self.sweep.stride % 2)

    @property
    def number(self) -> int:
        """In each column of a window."""
        return ceil_div(self.sweep.taps + self.shifts - 1, 4)


class ChannelwiseSpace(CpuSpace):
    op: Convolution
    algorithm = "channelwise"
    version = 1

    @classmethod
    def applies(cls, op: Operator, target: Target) -> bool:
        if not isinstance(op, Convolution) or not op.group_inputs == op.group_outputs == 1:
            return False
        if math.prod(op.kernel) > _MOST_TAPS:
            return False
        if op.is_float:
            return op.filters >= target.isa.lanes
        return isinstance(op.quant, Quant) and op.filters >= 8 and (target.arch == "x86_64" or op.has_centred_weights)

    @cached_property
    def format(self) -> Format:
        if sums_in_halves(self.op, self.target):
            return formats.HALF
        if self.op.is_float or self.target.arch == "x86_64":
            return formats.FLOAT if self.op.is_float else formats.PAIRS
        has_stacks = "dotprod" in self.target.isa.features and self.op.kernel[0] > 1
        return formats.SIGNED_BYTES if has_stacks else formats.LANEWISE_BYTE_PAIRS

    @cached_property
    def filter_tiles(self) -> FilterTiles:
        lanes = power_of_two_below(
            min(self.target.isa.lanes * (1 if self.format == formats.FLOAT else 2), self.op.filters)
        )
        return FilterTiles(self.op.filters, 1, 1, lanes)

    @property
    def _registers_per_sum(self) -> int:
        return ceil_div(
            self.filter_tiles.lanes * np.dtype(self.format.accumulator).itemsize, self.target.isa.vector_bytes
        )

    def covers(self, knobs: Knobs) -> tuple[Tiles, Tiles]:
        rows, columns = self.op.sweeps
        return Tiles(rows.outputs, knobs["rows"]), Tiles(columns.outputs, knobs["pixels"])

    def filter_blocks(self, knobs: Knobs) -> Blocks:
        return self.filter_tiles.blocks(ceil_div(self.filter_tiles.number, knobs["filter_blocks"]))

    def _spills(self, rows: int, pixels: int) -> int:
        """The registers that a tile lacks, to hold its sums, the weights that are to be used again, and an input."""
        down, across = self.op.sweeps
        if self.format.operand_bytes == 1:
            # LLVM loads all the inputs first.
            return max(
                down.span(rows) * across.span(pixels) * 3 // 4 + 2 * rows * pixels - self.target.isa.registers + 4, 0
            )
        weights = min((rows - 1) * down.stride + 1, down.taps) * across.taps
        held = (rows * pixels + weights + 1) * self._registers_per_sum
        # On AArch64 nothing pins the order, and LLVM loads ahead.
        held += (4 + across.span(pixels) // 2) * (self.target.arch == "aarch64")
        return max(-spare_registers(self.format, self.target, 0, 0, held), 0)

    def _register_tiles(self) -> list[Knobs]:
        (rows, columns), taps = self.op.sweeps, math.prod(self.op.kernel)
        shares_rows = (
            self.format not in (formats.PAIRS, formats.LANEWISE_BYTE_PAIRS)
            and rows.dilation == 1
            and rows.taps > rows.stride
        )
        most = min((self.target.isa.registers - 2) // self._registers_per_sum, _MOST_PRODUCTS // taps)
        if self.format.adds_pairs and self.target.arch == "armv7":
            most = min(most, 2)  # LLVM spills the products of more
        # A few spills cost little where a multiply can take a weight from memory, or loads have pipes to spare.
        most_spills = 5 * (self.target.arch == "x86_64" and self.target.isa.lanes > 4) + 24 * (
            self.target.arch == "aarch64"
        )
        tiles = [
            {"rows": height, "pixels": width, "peeled": peeled}
            for height in range(min(rows.outputs, 4 if shares_rows else 1), 0, -1)
            for width in range(min(columns.outputs, most // height, 8), 0, -1)
            for peeled in (0, 1)
            if (width > 1 or columns.outputs == 1) and (height == 1 or self._spills(height, width) <= most_spills)
        ]
        return [tile for tile in tiles if not tile["peeled"] or self._can_peel(tile)]

    def _can_peel(self, tile: Knobs) -> bool:
        kinds = list(map(tile_kinds, self.op.sweeps, (tile["rows"], tile["pixels"])))
        outputs = math.prod(sum(kind.outputs for kind in each) for each in kinds)
        products = outputs * self.op.reduction * {formats.PAIRS: 1.4, formats.SIGNED_BYTES: 0.6}.get(self.format, 1)
        return 0 < products <= _MOST_PEELED_PRODUCTS and math.prod(map(len, kinds)) > 1

    def _useful_share(self, knobs: Knobs) -> tuple[float, float]:
        """The shares of whole tiles' outputs, and of their products, that are computed."""
        outputs = products = 1.0
        for sweep, cover in zip(self.op.sweeps, self.covers(knobs), strict=True) if knobs["peeled"] else ():
            outputs *= cover.extent / (cover.number * cover.size)
            skipped = sum(
                min(ceil_div(pad, sweep.stride), sweep.outputs) * (pad + 1) / 2
                for pad in (sweep.before, max(sweep.after, 0))
            )
            products *= max(1 - skipped / (sweep.outputs * sweep.reach), 0.2) if self.op.is_float else 1
        return outputs, outputs * products

    def option_groups(self) -> list[list[Knobs]]:
        rows, columns = self.op.sweeps
        across = doublings(1, ceil_div(columns.outputs, 16), 3 if rows.outputs > 1 else 6)
        blocks = [
            {"pixel_blocks": down, "column_blocks": count, "filter_blocks": filters}
            for down in doublings(1, rows.outputs, 5)
            for count in across
            for filters in doublings(1, self.filter_tiles.number, 4)
        ]
        return [self._register_tiles(), options("order", (1, 2, 3, 0)), blocks]

    def fits(self, knobs: Knobs) -> bool:
        tasks = knobs["pixel_blocks"] * knobs["column_blocks"] * knobs["filter_blocks"]
        is_useful = tasks <= max(4, min(self.traffic // 16384, 64))
        return is_useful and is_distinct(knobs["pixel_blocks"], self.covers(knobs)[0].number)

    def prefetches(self, knobs: Knobs) -> bool:
        """A tile touches a little of many pixels, which the CPU's own prefetcher follows too late for a far cache."""
        op, has_whole_pixels = self.op, knobs["order"] in (1, 2) and knobs["filter_blocks"] == 1
        is_dense = max(op.input.channel_stride, op.output.channel_stride) < 2 * op.filters
        return self.traffic > FAR_BYTES and has_whole_pixels and is_dense

    def _product_amounts(self, knobs: Knobs, sums: float, columns: int) -> dict[str, float]:
        """For so many vectors of sums, which read so many columns of their tiles."""
        down, taps = self.op.sweeps[0], self.op.reduction
        if self.format == formats.SIGNED_BYTES:
            stacks, pairs = Stacks(down, knobs["rows"]), ceil_div(down.span(knobs["rows"]), 2 * down.dilation)
            words = min(ceil_div(knobs["rows"], stacks.shifts) * stacks.number, pairs)
            return {"dots": sums * stacks.number * self.op.kernel[1], "shuffled": columns * (pairs + 2 * words)}
        if self.format.adds_pairs:
            return {"byte_pairs": sums * taps / 2, "shuffled": columns * down.span(knobs["rows"]) / down.dilation}
        return {"products": sums * taps} if self.op.is_float else {"pairs": sums * ceil_div(taps, 2)}

    def work(self, knobs: Knobs) -> Work:
        op, (rows, columns), (down, across) = self.op, self.op.sweeps, self.covers(knobs)
        row_blocks, column_blocks = pixel_blocks(knobs, (down, across))
        filter_blocks, depth, width = self.filter_blocks(knobs), self.format.depth, self._registers_per_sum
        tasks = op.input.batch * row_blocks.number * column_blocks.number * filter_blocks.number
        tiles = op.input.batch * down.number * across.number * self.filter_tiles.number
        sums, words = down.size * across.size * width, ceil_div(op.reduction, depth)
        lines, span = (min(axis.span(n), axis.taps * n) for axis, n in ((rows, down.size), (columns, across.size)))
        results, products = (tiles * sums * share for share in self._useful_share(knobs))
        checks = 0 if knobs["peeled"] else lines * (op.pads[1] + op.pads[3]) + span * (op.pads[0] + op.pads[2])
        amounts: dict[str, float] = {
            **self._product_amounts(knobs, products, tiles * span),
            "loads": tiles * (lines * span + words * width),
            "conversions": tiles * lines * span * (self.format.operand != op.dtype),
            "spills": tiles * rows.taps * self._spills(down.size, across.size) * (4 if op.is_float else 1),
            "stalls": tiles * words * max(8 - sums, 0),
            "edges": tiles * checks,
            "tiles": tiles,
            "collisions": tiles * collisions(lines * span, in_layout(op.input, "NHWC").channel_stride * self.itemsize),
            "strided": tiles * lines * span * (op.is_float and columns.stride > 1),
            "long_code": products * words * (op.is_float and op.reduction > 25),
            "results": results * op.is_float,
            "narrowed": results * (not op.is_float),
            **self.transposing("NHWC"),
            "tasks": tasks,
        }
        # What the loops inside the one over rows touch, before the next row of tiles reads most of it again.
        order, channels = knobs["order"], self.filter_tiles.lanes
        channels *= filter_blocks.capacity if order in (1, 2) else 1
        pixels = across.size * (column_blocks.capacity if order in (0, 1) else 1)
        stretch = max(channels * self.itemsize, 64)
        reused = (lines * columns.span(pixels) + down.size * pixels + op.reduction) * stretch
        self.read(amounts, self.traffic, self.traffic)
        self.read(amounts, tiles * lines * span * self.filter_tiles.lanes * self.itemsize, reused)
        amounts["restarts"] = tiles / (filter_blocks.capacity if order in (1, 2) else 1)
        # Short stretches defeat the prefetcher.
        run = channels * self.itemsize * (pixels if channels >= op.filters else 1)
        amounts["unpredicted"] = self.traffic * (self.traffic > FAR_BYTES and not self.prefetches(knobs))
        amounts["scattered"] = self.traffic * min(self.traffic / self.target.core.l2_bytes, 2) * 256 / (256 + run)
        return Work(amounts, tasks, op.output.batch * op.output.pixels * (filter_blocks.number > 1))
