"""Convolution as an implicit GEMM.

Each step stages `chunk` words of a work-group's windows and weights in local memory. The next step's are fetched into
registers meanwhile, which hides their latency behind the products.
"""

from collections.abc import Callable
from typing import Any

from tvm import tirx

from tvmops.compute.primitives import Expr, Tensor
from tvmops.compute.tiling import minimum, unravel
from tvmops.ops.geometry import ceil_div
from tvmops.schedules.cpu.spaces.base import Knobs
from tvmops.schedules.gpu.kernel import Kernel, all_of, below, copied
from tvmops.schedules.gpu.spaces.dense import OPERAND_SKEW, WEIGHT_SKEW, GemmSpace, TensorSpace
from tvmops.schedules.gpu.sums import Sums

# Words in a vector of local memory, and in the reduction of one tensor-core product.
_VECTOR, _TENSOR_WORDS = 4, 8


class _Staged:
    """A (rows, columns) tile in local memory, to which each work item contributes some runs of `run` words."""

    def __init__(
        self,
        kernel: Kernel,
        name: str,
        shape: tuple[int, int],
        skew: int,
        run: int,
        dtype: str,
        by_column: bool = False,
    ) -> None:
        self._kernel, self._run, self._by_column = kernel, run, by_column
        self._grid = (shape[0], shape[1] // run)
        self._runs = self._grid[0] * self._grid[1]
        self.turns = ceil_div(self._runs, kernel.launch.items)
        self.tile = kernel.shared(f"staged_{name}", (shape[0], shape[1] + skew), dtype)

    def _slot(self, turn: Expr) -> Expr:
        return turn * self._kernel.launch.items + self._kernel.item

    def start(self, turn: Expr) -> tuple[Expr, Expr]:
        """The row and column of this work item's run. Spare turns repeat the last run."""
        is_even = self._runs % self._kernel.launch.items == 0
        slot = self._slot(turn) if is_even else minimum(self._slot(turn), self._runs - 1)
        row, run = unravel(slot, *self._grid[::-1])[::-1] if self._by_column else unravel(slot, *self._grid)
        return row, run * self._run

    def publish(self, words: Tensor) -> None:
        """Stores this work item's (turns, run) words."""
        self._kernel.store(
            copied(words.shape, lambda *index: words[index]),
            self.tile,
            lambda turn, word: (self.start(turn)[0], self.start(turn)[1] + word),
            lambda turn, _: below(self._slot(turn), self._runs, self.turns * self._kernel.launch.items),
        )


def build(kernel: Kernel, space: GemmSpace, knobs: Knobs) -> None:
    op, format, blocks, chunk = space.op, space.format, space.channels(knobs).blocks, knobs["chunk"]
    (rows, columns), steps = space.sides(knobs), ceil_div(space.words, chunk)
    strips, across, along = kernel.launch.groups // blocks, knobs["channel_items"], knobs["pixel_items"]
    strip, block = map(kernel.let, unravel(kernel.task, strips, blocks))
    if isinstance(space, TensorSpace):
        warp_row, warp_column, row, column = unravel(kernel.item, along // 8, across // 4, 8, 4)
        item, pixel_item = kernel.let(warp_column * 4 + column), kernel.let(warp_row * 8 + row)
    else:
        item, pixel_item = kernel.items(across, along)
    sums = Sums(kernel, space, knobs, block, item, steps * chunk)
    first_input = kernel.let(sums.channels.group(block * across) * op.group_inputs)
    word_dtype = "int32" if format.depth > 1 else format.operand
    operands = _Staged(kernel, "operands", (rows, chunk), OPERAND_SKEW, space.run, word_dtype, op.layout == "NCHW")
    weights = _Staged(kernel, "weights", (chunk, columns), WEIGHT_SKEW, min(columns, _VECTOR), format.weight_word)
    # Converting an input would wait for its load, so that is put off. Packing inputs into words costs nothing.
    is_packed = format.depth > 1
    held_inputs = kernel.private("held_inputs", (operands.turns, space.run), word_dtype if is_packed else op.dtype)
    held_weights = kernel.private("held_weights", (weights.turns, min(columns, _VECTOR)), format.weight_word)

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
        kernel.store(sums.operands(raw) if is_packed else raw, held_inputs, lambda *index: index)
        kernel.assign(held_weights, weight)

    flat = kernel.flat(sums.weights)
    multiply: Callable[..., None] = _on_tensor_cores if isinstance(space, TensorSpace) else _in_registers
    fetch(0)
    with kernel.loop(steps) as step:
        operands.publish(held_inputs if is_packed else sums.operands(held_inputs))
        weights.publish(held_weights)
        kernel.barrier()
        if steps > 1:
            with kernel.when(step < steps - 1):
                fetch(step + 1)
        multiply(sums, knobs, operands.tile, weights.tile, item, pixel_item)
        if steps > 1:
            kernel.barrier()

    def pixel_of(row: Expr) -> Expr:
        return strip * rows + row * along + pixel_item

    sums.store(pixel_of, lambda row: below(pixel_of(row), space.pixels, strips * rows))


def _in_registers(sums: Sums, knobs: Knobs, operands: Tensor, weights: Tensor, item: Expr, pixel_item: Expr) -> None:
    along, pitch = knobs["pixel_items"], knobs["channel_items"] * knobs["lanes"]
    with sums.kernel.unrolled(knobs["chunk"] // _VECTOR) as part:
        first = part * _VECTOR
        own = copied((knobs["pixels"], _VECTOR), lambda row, word: operands[row * along + pixel_item, first + word])
        factors = sums.read_weights(_VECTOR, lambda word, v, slot: weights[first + word, v * pitch + slot], item)
        sums.add(lambda row, word, _: own[row, word], factors)


def _on_tensor_cores(sums: Sums, knobs: Knobs, operands: Tensor, weights: Tensor, item: Expr, pixel_item: Expr) -> None:
    """PTX's layout for `mma`, in words: the work item in row r and column c of its warp supplies words c and c + 4 of
    pixels r and r + 8 and of channel r. It receives channels 2c and 2c + 1 of those pixels."""
    kernel, along, pitch = sums.kernel, knobs["pixel_items"], knobs["channel_items"] * 2
    channel = item // 4 * 8 + pixel_item % 8
    with (
        kernel.unrolled(knobs["chunk"] // _TENSOR_WORDS) as part,
        kernel.unrolled(knobs["pixels"] // 2) as pair,
        kernel.unrolled(knobs["vectors"]) as vector,
    ):
        words, rows = [part * _TENSOR_WORDS + item % 4 + half for half in (0, 4)], (2 * pair, 2 * pair + 1)
        kernel.call(
            "tensor_product",
            *(tirx.address_of(kernel.element(sums.totals, row, vector, 0)) for row in rows),
            *(kernel.element(operands, row * along + pixel_item, word) for word in words for row in rows),
            *(kernel.element(weights, word, vector * pitch + channel) for word in words),
        )
