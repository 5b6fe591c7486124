"""Direct convolution with vectors along the output channels: dense, pointwise, grouped and depthwise.

Knobs:
    pixels, vectors   the register tile
    span              1 if a tile's pixels may continue on the next row, which suits small maps
    staged            1 if each task first copies its input, padded and converted, to its scratch
    unroll            words of the reduction per loop iteration
    order             the loops around a tile, outermost first: see ORDERS
    pixel_blocks, column_blocks, filter_blocks   how many tasks share an image's rows, its columns and the filters
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tvmops.ops import Convolution, FixedPoint, Operator, Sweep
from tvmops.ops.convolution.spec import HALF_TERMS
from tvmops.ops.geometry import Extent, ceil_div, round_up
from tvmops.schedules.cpu.channel_space import ChannelSpace
from tvmops.schedules.cpu.facts import WindowAxis, as_one_row, crossed_if_faster, format_for, in_layout, sums_in_halves
from tvmops.schedules.cpu.space import FAR_BYTES, collisions, is_distinct
from tvmops.schedules.space import Knobs, Work, doublings
from tvmops.schedules.tile import formats
from tvmops.schedules.tile.formats import Format
from tvmops.schedules.tile.tiling import Blocks, Tiles
from tvmops.targets import Target

ORDERS = (("filter", "row", "tile"), ("row", "tile", "filter"), ("tile", "row", "filter"), ("tile", "filter", "row"))


class PixelBlocks(NamedTuple):
    """An image's output pixels as rows of tiles, cut into blocks. Tiles that span rows form a single row."""

    tiles: Tiles
    rows: Blocks
    columns: Blocks

    def window(self, rows: Sweep, columns: Sweep, span: bool) -> tuple[WindowAxis, WindowAxis]:
        pixels = self.columns.capacity * self.tiles.size
        if span:
            return WindowAxis(rows, ceil_div(pixels - 1, columns.outputs) + 1), WindowAxis(columns, columns.outputs)
        return WindowAxis(rows, self.rows.capacity), WindowAxis(columns, pixels)


class DirectSpace(ChannelSpace):
    algorithm = "direct"
    version = 1
    packing_knobs = ("vectors",)

    @classmethod
    def applies(cls, op: Operator, target: Target) -> bool:
        return isinstance(op, Convolution)

    @cached_property
    def format(self) -> Format:
        op = self.op
        if sums_in_halves(op, self.target):
            return formats.HALF
        lanewise = op.group_count > 1 and (op.group_inputs == 1 or 2 * op.group_outputs <= self.target.isa.lanes)
        # With VNNI, a short vector for each group still does more products than a whole one does lane by lane.
        fills_words = op.group_outputs >= 4 and op.group_inputs >= formats.MIXED_BYTES.depth
        if fills_words and format_for(op, self.target, lanewise=False) == formats.MIXED_BYTES:
            return formats.MIXED_BYTES
        format = format_for(op, self.target, lanewise)
        if format == formats.SIGNED_BYTES and "i8mm" in self.target.isa.features and op.group_inputs >= 16:
            return formats.BYTE_MATRICES if op.output.pixels > 1 else format
        if format == formats.WIDENING and not lanewise:
            return formats.BYTE_PAIRS
        # A weight that is used only once or twice costs more to fetch than to widen.
        is_streamed = format == formats.PAIRS and op.has_centred_weights and op.output.batch * op.output.pixels <= 2
        if is_streamed:
            return formats.PAIRS_OF_BYTES
        length = self.run_length(staged=1)
        return crossed_if_faster(format, op, self.target, length, op.reduction // length)

    @cached_property
    def sweeps(self) -> tuple[Sweep, Sweep]:
        return as_one_row(self.op.input.batch * self.op.input.pixels) if self.op.is_pointwise else self.op.sweeps

    @property
    def has_narrow_groups(self) -> bool:
        """Whether an input serves so few products that it is cheaper to pad and convert it in place than to copy it."""
        return self.op.group_count > 1 and self.op.group_inputs <= self.target.isa.lanes and self.format.depth == 1

    def merges_taps(self, staged: int) -> bool:
        """Whether a row of taps with all its channels is one run in memory."""
        op = self.op
        is_dense = bool(staged) or in_layout(op.input, "NHWC").is_dense
        # Fixed point saturates, so it must sum channel by channel.
        return op.group_count == 1 and op.dilation[1] == 1 and is_dense and not isinstance(op.quant, FixedPoint)

    def has_pairs(self, knobs: Knobs) -> bool:
        """Whether staging interleaves neighbouring pixels for a matrix multiply, which spares the tiles that work."""
        is_aligned = self.op.group_count == 1 and self.op.group_inputs % 8 == 0
        return self.format == formats.BYTE_MATRICES and is_aligned and bool(knobs["staged"]) and not knobs["span"]

    def run_length(self, staged: int) -> int:
        return self.op.group_inputs * (self.op.kernel[1] if self.merges_taps(staged) else 1)

    def partial_length(self, knobs: Knobs) -> int | None:
        """How much of each run in a row of taps one float16 sum takes. None if a sum needs no parts."""
        if self.format != formats.HALF or self.op.reduction <= HALF_TERMS:
            return None
        length, chunk = self.run_length(knobs["staged"]), knobs["unroll"]
        most = HALF_TERMS // (self.op.kernel[1] * self.op.group_inputs // length) // chunk * chunk
        return min(round_up(ceil_div(length, ceil_div(length, most)), chunk), length)

    def rows_share(self, knobs: Knobs) -> float:
        """The share of its rows of taps that a tile multiplies. Floats skip those on padding, where that pays."""
        rows, columns = self.sweeps
        if not self.op.is_float or rows.outputs > 16 * rows.reach:
            return 1
        length = knobs["pixels"] if knobs["span"] else columns.outputs
        firsts = np.arange(0, rows.outputs * columns.outputs, length)
        tops, bottoms = (
            np.minimum(ends // columns.outputs, rows.outputs - 1) for ends in (firsts, firsts + length - 1)
        )
        starts, ends = (
            np.clip(ceil_div(edge - rows.position(y, 0), rows.dilation), 0, rows.taps)
            for y, edge in ((bottoms, 0), (tops, rows.size))
        )
        share = float(np.mean(ends - starts)) / rows.taps
        return share if 0 < share < 0.97 else 1

    def _can_read_in_place(self) -> bool:
        is_usable = self.format.operand == self.op.dtype and self.run_length(0) % self.format.step == 0
        return self.has_narrow_groups or (is_usable and not any(self.op.pads))

    def _unrolls(self, staged: int) -> list[int]:
        words = ceil_div(self.run_length(staged), self.format.step)
        return [1] if isinstance(self.op.quant, FixedPoint) else self.unrolls(words)

    def option_groups(self) -> list[list[Knobs]]:
        rows, columns = self.sweeps
        stagings = [0, 1] if self._can_read_in_place() else [1]
        spans = [0, 1] if rows.outputs > 1 and columns.outputs < 32 and not self.has_narrow_groups else [0]
        tiles = [
            tile | {"span": span}
            for span in spans
            for tile in self.register_tiles(columns.outputs * (rows.outputs if span else 1))
            if not span or columns.outputs % tile["pixels"]
        ]
        # The coarsest blocks keep a task's input within a few L2 caches.
        row_bytes = columns.size * self.op.input.channels * self.format.operand_bytes
        budget = 4 * self.target.core.l2_bytes
        if rows.outputs == 1:
            row_blocks, column_blocks = [1], doublings(row_bytes // budget, ceil_div(columns.outputs, 4), 9)
        else:
            least = row_bytes * rows.reach * 8 // budget
            column_blocks = doublings(least, ceil_div(columns.outputs, 32), 2 if least else 1)
            row_blocks = doublings(row_bytes * rows.size // column_blocks[0] // budget, rows.outputs, 6)
        blocks = [
            {"pixel_blocks": down, "column_blocks": across, "filter_blocks": filters}
            for down in row_blocks
            for across in column_blocks
            for filters in doublings(1, self.filter_tiles(1).number, 5)
        ]
        orders = range(4 if self.has_narrow_groups and rows.outputs > 1 else 2)
        return [
            tiles,
            [
                {"staged": staged, "unroll": unroll, "order": order}
                for staged in stagings
                for unroll in self._unrolls(staged)
                for order in orders
            ],
            blocks,
        ]

    def best_guess(self, threads: int) -> Knobs:
        """Against collisions, staging helps only together with blocks of filters, which one descent would miss."""
        guess = super().best_guess(threads)
        if not (self.has_narrow_groups and self.op.input.channel_stride * self.itemsize % 2048 == 0):
            return guess

        def cost(knobs: Knobs) -> float:
            is_wide = self.op.input.channels * self.itemsize > 512 * knobs["filter_blocks"]
            return self.estimate(knobs, threads) * 1e3 ** (is_wide + (not knobs["staged"]))

        return min(guess, self.descend(cost), key=lambda knobs: self.estimate(knobs, threads))

    def pixel_blocks(self, knobs: Knobs, tiles: Tiles | None = None, rows: Extent = None) -> PixelBlocks:
        """Blocks for this operator's own shape, or blocks of the same size over other `tiles` and `rows`."""
        height, width = (axis.outputs for axis in self.sweeps)
        down, across = knobs["pixel_blocks"], knobs["column_blocks"]
        if knobs["span"]:
            height, width, down, across = 1, height * width, 1, down * across
        own = Tiles(width, knobs["pixels"])
        tiles, rows = (own, height) if tiles is None else (tiles, rows)
        return PixelBlocks(tiles, Blocks(rows, ceil_div(height, down)), tiles.blocks(ceil_div(own.number, across)))

    @cached_property
    def _most_tasks(self) -> int:
        """For one image: enough for each to fit in L1 or to take a microsecond, and a choice beyond the coarsest."""
        op, coarsest = self.op, self.groups[-1][0]
        images = 1 if op.is_pointwise else op.input.batch
        return max(4 * math.prod(coarsest.values()), max(self.traffic // 16384, op.flop // 200_000) // images)

    def fits(self, knobs: Knobs) -> bool:
        filters = self.filter_tiles(knobs["vectors"]).number
        tasks = knobs["pixel_blocks"] * knobs["column_blocks"] * knobs["filter_blocks"]
        is_useful = tasks <= self._most_tasks and is_distinct(knobs["filter_blocks"], filters)
        return is_useful and (filters > 1 or knobs["order"] in (0, 2))

    def work(self, knobs: Knobs) -> Work:
        op, format, (rows, columns) = self.op, self.format, self.sweeps
        pixels, vectors, staged = knobs["pixels"], knobs["vectors"], knobs["staged"]
        filters, filter_blocks, blocks = self.filter_tiles(vectors), self.filter_blocks(knobs), self.pixel_blocks(knobs)
        images = 1 if self.op.is_pointwise else op.input.batch
        regions = images * blocks.rows.number * blocks.columns.number
        tasks = regions * filter_blocks.number
        pixel_tiles = images * blocks.rows.units * blocks.tiles.number
        tiles = pixel_tiles * filters.number
        runs = op.reduction // self.run_length(staged)
        words = runs * round_up(self.run_length(staged), format.step) // format.depth * self.rows_share(knobs)

        loads: float = pixels / (knobs["unroll"] if self.by_lane else 1)
        if self.has_narrow_groups:
            loads = (vectors if self.spans_groups else 1) * (
                pixels if knobs["span"] else min(columns.span(pixels) / columns.taps, pixels)
            )
        amounts = self.product_amounts(tiles * words, pixels, vectors, loads, knobs["unroll"])
        # Where an unrolled run reaches the next pixel's, LLVM keeps the shared inputs and spills sums instead.
        is_shared = knobs["unroll"] * format.depth > columns.stride * op.input.channels and not self.by_lane
        amounts["shared"] = tiles * words * is_shared * max(pixels * vectors - 8, 0)
        amounts["edges"] = tiles * rows.taps * op.group_inputs * (not staged and any(op.pads)) * columns.taps
        amounts["runs"] = tiles * (rows.taps if self.spans_groups else runs)
        amounts["tiles"], amounts["tasks"] = tiles, tasks
        amounts["addresses"] = tiles * pixels * knobs["span"]
        amounts["results"] = tiles * pixels * vectors
        amounts["exposed"] = self.exposed_results(tiles, pixels, vectors)
        amounts["narrowed"] = 0 if op.is_float else tiles * pixels * vectors * (1 + 1 / math.gcd(vectors, 4))
        is_plain = (staged or format.operand == op.dtype) and not (self.spans_groups and op.group_outputs > 1)
        amounts["conversions"] = 0 if is_plain else tiles * words * loads * (1 if op.is_float else 2)
        if "neon" in self.target.isa.features and not op.is_float:
            # Rows of bytes that are no multiple of eight are narrowed and stored in small pieces.
            amounts["ragged"] = amounts["results"] * (filters.width % 8 > 0)
        if partial := self.partial_length(knobs):
            amounts["widened"] = amounts["results"] * rows.taps * ceil_div(self.run_length(staged), partial)
        if format.adds_pairs:
            amounts["shuffled"] = tiles * words * pixels * (1 if knobs["unroll"] < 4 else 0.5)
        amounts |= self.transposing("NHWC")

        down, across = blocks.window(rows, columns, bool(knobs["span"]))
        channels = filters.groups_under(filter_blocks.capacity) * op.group_inputs
        operand_bytes = format.operand_bytes if staged else self.itemsize
        window = down.capacity * across.capacity * channels * operand_bytes
        window *= 1 + 2 * self.has_pairs(knobs)
        amounts["staged"] = staged * tasks * window
        if self.has_narrow_groups:
            pitch = (channels if staged else in_layout(op.input, "NHWC").channel_stride) * operand_bytes
            touched = rows.taps * min(columns.span(pixels), pixels * columns.taps)
            amounts["collisions"] = tiles * ceil_div(vectors, 2) * collisions(touched, pitch)
        if format == formats.BYTE_MATRICES and not self.has_pairs(knobs):
            amounts["products"] += tiles * words * pixels / 2
        amounts["staged_rows"] = staged * tasks * down.capacity
        is_one_run = channels == op.input.channel_stride and not across.is_expanded
        amounts["staged_pixels"] = 0 if is_one_run else amounts["staged_rows"] * across.capacity
        self._add_traffic(amounts, knobs, window, tasks, regions, tiles * words)
        return Work(amounts, tasks, self.seams(knobs))

    def _add_traffic(
        self, amounts: dict[str, float], knobs: Knobs, window: int, tasks: int, regions: int, steps: float
    ) -> None:
        op, filters, blocks = self.op, self.filter_tiles(knobs["vectors"]), self.filter_blocks(knobs)
        weight_bytes = self.format.weight_bytes
        panel = op.reduction * filters.vectors * filters.lanes * weight_bytes
        weights = panel * filters.number
        output = math.prod(op.output_shape) * self.itemsize
        everything = self.traffic - math.prod(op.weight_shape) * self.itemsize + weights
        self.read(amounts, everything, everything)
        sharing = ceil_div(filters.number, op.group_count) if not self.spans_groups else 1
        task = window + panel * blocks.capacity + output / tasks
        # Tasks with other filters read the same input again, and those with other pixels the same weights.
        self.read(amounts, window * max(tasks - regions * ceil_div(filters.number, sharing), 0), everything)
        self.read(amounts, panel * filters.number * (regions - 1), task)
        if knobs["staged"]:
            self.read(amounts, 2 * window * tasks, window)
        weight_loads = steps * filters.vectors * filters.lanes * weight_bytes * self.format.depth
        if knobs["order"] == 0:
            self.read(amounts, window * tasks * (min(sharing, blocks.capacity) - 1), window + panel + output / tasks)
            self.read(amounts, weight_loads, panel + op.reduction * knobs["pixels"] * weight_bytes)
        else:
            self.read(amounts, weight_loads, panel * blocks.capacity + op.reduction * knobs["pixels"] * weight_bytes)
        skips_channels = self.has_narrow_groups and not knobs["staged"] and ORDERS[knobs["order"]][-1] != "filter"
        amounts["unpredicted"] = self.traffic * (self.traffic > FAR_BYTES and (self.spans_groups or skips_channels))
        # Short stretches of each pixel defeat the prefetcher, unless their neighbours are still in the cache.
        stretch = filters.width * (1 if knobs["order"] == 0 else blocks.capacity)
        if stretch < op.filters:
            revisit = task if knobs["order"] == 0 and blocks.number == 1 else everything
            moved = output + window * tasks * (op.group_count > 1)
            amounts["scattered"] = (
                moved * min(revisit / self.target.core.l2_bytes, 2) * 64 / (64 + stretch * self.itemsize)
            )
