"""ONNX's LSTM, GRU and RNN, unrolled over their steps."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tvmops.frontends.indexing import stack, unstack
from tvmops.frontends.onnx.node import Handler, OnnxNode
from tvmops.frontends.values import Constant, Unsupported, Value
from tvmops.graph.tensors import FLOAT32
from tvmops.ops.fields import integer

# Each step has nodes, and packed weights, of its own.
_MOST_STEPS = 512


class _Cell:
    """One direction. Its tensors are (batch, features), and its states are the hidden one and then LSTM's cell."""

    def __init__(self, node: OnnxNode, direction: int) -> None:
        self.node, self._direction = node, direction
        self.weights, self._recurrent = (node.constant(position, "weights").real[direction] for position in (1, 2))
        self.size, biases = self._recurrent.shape[1], node.optional_constant(3, "biases")
        self.bias, self._bias = np.split(
            biases.real[direction] if biases else np.zeros(2 * len(self.weights), "float32"), 2
        )

    def _gates(self, x: Value) -> list[Value]:
        return self.node.builder.split(x, -1, [self.size] * (x.shape[-1] // self.size))

    def _product(self, hidden: Value, gates: slice = slice(None)) -> Value:
        return self.node.builder.dense(hidden, Constant(self._recurrent[gates]), Constant(self._bias[gates]), FLOAT32)

    def rnn(self, x: Value, hidden: Value) -> list[Value]:
        return [self.node.calculate("tanh", self.node.calculate("add", self._product(hidden), x))]

    def gru(self, x: Value, hidden: Value) -> list[Value]:
        do, both, last = self.node.calculate, slice(2 * self.size), slice(2 * self.size, None)
        for_gates, for_candidate = self.node.builder.split(x, -1, [2 * self.size, self.size])
        update, reset = self._gates(do("logistic", do("add", self._product(hidden, both), for_gates)))
        if self.node.attributes.get("linear_before_reset"):
            memory = do("multiply", self._product(hidden, last), reset)
        else:
            memory = self._product(do("multiply", hidden, reset), last)
        candidate = do("tanh", do("add", memory, for_candidate))
        return [do("add", do("multiply", do("subtract", hidden, candidate), update), candidate)]

    def lstm(self, x: Value, hidden: Value, cell: Value) -> list[Value]:
        do, peepholes = self.node.calculate, self.node.optional_constant(7, "peepholes")
        sums = self._gates(do("add", self._product(hidden), x))

        def gate(number: int, seen: Value) -> Value:
            """In ONNX's order: input, output, forget."""
            if not peepholes:
                return do("logistic", sums[number])
            weights = np.split(peepholes.real[self._direction], 3)[number]
            return do("logistic", do("add", do("multiply", seen, weights), sums[number]))

        cell = do("add", do("multiply", gate(2, cell), cell), do("multiply", gate(0, cell), do("tanh", sums[3])))
        return [do("multiply", do("tanh", cell), gate(1, cell)), cell]


def _unrolled(
    step: Callable[..., list[Value]], activations: Sequence[bytes], state_count: int, node: OnnxNode
) -> list[Value]:
    builder, settings = node.builder, node.attributes
    settings.ignore("hidden_size")  # The weights tell it.
    ways = {b"forward": [1], b"reverse": [-1], b"bidirectional": [1, -1]}[settings.get("direction", b"forward")]
    if list(settings.get("activations", ()))[: len(activations) * len(ways)] not in ([], [*activations] * len(ways)):
        raise Unsupported("other activations than the usual ones")
    # Axes of the input and the states: steps or directions, then the batch.
    swap = (1, 0, 2) if settings.get("layout") else (0, 1, 2)
    x = builder.transpose(node.plain(0), *swap)
    steps, batch = integer(1, _MOST_STEPS)("the number of steps", x.shape[0]), x.shape[1]
    if (lengths := node.optional_constant(4, "sequence lengths")) and (lengths.data != steps).any():
        raise Unsupported("sequences that are shorter than the input")
    sequences, last_states = [], []
    for direction, way in enumerate(ways):
        cell, outputs = _Cell(node, direction), []
        zeros = Constant(np.zeros((batch, cell.size), "float32")).as_value()
        states = [
            unstack(builder, builder.transpose(node.plain(position), *swap), 0)[direction]
            if node.given(position)
            else zeros
            for position in range(5, 5 + state_count)
        ]
        for row in unstack(builder, builder.dense(x, Constant(cell.weights), Constant(cell.bias), FLOAT32), 0)[::way]:
            states = step(cell, row, *states)
            outputs.append(states[0])
        sequences.append(stack(builder, outputs[::way], 0))
        last_states.append(states)
    y = stack(builder, sequences, 1)
    finals = (builder.transpose(stack(builder, own, 0), *swap) for own in zip(*last_states, strict=True))
    return [builder.transpose(y, 2, 0, 1, 3) if swap[0] else y, *finals]


HANDLERS: dict[str, Handler] = {
    "RNN": partial(_unrolled, _Cell.rnn, [b"Tanh"], 1),
    "GRU": partial(_unrolled, _Cell.gru, [b"Sigmoid", b"Tanh"], 1),
    "LSTM": partial(_unrolled, _Cell.lstm, [b"Sigmoid", b"Tanh", b"Tanh"], 2),
}
