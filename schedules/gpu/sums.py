"""What the GPU convolutions share: packed weights, and a work item's sums from their start to their store."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tvm import te, tirx

from tvmops.definition.primitives import Expr, TeTensor, bits_as, constant, fold, select
from tvmops.definition.results import to_output
from tvmops.ops import Convolution
from tvmops.ops.geometry import ceil_div, minimum, unravel
from tvmops.schedules.gpu.convolution_space import HALF_PAIRS, VECTOR_WORDS, ConvolutionSpace
from tvmops.schedules.gpu.stage import GpuStage, all_of, below, copied
from tvmops.schedules.gpu.windows import Windows
from tvmops.schedules.space import Knobs
from tvmops.schedules.tile.arithmetic import Arithmetic, Parameters, arithmetic_for
from tvmops.schedules.tile.filters import prepare_filters
from tvmops.schedules.tile.nests import Scatter, serial
from tvmops.schedules.tile.packing import PackedReduction, pack_weights


class _HalfPairs(Arithmetic):
    def word(self, elements: Sequence[Expr]) -> Expr:
        return super().word([bits_as(element, "uint16") for element in elements])


class Sums:
    """The (pixels, vectors, lanes) sums of the work item that has channel tile `item` of `block`.

    `weights` is (blocks, words, vectors, items × lanes), so that neighbouring work items read neighbouring vectors.
    Words run over taps and then channels, and are followed by zeros up to `words`. `weight_order(word, vector, slot)`
    gives another order within a block.

    With several `splits`, each `split` has a share of the reduction for the same outputs.
    """

    def __init__(
        self,
        stage: GpuStage,
        space: ConvolutionSpace,
        knobs: Knobs,
        block: Expr,
        item: Expr,
        words: int,
        split: Expr = 0,
        weight_order: Callable[[Expr, Expr, Expr], Expr] | None = None,
    ) -> None:
        op = stage.program.op
        assert isinstance(op, Convolution)
        self.stage, self.op, self.space = stage, op, space
        self.channels = channels = space.channels(knobs)
        self.arithmetic = _HalfPairs(op, HALF_PAIRS) if space.format == HALF_PAIRS else arithmetic_for(op, space.format)
        self.windows = Windows(op, stage.input, tirx.const(self.arithmetic.conversion.zero_point, op.dtype))
        self._split, self._splits = split, knobs.get("splits", 1)
        self._pack(words, weight_order)
        self.tile = stage.let(block * channels.items + item)
        self.first = stage.let(channels.first(self.tile))
        shape = (knobs.get("rows", 1) * knobs["pixels"], channels.vectors, channels.lanes)
        self.totals = stage.private("totals", shape, space.format.accumulator)

        def start(vector: Expr, lane: Expr) -> Expr:
            return self.arithmetic.start(self._parameters(vector, lane))

        # As a tile of its own, the bias is loaded once and with no branch.
        starts = start if self._splits == 1 else copied(shape[1:], start, "starts")
        has_bias = self._splits == 1 or split < 1
        stage.assign(self.totals, lambda _, vector, lane: select(has_bias, starts(vector, lane), self.arithmetic.zero))

    def _pack(self, words: int, order: Callable[[Expr, Expr, Expr], Expr] | None) -> None:
        program, op, channels, format = self.stage.program, self.op, self.channels, self.space.format
        filters, self._table = prepare_filters(program, self.arithmetic)
        shape = (channels.blocks, words, channels.vectors, channels.items * channels.lanes)
        self.weights = program.buffer("packed", "packed_weights", shape, format.weight_word)
        stage = program.packing_stage("weights", channels.blocks)

        def weight(_row: Expr, _run: Expr, position: Expr, vector: Expr, slot: Expr) -> Expr:
            tap, c = position // tap_length, position % tap_length
            tile = stage.position[0] * channels.items + slot // channels.lanes
            k = channels.first(tile) + vector * channels.lanes + slot % channels.lanes
            value = self.arithmetic.weight(
                filters.weight(k, tap // op.kernel[1], tap % op.kernel[1], minimum(c, op.group_inputs - 1))
            )
            return select(c < op.group_inputs, value, constant(0, value))

        tap_length = self.space.tap_words * format.depth
        view = te.placeholder((shape[0], 1, 1, *shape[1:]), format.weight_word, self.weights.op.name)
        reduction = PackedReduction(1, 1, self.space.words * format.depth, format)
        packed = pack_weights(self.arithmetic, reduction, view, stage.position[0], weight)
        if order:
            start = stage.position[0] * math.prod(shape[1:])
            packed = Scatter(packed.values, self.stage.flat(view), lambda *index: (start + order(*index[2:]),))
        stage.emit(packed, serial)

    def _parameters(self, vector: Expr, lane: Expr) -> Parameters:
        return lambda index: self._table[index, self.first + vector * self.channels.lanes + lane]

    def read_inputs(
        self, rows: int, words: int, element: Callable[[Expr, Expr, Any], Expr], first: Callable[[Expr], Expr]
    ) -> TeTensor:
        """Rows of so many words of `element(row, channel, is_real)`, from channel `first(row)` of the group."""
        depth, inputs = self.space.format.depth, self.op.group_inputs

        def read(row: Expr, offset: Expr) -> Expr:
            channel = first(row) + offset
            return element(row, channel, below(channel, inputs, self.space.tap_words * depth))

        return copied((rows, words * depth), read)

    def operands(self, raw: TeTensor) -> TeTensor:
        """Rows of input elements as rows of words."""
        depth, convert = self.space.format.depth, self.arithmetic.conversion
        return te.compute(
            (raw.shape[0], int(raw.shape[1]) // depth),
            lambda row, word: self.arithmetic.word([convert(raw[row, word * depth + i]) for i in range(depth)]),
            name="operands",
        )

    def add(self, operand: Callable[[Expr, Expr, Expr], Expr], weights: TeTensor) -> None:
        """Adds `operand(pixel, word, lane)` times the (words, vectors, lanes) of `weights`."""
        word, arithmetic = te.reduce_axis((0, weights.shape[0]), "word"), self.arithmetic

        def total(pixel: Expr, vector: Expr, lane: Expr) -> Expr:
            product = arithmetic.product(operand(pixel, word, lane), weights[word, vector, lane])
            return fold(arithmetic.add, self.totals[pixel, vector, lane], product, [word])

        sums = te.compute(self.totals.shape, total, name="sums")
        self.stage.assign(self.totals, lambda *index: sums[index])

    def read_weights(self, count: int, row: Callable[[Expr, Expr, Expr], Expr], item: Expr) -> TeTensor:
        """This work item's part of `count` words, from `row(word, vector, slot)`."""
        vectors, lanes = self.channels.vectors, self.channels.lanes
        return copied(
            (count, vectors, lanes), lambda word, vector, lane: row(word, vector, item * lanes + lane), "factors"
        )

    def _own_row(self, turn: Expr) -> Expr:
        """The splits take turns at finishing the rows."""
        return turn * self._splits + self._split

    def _joined(self) -> TeTensor:
        """This split's own rows of the whole sums."""
        if self._splits == 1:
            return self.totals
        stage, splits, (rows, vectors, lanes) = self.stage, self._splits, map(int, self.totals.shape)
        items, run = stage.grid.items // splits, min(vectors * lanes, VECTOR_WORDS)
        runs, item = vectors * lanes // run, stage.let(stage.item % items)
        partial = stage.last_shared("partial_sums", (splits, rows, runs, items, run), self.totals.dtype)
        own = copied((rows, runs, run), lambda r, i, j: self.totals[(r, *unravel(i * run + j, vectors, lanes))])
        stored = copied(own.shape, lambda *index: own[index], "stored")
        stage.store(stored, partial, lambda row, i, j: (self._split, row, i, item, j))
        stage.barrier()
        turns, each = ceil_div(rows, splits), te.reduce_axis((0, splits), "each")
        parts = copied(
            (splits, turns, runs, run),
            lambda split, turn, i, j: partial[split, minimum(self._own_row(turn), rows - 1), i, item, j],
            "parts",
        )

        def total(turn: Expr, vector: Expr, lane: Expr) -> Expr:
            part = parts[(each, turn, *unravel(vector * lanes + lane, runs, run))]
            return fold(self.arithmetic.add, self.arithmetic.zero, part, [each])

        joined, sums = (
            stage.private("joined", (turns, vectors, lanes), self.totals.dtype),
            te.compute((turns, vectors, lanes), total, name="sums"),
        )
        with stage.when(below(self._split, rows, splits)):
            stage.assign(joined, lambda *index: sums[index])
        return joined

    def store(self, pixel_of: Callable[[Expr], Expr], is_real: Callable[[Expr], Any]) -> None:
        """Finishes the sums. Row i of them is output pixel `pixel_of(i)` of the batch."""
        output, channels, totals, rows = self.op.output, self.channels, self._joined(), int(self.totals.shape[0])

        # CUDA's arithmetic is scalar, so its stores can span vectors.
        piece = channels.cover.size if self.space.gpu.api == "cuda" else channels.lanes

        def finish(pixel: Expr, part: Expr, offset: Expr) -> Expr:
            vector, lane = (
                (part, offset) if piece == channels.lanes else unravel(offset, channels.vectors, channels.lanes)
            )
            total = totals[pixel, vector, lane]
            return to_output(self.op, self.arithmetic.finish(total, self._parameters(vector, lane)), at_once=True)

        def place(turn: Expr, part: Expr, offset: Expr) -> tuple[Expr]:
            pixel = pixel_of(self._own_row(turn))
            n, pixel = (0, pixel) if output.layout == "NHWC" else unravel(pixel, output.batch, output.pixels)
            return (output.offset(n, 0, pixel, self.first + part * piece + offset),)

        finished = te.compute((totals.shape[0], channels.cover.size // piece, piece), finish, name="finished")
        has_tile = all_of(
            below(self.tile, channels.groups * channels.pitch, channels.blocks * channels.items),
            below(self.tile % channels.pitch, channels.cover.number, channels.pitch),
        )

        def is_stored(turn: Expr, *_: Expr) -> Any:
            row = self._own_row(turn)
            return all_of(has_tile, below(row, rows, int(totals.shape[0]) * self._splits), is_real(row))

        self.stage.store(copied(finished.shape, lambda *index: finished[index]), self.stage.output, place, is_stored)
