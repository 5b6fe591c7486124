"""What the algorithms with vectors along the output channels share."""

from functools import cached_property

from tvmops.ops import Convolution
from tvmops.ops.geometry import ceil_div
from tvmops.schedules.cpu.facts import lanes_of, multiplies_by_lane, product_amounts, spare_registers
from tvmops.schedules.cpu.space import CpuSpace
from tvmops.schedules.space import Knobs
from tvmops.schedules.tile import formats
from tvmops.schedules.tile.formats import Format
from tvmops.schedules.tile.tiling import Blocks, FilterTiles


class ChannelSpace(CpuSpace):
    op: Convolution

    @property
    def format(self) -> Format:
        raise NotImplementedError

    @cached_property
    def _filter_tiles(self) -> dict[int, FilterTiles]:
        op, lanes = self.op, lanes_of(self.format, self.target)
        if self.format == formats.MIXED_BYTES and op.group_count > 1:
            # All lanes of a dot product share their inputs, so a vector must not hold two groups.
            lanes = min(lanes, 1 << (op.group_outputs - 1).bit_length())
        return {vectors: FilterTiles(op.group_count, op.group_outputs, vectors, lanes) for vectors in range(1, 13)}

    def filter_tiles(self, vectors: int) -> FilterTiles:
        return self._filter_tiles[vectors]

    def filter_blocks(self, knobs: Knobs) -> Blocks:
        tiles = self.filter_tiles(knobs["vectors"])
        return tiles.blocks(ceil_div(tiles.number, knobs["filter_blocks"]))

    @property
    def spans_groups(self) -> bool:
        return self.filter_tiles(1).spans_groups

    @property
    def extra_vectors(self) -> int:
        """1 if a vector of each tile sums the inputs, to correct for the weights' zero point."""
        return int(self.format.operand_bytes == 1 and not self.op.has_centred_weights)

    @property
    def by_lane(self) -> bool:
        return multiplies_by_lane(self.format, self.target) and not self.spans_groups

    def unrolls(self, words: int) -> list[int]:
        """The chunks worth trying for a run of so many words."""
        if self.spans_groups:
            return [words if words <= self.target.isa.lanes else 1]
        if self.format.adds_pairs:
            return [min(words, 4)]
        if self.by_lane:
            # One load's worth. Armv7 multiplies by the lanes of half a register.
            load_bytes = 8 if self.target.arch == "armv7" else 16
            return [min(words, load_bytes // (self.format.operand_bytes * self.format.depth))]
        usual = next((size for size in (4, 3, 5, 7) if words % size == 0), min(words, 4))
        return list(dict.fromkeys([usual, 1, words if words <= 16 else usual]))

    def spare_registers(self, pixels: int, vectors: int) -> int:
        vectors += self.extra_vectors
        pixels += pixels % 2 * (self.format == formats.BYTE_MATRICES)
        if self.spans_groups:
            # A row of weights and an input. Given more sums, LLVM interleaves their vectors and spills.
            return spare_registers(
                self.format, self.target, 1, pixels * vectors, max(self.target.isa.registers - 16, 4)
            )
        if self.format.adds_pairs and self.target.arch == "aarch64":
            # LLVM keeps all four turns of each pixel's operands.
            # For a core in order, it loads wide rows of weights early.
            early = 2 * vectors * (self.target.core.is_in_order and pixels == 2)
            return spare_registers(self.format, self.target, pixels, vectors, 2 * pixels + 3 + early)
        if self.format == formats.HALF and self.by_lane and pixels > 8:
            return -1  # Only the lower 16 registers can give a lane to a float16 product.
        held = ceil_div(pixels, 2 if self.target.arch == "armv7" else 1) + min(vectors, 2) if self.by_lane else None
        return spare_registers(self.format, self.target, pixels, vectors, held)

    def product_order(self, knobs: Knobs) -> tuple[str, str]:
        """The inner axis stays in registers while the outer one passes through."""
        return ("vector", "pixel") if self.by_lane or knobs["pixels"] < knobs["vectors"] else ("pixel", "vector")

    def register_tiles(self, pixels: int) -> list[Knobs]:
        """The tiles worth trying when `pixels` are at hand: the largest for each width, and those that waste less."""
        tiles = []
        for vectors in range(1, min(self.filter_tiles(1).most_vectors, 12) + 1):
            fitting = [size for size in range(min(pixels, 16), 0, -1) if self.spare_registers(size, vectors) >= 0]
            large = [size for size in fitting if 2 * size >= fitting[0]]
            thrifty = sorted(large, key=lambda size: ceil_div(pixels, size) * size)[:3]
            tiles += [{"pixels": size, "vectors": vectors} for size in dict.fromkeys(large[:3] + thrifty)]
        # A wider tile has so few pixels that it loads about as much as it multiplies.
        return [tile for tile in tiles if tile["vectors"] <= 6 or pixels <= 2]

    def product_amounts(self, steps: float, pixels: int, vectors: int, loads: float, unroll: int) -> dict[str, float]:
        """The work of `steps` words of a tile that loads so many operands for each."""
        pixels += pixels % 2 * (self.format == formats.BYTE_MATRICES)
        if self.spans_groups and self.op.group_inputs > self.target.isa.lanes:
            loads *= 2 * self.filter_tiles(1).vector_groups  # each group's operand is loaded and inserted alone
        elif self.spans_groups and self.op.group_inputs > 1:
            # A shuffle and a blend for each further vector that holds the operands of one.
            loads *= max(
                2 * ceil_div(self.filter_tiles(1).vector_groups * self.op.group_inputs, self.target.isa.lanes) - 3, 1
            )
        all_vectors = vectors + self.extra_vectors
        amounts = product_amounts(self.format, self.target, steps, pixels * all_vectors, loads + all_vectors)
        # With no register to spare, LLVM spills as it overlaps the unrolled steps.
        is_crowded = self.spare_registers(pixels, vectors) == 0 and (unroll > 1 or self.spans_groups)
        # Past eight operand loads for a vector of weights, the load queue backs up.
        tall = steps * max(loads - 8 * vectors, 0) * (not self.by_lane)
        iterations = steps / unroll * (not self.spans_groups)
        return amounts | {"crowded": steps * is_crowded, "tall": tall, "iterations": iterations}

    def seams(self, knobs: Knobs) -> int:
        """Tasks with other filters write parts of the same pixels."""
        return self.op.output.batch * self.op.output.pixels * (self.filter_blocks(knobs).number > 1)

    def exposed_results(self, tiles: int, pixels: int, vectors: int) -> int:
        """A tile that takes at most half the registers finishes while the next one starts. A larger one stalls."""
        return tiles * pixels * vectors * (pixels * vectors > self.target.isa.registers // 2 + 1)
