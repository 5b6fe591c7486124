"""A whole model that Python calls, with inputs by name and of other shapes."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tvmops.errors import InputError
from tvmops.graph.nodes import Graph
from tvmops.ops.arguments import as_array
from tvmops.records.lookup import Choice
from tvmops.runtime.device_arrays import ARRAYS
from tvmops.runtime.network import Network
from tvmops.targets import Target

# Each holds its own packed weights.
_KEPT_SHAPES = 4


class ModelNetwork(Network):
    def __init__(
        self, graph: Graph, target: Target, threads: int, choices: Sequence[Choice], build: Callable[[Graph], Network]
    ) -> None:
        super().__init__(graph, target, threads, choices)
        self._recipe = graph, target, threads, choices, build
        reshaped, self._shapes = graph.reshaped, tuple(port.shape for port in self.inputs)
        names, kept = [port.name for port in self.inputs], functools.lru_cache(_KEPT_SHAPES)
        self._for_shapes = reshaped and kept(lambda shapes: build(reshaped(dict(zip(names, shapes, strict=True)))))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is built again, with the same configs."""
        return type(self), self._recipe

    def _shape_of(self, x: Any, queue: Any) -> tuple[int, ...]:
        if self.target.api and (arrays := ARRAYS[self.target.api]).owns(x):
            return tuple(x.shape) if hasattr(x, "shape") else arrays(x, queue).take("input", x).shape
        return as_array("input", x).shape

    def __call__(self, *inputs: Any, out: Any = None, queue: Any = None) -> Any:
        """As for any network, or with one dict of inputs by name. For other shapes the model is built again."""
        if len(inputs) == 1 and isinstance(inputs[0], Mapping):
            names = [port.name for port in self.inputs]
            if set(inputs[0]) != set(names):
                raise InputError(f"the inputs are named {list(inputs[0])}, but must be {names}")
            inputs = tuple(inputs[0][name] for name in names)
        shapes = tuple(self._shape_of(x, queue) for x in inputs)
        if shapes == self._shapes or not self._for_shapes or list(map(len, shapes)) != list(map(len, self._shapes)):
            return super().__call__(*inputs, out=out, queue=queue)
        try:
            network = self._for_shapes(shapes)
        except InputError as error:
            port, shape = next(pair for pair in zip(self.inputs, shapes, strict=True) if pair[0].shape != pair[1])
            raise InputError(f"input {port.name!r} has shape {shape}, but must have {port.shape}: {error}") from None
        return network(*inputs, out=out, queue=queue)
