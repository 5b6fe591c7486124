"""How an implicit GEMM multiplies one part of a staged step, and which sums each work item holds."""

from collections.abc import Callable

from tvmops.definition.primitives import Expr
from tvmops.ops.geometry import unravel
from tvmops.schedules.gpu.convolution_space import VECTOR_WORDS
from tvmops.schedules.gpu.gemm.space import WarpgroupSpace, swizzled
from tvmops.schedules.gpu.gemm.staging import Staged
from tvmops.schedules.gpu.stage import GpuStage, copied
from tvmops.schedules.gpu.sums import Sums
from tvmops.schedules.space import Knobs


class RegisterProducts:
    """A work item multiplies its own register tile. A part is one vector of each of its pixels."""

    weight_order: Callable[[Expr, Expr, Expr], Expr] | None = None

    def __init__(self, stage: GpuStage, knobs: Knobs) -> None:
        self._knobs = knobs
        across, along = knobs["channel_items"], knobs["pixel_items"]
        self.split, member = map(stage.let, unravel(stage.item, knobs.get("splits", 1), across * along))
        self.item, self._pixel_item = stage.items(across, along, member)

    def staged_row(self, row: Expr) -> Expr:
        return row * self._knobs["pixel_items"] + self._pixel_item

    def add(self, sums: Sums, staged: Staged, first: Expr) -> None:
        vectors, pitch = self._knobs["vectors"], self._knobs["channel_items"] * self._knobs["lanes"]
        shape = (self._knobs["pixels"], VECTOR_WORDS)
        own = copied(shape, lambda row, word: staged.operand(self.staged_row(row), first, word))
        factors = sums.read_weights(
            VECTOR_WORDS,
            lambda word, vector, slot: staged.weight(((first + word) * vectors + vector) * pitch + slot),
            self.item,
        )
        sums.add(lambda row, word, _: own[row, word], factors)


class TensorProducts:
    """A warp multiplies 16 channels by 8 pixels over 8 words with one `mma`. A part is 16 words, for two of those.

    In PTX's layout, the work item in row r and column c of its warp supplies two words of channels r and r + 8, and
    the same two words of pixel r. It receives the sums of those channels for pixels 2c and 2c + 1. The order of words
    and of channels is free, since the weights are packed to match. So a work item takes words 4c to 4c + 3 of a part,
    which makes each operand one 16-byte load, and its channels are neighbours, which makes their store one too.
    """

    def __init__(self, stage: GpuStage, knobs: Knobs) -> None:
        self._stage, self._knobs = stage, knobs
        warps = knobs.get("splits", 1), knobs["pixel_items"] // 4, knobs["channel_items"] // 8
        self.split, self._pixel_warp, channel_warp, self._row, self._column = map(
            stage.let, unravel(stage.item, *warps, 8, 4)
        )
        self.item = stage.let(channel_warp * 8 + self._row)

    def _first_row(self, pair: Expr) -> Expr:
        return pair * 2 * self._knobs["pixel_items"] + self._pixel_warp * 8

    def staged_row(self, row: Expr) -> Expr:
        return self._first_row(row // 2) + self._column * 2 + row % 2

    def _fragment(self, product: Expr, vector: Expr, item: Expr, column: Expr) -> Expr:
        """Where a work item's four words of weights start, for the `product`-th eight words of the reduction."""
        return (((product * self._knobs["vectors"] + vector) * self._knobs["channel_items"] + item) * 4 + column) * 4

    def weight_order(self, word: Expr, vector: Expr, slot: Expr) -> Expr:
        part, column, half, second = unravel(word, 0, 4, 2, 2)
        return self._fragment(part * 2 + half, vector, slot // 2, column) + second * 2 + slot % 2

    def add(self, sums: Sums, staged: Staged, first: Expr) -> None:
        stage, pairs, vectors = self._stage, self._knobs["pixels"] // 2, self._knobs["vectors"]
        inputs = stage.private("input_fragments", (pairs, VECTOR_WORDS), "int32")
        weights = stage.private("weight_fragments", (vectors, VECTOR_WORDS), "int32")
        stage.assign(
            inputs, lambda pair, word: staged.operand(self._first_row(pair) + self._row, first, self._column * 4 + word)
        )
        with stage.unrolled(2) as half:
            product = first // 8 + half
            stage.assign(
                weights, lambda v, word: staged.weight(self._fragment(product, v, self.item, self._column) + word)
            )
            with stage.unrolled(vectors) as vector, stage.unrolled(pairs) as pair:
                stage.call(
                    "tensor_product",
                    *(stage.address(sums.totals, 2 * pair + odd, vector, 0) for odd in (0, 1)),
                    stage.address(weights, vector, 0),
                    stage.address(inputs, pair, 2 * half),
                )


class WarpgroupProducts:
    """Four warps multiply 64 channels by all their pixels over 8 words with one `wgmma`. A part is 32 words.

    Each warp receives the sums of 16 channels, laid out as those of `mma` and repeated for every 8 pixels.
    """

    def __init__(self, stage: GpuStage, space: WarpgroupSpace, knobs: Knobs) -> None:
        self._stage, self._space, self._knobs = stage, space, knobs
        groups = knobs.get("splits", 1), knobs["pixel_items"] // 4, knobs["channel_items"] // 32
        self.split, pixel_group, self._channel_group, row, self._column = map(
            stage.let, unravel(stage.item, *groups, 32, 4)
        )
        self.item = stage.let(self._channel_group * 32 + row)
        self._first_row = stage.let(pixel_group * knobs["pixels"] * 4)

    def staged_row(self, row: Expr) -> Expr:
        return self._first_row + row // 2 * 8 + self._column * 2 + row % 2

    def _matrix(self, word: Expr, vector: Expr, group: Expr) -> Expr:
        """Where the part of a warpgroup's 64 channels starts."""
        part, knobs = self._space.part, self._knobs
        return ((word // part * knobs["vectors"] + vector) * (knobs["channel_items"] // 32) + group) * 64 * part

    def weight_order(self, word: Expr, vector: Expr, slot: Expr) -> Expr:
        group, warp, row, lane = unravel(slot, 0, 4, 8, 2)
        return self._matrix(word, vector, group) + swizzled(warp * 16 + lane * 8 + row, word % self._space.part)

    def add(self, sums: Sums, staged: Staged, first: Expr) -> None:
        stage, part, pixels, vectors = self._stage, self._space.part, self._knobs["pixels"], self._knobs["vectors"]
        inputs = first * self._space.sides(self._knobs)[0] + self._first_row * part
        with stage.unrolled(part // 8) as product, stage.unrolled(vectors) as vector:
            stage.call(
                f"warpgroup_product<{pixels}, {2 * vectors}>",
                stage.address(sums.totals, 0, vector, 0),
                stage.address(staged.weights, staged.buffer, self._matrix(first, vector, self._channel_group)),
                stage.address(staged.operands, staged.buffer, inputs),
                product * 8,
            )
