"""Brings an implicit GEMM's windows and weights into local memory, early enough to hide their latency.

The next step waits in registers while this one is multiplied. With `stages`, `cp.async` instead copies several
steps ahead into a ring of buffers, which takes no registers but cannot convert.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, NamedTuple

from tvm import tirx

from tvmops.definition.primitives import Expr, TeTensor, one_of
from tvmops.ops.geometry import ceil_div, minimum, unravel
from tvmops.schedules.gpu.convolution_space import VECTOR_WORDS
from tvmops.schedules.gpu.gemm.space import GemmSpace
from tvmops.schedules.gpu.stage import GpuStage, all_of, below, copied, elements
from tvmops.schedules.gpu.sums import Sums
from tvmops.schedules.gpu.windows import Place
from tvmops.schedules.space import Knobs


class Staged(NamedTuple):
    """One step in local memory."""

    operands: TeTensor
    weights: TeTensor
    buffer: Expr  # their first index
    place: Callable[[Expr, Expr], Expr]  # of a row's word among the operands

    def operand(self, row: Expr, first: Expr, word: Expr) -> Expr:
        """A `word` of the part that starts at `first`."""
        return self.operands[self.buffer, self.place(row, first) + word]

    def weight(self, offset: Expr) -> Expr:
        """In the order in which the step's weights are packed."""
        return self.weights[self.buffer, offset]


class _Runs:
    """Deals a (rows, columns) tile out to the work items, in runs of `length` words. Each takes some turns."""

    def __init__(self, stage: GpuStage, shape: tuple[int, int], length: int, by_column: bool = False) -> None:
        self._stage, self._by_column, self.length = stage, by_column, length
        self._grid = (shape[0], shape[1] // length)
        self._count = self._grid[0] * self._grid[1]
        self.turns = ceil_div(self._count, stage.grid.items)

    def is_own(self, turn: Expr) -> Any:
        items = self._stage.grid.items
        return below(turn * items + self._stage.item, self._count, self.turns * items)

    def start(self, turn: Expr) -> tuple[Expr, Expr]:
        """The row and column of this work item's run. Spare turns repeat a real one."""
        items, item = self._stage.grid.items, self._stage.item
        slow, fast = self._grid[::-1] if self._by_column else self._grid
        if items % fast:
            outer, inner = unravel(turn * items + item, slow, fast) if slow > 1 else (0, turn * items + item)
        else:
            # In this form the compiler sees that all turns share the faster index, and what follows from it.
            outer, inner = turn * (items // fast) + item // fast, item % fast
        if self._count % items:
            outer, inner = minimum(outer, slow - 1), inner if slow > 1 else minimum(inner, fast - 1)
        row, run = (inner, outer) if self._by_column else (outer, inner)
        return row, run * self.length


class Staging:
    """For the work-group whose tile starts at `first_pixel` of the batch, and has this `block` of channels."""

    def __init__(self, sums: Sums, space: GemmSpace, knobs: Knobs, first_pixel: Expr, block: Expr) -> None:
        stage, format, (rows, columns) = sums.stage, space.format, space.sides(knobs)
        self._stage, self._sums, self._space, self._knobs = stage, sums, space, knobs
        self._block, self._steps = block, space.steps(knobs)
        self._first_input = stage.let(sums.channels.group(block * knobs["channel_items"]) * space.op.group_inputs)
        self._step_weights = knobs["chunk"] * columns
        self._input_runs = _Runs(stage, (rows, knobs["chunk"]), space.run(knobs), space.op.layout == "NCHW")
        self._weight_runs = _Runs(stage, (1, self._step_weights), VECTOR_WORDS)
        buffers, word_dtype = space.buffers(knobs), "int32" if format.depth > 1 else format.operand
        self._operands = stage.shared("staged_operands", (buffers, rows * knobs["chunk"]), word_dtype)
        self._weights = stage.shared("staged_weights", (buffers, self._step_weights), format.weight_word)
        self._packed = stage.flat(sums.weights)
        # Worked out ahead of the wait for the input, which hides the divisions.
        self._outputs = stage.private("outputs_of_runs", (self._input_runs.turns, 3), "int32")

        def output_of(turn: Expr, axis: Expr) -> Expr:
            pixel = minimum(first_pixel + self._input_runs.start(turn)[0], space.pixels - 1)
            return one_of(axis, list(map(tirx.convert, sums.windows.output_of(pixel))))

        stage.assign(self._outputs, output_of)

    def each_step(self) -> AbstractContextManager[Staged]:
        """A loop over the steps of the reduction."""
        return self._asynchronously() if "stages" in self._knobs else self._through_registers()

    def _staged(self, buffer: Expr) -> Staged:
        return Staged(self._operands, self._weights, buffer, partial(self._space.operand_place, self._knobs))

    def _operand_place(self, turn: Expr) -> Expr:
        return self._space.operand_place(self._knobs, *self._input_runs.start(turn))

    def _tap_and_word(self, step: Expr, turn: Expr) -> list[Expr]:
        """Where a run starts in the reduction."""
        space, chunk, column = self._space, self._knobs["chunk"], self._input_runs.start(turn)[1]
        taps = ceil_div(self._steps * chunk, space.tap_words)
        if space.words == space.tap_words:
            return [0, step * chunk + column]
        if space.tap_words % chunk:
            return unravel(step * chunk + column, taps, space.tap_words)
        # The tap is then one value for the whole work-group, which spares each work item the divisions.
        tap, part = unravel(step, taps, space.tap_words // chunk)
        return [tap, part * chunk + column]

    def _first_channel(self, step: Expr, turn: Expr) -> Expr:
        return self._tap_and_word(step, turn)[1] * self._space.format.depth

    def _input_place(self, step: Expr, turn: Expr, channel: Expr, is_real: Any = True) -> Place:
        space, (tap, word) = self._space, self._tap_and_word(step, turn)
        # Asynchronous copies are no TE tiles.
        read = partial(self._stage.element, self._outputs) if "stages" in self._knobs else self._outputs
        output = [read(turn, axis) for axis in range(3)]
        ky, kx = unravel(tap, *space.op.kernel)
        is_real = all_of(is_real, below(tap * space.tap_words + word, space.words, self._steps * self._knobs["chunk"]))
        return self._sums.windows.tap_place(output, ky, kx, self._first_input + channel, is_real)

    def _weight_place(self, step: Expr, turn: Expr) -> Expr:
        return (self._block * self._steps + step) * self._step_weights + self._weight_runs.start(turn)[1]

    @contextmanager
    def _through_registers(self) -> Iterator[Staged]:
        stage, sums, inputs, weights = self._stage, self._sums, self._input_runs, self._weight_runs
        # Converting an input would wait for its load, so that is put off. Packing inputs into words costs nothing.
        is_packed = self._space.format.depth > 1
        held_dtype = "int32" if is_packed else self._space.op.dtype
        held_inputs = stage.private("held_inputs", (inputs.turns, inputs.length), held_dtype)
        held_weights = stage.private("held_weights", (weights.turns, weights.length), self._weights.dtype)

        def fetch_weights(step: Expr) -> None:
            stage.assign(held_weights, lambda turn, word: self._packed[self._weight_place(step, turn) + word])

        def fetch_inputs(step: Expr) -> None:
            raw = sums.read_inputs(
                inputs.turns,
                inputs.length,
                lambda turn, channel, is_real: sums.windows.read(self._input_place(step, turn, channel, is_real)),
                lambda turn: self._first_channel(step, turn),
            )
            stage.store(sums.operands(raw) if is_packed else raw, held_inputs, lambda *index: index)

        def publish(runs: _Runs, words: TeTensor, into: TeTensor, place: Callable[[Expr], Expr]) -> None:
            values = copied(words.shape, lambda *index: words[index])
            stage.store(values, into, lambda turn, word: (0, place(turn) + word), lambda turn, _: runs.is_own(turn))

        fetch_weights(0)
        stage.await_input()
        fetch_inputs(0)
        with stage.loop(self._steps) as step:
            operands = held_inputs if is_packed else sums.operands(held_inputs)
            publish(inputs, operands, self._operands, self._operand_place)
            publish(weights, held_weights, self._weights, lambda turn: weights.start(turn)[1])
            stage.barrier()
            if self._steps > 1:
                with stage.when(step < self._steps - 1):
                    fetch_inputs(step + 1)
                    fetch_weights(step + 1)
            yield self._staged(0)
            if self._steps > 1:
                stage.barrier()

    @contextmanager
    def _asynchronously(self) -> Iterator[Staged]:
        """Each step's copies are a group, and so is each step past the end, to keep the count of pending ones."""
        stage, stages = self._stage, self._knobs["stages"]
        ahead, in_background = min(stages - 1, self._steps), self._space.multiplies_asynchronously
        for step in range(ahead):
            self._copy_weights(step)
        stage.await_input()
        for step in range(ahead):
            self._copy_inputs(step)
            stage.call("commit_copies")
        with stage.loop(self._steps) as step:

            def copy_ahead() -> None:
                if self._steps > ahead:
                    with stage.when(step < self._steps - ahead):
                        self._copy_inputs(step + ahead)
                        self._copy_weights(step + ahead)
                stage.call("commit_copies")

            stage.call(f"await_copies<{ahead - 1}>")
            if in_background:
                stage.call("show_copies_to_warpgroups")
            # Past this barrier, everyone's copies for this step have arrived, and the last step's buffer is free.
            stage.barrier()
            staged = self._staged(stage.let(step % stages))
            if in_background:
                stage.call("begin_products")
                yield staged
                stage.call("commit_products")
                copy_ahead()
                totals = self._sums.totals
                stage.call(f"await_products<{elements(totals)}>", stage.address(totals, 0, 0, 0))
            else:
                copy_ahead()
                yield staged

    def _copy_weights(self, step: Expr) -> None:
        stage, runs = self._stage, self._weight_runs
        with stage.unrolled(runs.turns) as turn, stage.when(runs.is_own(turn)):
            stage.call(
                f"start_copy<{4 * VECTOR_WORDS}, 0>",
                stage.address(self._weights, step % self._knobs["stages"], runs.start(turn)[1]),
                stage.address(self._packed, self._weight_place(step, 0)),
                turn * (stage.grid.items * VECTOR_WORDS),
                True,
            )

    def _copy_inputs(self, step: Expr) -> None:
        stage, runs = self._stage, self._input_runs
        # Floats are padded with zero bits, and integers with a word of their zero points.
        padding = self._sums.arithmetic.conversion.zero_point % 256 * 0x01010101
        # An input that is a part of another tensor may start anywhere, and a copy must be aligned to its own size.
        lead, itemsize = stage.program.allocations[stage.input.op.name].lead, self._space.itemsize
        alignment = math.gcd(4 * runs.length, lead * itemsize)
        function, size = "start_copy" if alignment >= 4 else "copy_unaligned", max(alignment, 4)
        with stage.unrolled(runs.turns) as turn, stage.when(runs.is_own(turn)):
            corner, tap, inside = self._input_place(step, turn, self._first_channel(step, turn))
            for start in range(0, 4 * runs.length, size):
                stage.call(
                    f"{function}<{size}, {padding}u>",
                    stage.address(self._operands, step % self._knobs["stages"], self._operand_place(turn) + start // 4),
                    stage.address(stage.input, tap + start // itemsize),
                    corner,
                    inside,
                )
