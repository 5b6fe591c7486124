"""Direct convolution with vectors along the rows of planes. It suits NCHW, and layers with very few filters.

Knobs:
    filters, rows, vectors   the register tile
    staged                   1 if each task first copies its input, padded and converted, to its scratch
    pixel_blocks, column_blocks, filter_blocks   how many tasks share an image's rows, its columns and the filters
"""

import math
from functools import cached_property

from tvmops.ops import Convolution, Operator, Sweep
from tvmops.ops.geometry import ceil_div
from tvmops.schedules.cpu.facts import (
    PlaneColumns,
    WindowAxis,
    as_one_row,
    format_for,
    lanes_of,
    product_amounts,
    registers_per_sum,
    spare_registers,
)
from tvmops.schedules.cpu.space import CpuSpace, collisions, is_distinct, pixel_blocks
from tvmops.schedules.space import Knobs, Work, doublings
from tvmops.schedules.tile import formats
from tvmops.schedules.tile.formats import Format
from tvmops.schedules.tile.tiling import Blocks, FilterTiles, Tiles
from tvmops.targets import Target


class PlanarSpace(CpuSpace):
    op: Convolution
    algorithm = "planar"
    version = 1

    @classmethod
    def applies(cls, op: Operator, target: Target) -> bool:
        if not isinstance(op, Convolution) or op.output.pixels < 4:
            return False
        fills_no_vector = op.filters < target.isa.lanes or op.group_outputs < min(target.isa.lanes, op.group_inputs)
        return "NCHW" in (op.input.layout, op.output.layout) or fills_no_vector

    @cached_property
    def format(self) -> Format:
        return format_for(self.op, self.target, lanewise=self.op.group_inputs == 1, any_weights=False)

    @cached_property
    def lanes(self) -> int:
        return lanes_of(self.format, self.target)

    @cached_property
    def words(self) -> int:
        return ceil_div(self.op.group_inputs, self.format.depth)

    @cached_property
    def sweeps(self) -> tuple[Sweep, Sweep]:
        return as_one_row(self.op.input.pixels) if self.op.is_pointwise else self.op.sweeps

    def filter_tiles(self, filters: int) -> FilterTiles:
        return FilterTiles(self.op.group_count, self.op.group_outputs, 1, filters)

    def filter_blocks(self, knobs: Knobs) -> Blocks:
        """Blocks of whole groups, unless there is only one."""
        tiles, groups = self.filter_tiles(knobs["filters"]), self.op.group_count
        if groups == 1:
            return tiles.blocks(ceil_div(tiles.number, knobs["filter_blocks"]))
        return Blocks(groups, ceil_div(groups, knobs["filter_blocks"]))

    def covers(self, knobs: Knobs) -> tuple[Tiles, Tiles]:
        height, width = (axis.outputs for axis in self.sweeps)
        return Tiles(height, knobs["rows"]), Tiles(width, min(knobs["vectors"] * self.lanes, width))

    def _register_tiles(self) -> list[Knobs]:
        op, (height, width) = self.op, (axis.outputs for axis in self.sweeps)
        tiles = []
        for vectors in range(1, min(ceil_div(width, self.lanes), 8) + 1):
            fitting = [
                {"filters": filters, "rows": rows, "vectors": vectors}
                for filters in range(min(op.group_outputs, 12), 0, -1)
                for rows in range(min(height, 12), 0, -1)
                if (rows == 1 or filters == op.group_outputs or filters == 4)
                and spare_registers(self.format, self.target, filters, rows * vectors) >= 0
                and filters * rows * vectors * registers_per_sum(self.format, self.target)
                <= self.target.isa.registers * 3 // 4
            ]

            def efficiency(tile: Knobs) -> float:
                covered = ceil_div(op.group_outputs, tile["filters"]) * ceil_div(height, tile["rows"])
                return covered * (tile["filters"] * tile["rows"] + 2)

            tiles += sorted(fitting, key=efficiency)[:3]
        return tiles

    def option_groups(self) -> list[list[Knobs]]:
        op, (rows, columns) = self.op, self.sweeps
        in_place = op.is_pointwise and self.format == formats.FLOAT and op.dtype == "float32"
        row_bytes = columns.size * op.group_inputs * self.format.operand_bytes
        budget = 2 * self.target.core.l2_bytes
        if rows.outputs == 1:
            row_blocks, column_blocks = [1], doublings(row_bytes // budget, ceil_div(columns.outputs, self.lanes), 10)
        else:
            column_blocks = doublings(row_bytes * rows.reach * 4 // budget, ceil_div(columns.outputs, 64), 1)
            row_blocks = doublings(row_bytes * rows.size // column_blocks[0] // budget, rows.outputs, 6)
        blocks = [
            {"pixel_blocks": down, "column_blocks": across, "filter_blocks": filters}
            for down in row_blocks
            for across in column_blocks
            for filters in doublings(1, op.filters, 4)
        ]
        return [self._register_tiles(), [{"staged": 1}, {"staged": 0}][: 1 + in_place], blocks]

    def fits(self, knobs: Knobs) -> bool:
        is_whole = knobs["staged"] or knobs["vectors"] * self.lanes <= self.sweeps[1].outputs
        return bool(is_whole) and is_distinct(knobs["filter_blocks"], self.filter_blocks(knobs).units)

    def work(self, knobs: Knobs) -> Work:
        op, (rows, columns), (down, across) = self.op, self.sweeps, self.covers(knobs)
        filters, filter_blocks = self.filter_tiles(knobs["filters"]), self.filter_blocks(knobs)
        row_blocks, column_blocks = pixel_blocks(knobs, (down, across))
        regions = op.input.batch * row_blocks.number * column_blocks.number
        tasks, tiles = regions * filter_blocks.number, op.input.batch * down.number * across.number * filters.number
        steps, vectors = tiles * self.words * rows.taps * columns.taps, knobs["rows"] * knobs["vectors"]
        loads: float = knobs["vectors"] * min(rows.span(knobs["rows"]) / rows.taps, knobs["rows"])
        loads = loads * (1.3 if columns.taps > 1 else 1) + knobs["filters"]
        amounts = product_amounts(self.format, self.target, steps, knobs["filters"] * vectors, loads)
        amounts["tiles"], amounts["tasks"] = tiles, tasks
        amounts["results"] = tiles * knobs["filters"] * vectors * (1 if op.is_float else 2.5)
        amounts |= self.transposing("NCHW")

        layout = PlaneColumns(columns, column_blocks.capacity * across.size)
        lines = WindowAxis(rows, row_blocks.capacity * down.size).capacity * op.group_inputs * layout.phases
        window = lines * layout.length * self.format.operand_bytes
        copies = regions * (op.group_count if op.group_count > 1 else filter_blocks.number)
        amounts["staged"] = knobs["staged"] * copies * window * columns.stride
        amounts["staged_rows"] = knobs["staged"] * copies * lines
        amounts["shuffled"] = amounts["staged_rows"] * ceil_div(layout.length, self.lanes) * (columns.stride > 1)
        weights = math.prod(op.weight_shape) * self.format.operand_bytes
        self.read(amounts, self.traffic, self.traffic)
        self.read(amounts, weights * (regions - 1), weights / filter_blocks.number + window)
        self.read(amounts, window * (filters.number // op.group_count) * regions * op.group_count, window)
        # Each plane is touched in stretches. Short ones defeat the prefetcher.
        stretch = column_blocks.capacity * across.size * row_blocks.capacity * down.size * self.itemsize
        amounts["scattered"] = self.traffic * min(self.traffic / self.target.core.l2_bytes, 2) * 128 / (128 + stretch)
        # Unstaged planes often fall on the same few sets of the cache.
        amounts["scattered"] += 0 if knobs["staged"] else steps * vectors
        missed = collisions(self.words, op.input.pixels * self.itemsize) * ceil_div(vectors, 2)
        amounts["collisions"] = 0 if knobs["staged"] else tiles * missed
        return Work(amounts, tasks, op.input.batch * op.filters * (regions > op.input.batch))
