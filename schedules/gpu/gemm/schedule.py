"""Convolution as an implicit GEMM.

Each step stages `chunk` words of a work-group's windows and weights in local memory. The next step's are fetched into
registers meanwhile, which hides their latency behind the products.
"""

from collections.abc import Callable
from typing import Any

from tvm import tirx

from tvmops.definition.primitives import Expr, TeTensor
from tvmops.ops.geometry import ceil_div, minimum, unravel
from tvmops.schedules.gpu.gemm.space import OPERAND_SKEW, WEIGHT_SKEW, GemmSpace, TensorSpace
from tvmops.schedules.gpu.stage import GpuStage, all_of, below, copied
from tvmops.schedules.gpu.sums import Sums
from tvmops.schedules.space import Knobs
from tvmops.schedules.tile.program import Program

# Words in a vector of local memory, and in the reduction of one tensor-core product.
_VECTOR, _TENSOR_WORDS = 4, 8


class _Staged:
    """A (rows, columns) tile in local memory, to which each work item contributes some runs of `run` words."""

    def __init__(
        self,
        stage: GpuStage,
        name: str,
        shape: tuple[int, int],
        skew: int,
        run: int,
        dtype: str,
        by_column: bool = False,
    ) -> None:
        self._stage, self._run, self._by_column = stage, run, by_column
        self._grid = (shape[0], shape[1] // run)
        self._runs = self._grid[0] * self._grid[1]
        self.turns = ceil_div(self._runs, stage.grid.items)
        self.tile = stage.shared(f"staged_{name}", (shape[0], shape[1] + skew), dtype)

    def _slot(self, turn: Expr) -> Expr:
        return turn * self._stage.grid.items + self._stage.item

    def start(self, turn: Expr) -> tuple[Expr, Expr]:
        """The row and column of this work item's run. Spare turns repeat the last run."""
        is_even = self._runs % self._stage.grid.items == 0
        slot = self._slot(turn) if is_even else minimum(self._slot(turn), self._runs - 1)
        row, run = unravel(slot, *self._grid[::-1])[::-1] if self._by_column else unravel(slot, *self._grid)
        return row, run * self._run

    def publish(self, words: TeTensor) -> None:
        """Stores this work item's (turns, run) words."""
        self._stage.store(
            copied(words.shape, lambda *index: words[index]),
            self.tile,
            lambda turn, word: (self.start(turn)[0], self.start(turn)[1] + word),
            lambda turn, _: below(self._slot(turn), self._runs, self.turns * self._stage.grid.items),
        )


def build(program: Program, space: GemmSpace, knobs: Knobs) -> None:
    stage = GpuStage(program, space.grid(knobs))
    op, format, blocks, splits = space.op, space.format, space.channels(knobs).blocks, knobs.get("splits", 1)
    chunk = knobs["chunk"] * splits
    (rows, columns), steps = space.sides(knobs), ceil_div(space.words, chunk)
    strips, across, along = stage.grid.groups // blocks, knobs["channel_items"], knobs["pixel_items"]
    strip, block = map(stage.let, unravel(stage.task, strips, blocks))
    split, member = (0, stage.item) if splits == 1 else map(stage.let, unravel(stage.item, splits, across * along))
    if isinstance(space, TensorSpace):
        warp_row, warp_column, row, column = unravel(member, along // 8, across // 4, 8, 4)
        item, pixel_item = stage.let(warp_column * 4 + column), stage.let(warp_row * 8 + row)
    else:
        item, pixel_item = stage.items(across, along, member)
    sums = Sums(stage, space, knobs, block, item, steps * chunk)
    first_input = stage.let(sums.channels.group(block * across) * op.group_inputs)
    word_dtype = "int32" if format.depth > 1 else format.operand
    operands = _Staged(stage, "operands", (rows, chunk), OPERAND_SKEW, space.run, word_dtype, op.layout == "NCHW")
    weights = _Staged(stage, "weights", (chunk, columns), WEIGHT_SKEW, min(columns, _VECTOR), format.weight_word)
    # Converting an input would wait for its load, so that is put off. Packing inputs into words costs nothing.
    is_packed = format.depth > 1
    held_inputs = stage.private("held_inputs", (operands.turns, space.run), word_dtype if is_packed else op.dtype)
    held_weights = stage.private("held_weights", (weights.turns, min(columns, _VECTOR)), format.weight_word)

    def fetch(step: Expr) -> None:
        def word(turn: Expr) -> Expr:
            return step * chunk + operands.start(turn)[1]

        def element(turn: Expr, channel: Expr, is_real: Any) -> Expr:
            pixel = minimum(strip * rows + operands.start(turn)[0], space.pixels - 1)
            ky, kx = unravel(word(turn) // space.tap_words, *op.kernel) if space.words > space.tap_words else (0, 0)
            is_real = all_of(is_real, below(word(turn), space.words, steps * chunk))
            return sums.windows.tap(pixel, ky, kx, first_input + channel, is_real)

        def weight(turn: Expr, offset: Expr) -> Expr:
            row, column = weights.start(turn)
            return flat[((block * steps + step) * chunk + row) * columns + column + offset]

        raw = sums.read_inputs(
            operands.turns, space.run, element, lambda turn: word(turn) % space.tap_words * format.depth
        )
        stage.store(sums.operands(raw) if is_packed else raw, held_inputs, lambda *index: index)
        stage.assign(held_weights, weight)

    flat = stage.flat(sums.weights)
    multiply: Callable[..., None] = _on_tensor_cores if isinstance(space, TensorSpace) else _in_registers
    if splits > 1:
        sums.clear_unless(split < 1)
    fetch(0)
    with stage.loop(steps) as step:
        operands.publish(held_inputs if is_packed else sums.operands(held_inputs))
        weights.publish(held_weights)
        stage.barrier()
        if steps > 1:
            with stage.when(step < steps - 1):
                fetch(step + 1)
        multiply(sums, knobs, operands.tile, weights.tile, split * knobs["chunk"], item, pixel_item)
        if steps > 1:
            stage.barrier()

    def pixel_of(row: Expr) -> Expr:
        return strip * rows + row * along + pixel_item

    if splits > 1:
        sums.gather(split, splits, member)
    sums.store(pixel_of, lambda row: all_of(below(split, 1, splits), below(pixel_of(row), space.pixels, strips * rows)))


def _in_registers(
    sums: Sums, knobs: Knobs, operands: TeTensor, weights: TeTensor, start: Expr, item: Expr, pixel_item: Expr
) -> None:
    along, pitch = knobs["pixel_items"], knobs["channel_items"] * knobs["lanes"]
    with sums.stage.unrolled(knobs["chunk"] // _VECTOR) as part:
        first = start + part * _VECTOR
        own = copied((knobs["pixels"], _VECTOR), lambda row, word: operands[row * along + pixel_item, first + word])
        factors = sums.read_weights(_VECTOR, lambda word, v, slot: weights[first + word, v * pitch + slot], item)
        sums.add(lambda row, word, _: own[row, word], factors)


def _on_tensor_cores(
    sums: Sums, knobs: Knobs, operands: TeTensor, weights: TeTensor, start: Expr, item: Expr, pixel_item: Expr
) -> None:
    """PTX's layout for `mma`, in words: the work item in row r and column c of its warp supplies words c and c + 4 of
    pixels r and r + 8 and of channel r. It receives channels 2c and 2c + 1 of those pixels."""
    stage, along, pitch = sums.stage, knobs["pixel_items"], knobs["channel_items"] * 2
    channel = item // 4 * 8 + pixel_item % 8
    with (
        stage.unrolled(knobs["chunk"] // _TENSOR_WORDS) as part,
        stage.unrolled(knobs["pixels"] // 2) as pair,
        stage.unrolled(knobs["vectors"]) as vector,
    ):
        words, rows = [start + part * _TENSOR_WORDS + item % 4 + half for half in (0, 4)], (2 * pair, 2 * pair + 1)
        stage.call(
            "tensor_product",
            *(tirx.address_of(stage.element(sums.totals, row, vector, 0)) for row in rows),
            *(stage.element(operands, row * along + pixel_item, word) for word in words for row in rows),
            *(stage.element(weights, word, vector * pitch + channel) for word in words),
        )
