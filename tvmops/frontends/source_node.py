"""A node as its file has it. It notes what its handler reads, so that nothing in it can be ignored by accident."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tvmops.frontends.arithmetic import calculate
from tvmops.frontends.builder import Builder
from tvmops.frontends.values import Constant, Operand, Unsupported, Value, constant_of, value_of
from tvmops.graph.tensors import Number


class Attributes:
    """ONNX's attributes, or TFLite's options."""

    def __init__(self, values: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
        self._values, self._defaults, self._read = values, defaults, set[str]()

    def get(self, name: str, default: Any = None) -> Any:
        self._read.add(name)
        return self._values.get(name, default)

    def __getitem__(self, name: str) -> Any:
        self._read.add(name)
        return self._values[name]

    def ignore(self, *names: str) -> None:
        """For those that cannot change the result."""
        self._read.update(names)

    def refuse_unread(self, what: str) -> None:
        for name, value in self._values.items():
            if name not in self._read and not (name in self._defaults and np.array_equal(value, self._defaults[name])):
                raise Unsupported(f"{what} {name!r}")


@dataclasses.dataclass
class SourceNode:
    builder: Builder
    inputs: Sequence[Operand | None]
    attributes: Attributes
    result: Number  # what the output is, or is about to be, quantized to; or float32
    raw: Collection[int]  # the computed inputs that are integers or booleans, and stand for no real numbers

    def __post_init__(self) -> None:
        self._read: set[int] = set()

    def given(self, position: int) -> Operand | None:
        self._read.add(position)
        return self.inputs[position] if position < len(self.inputs) else None

    def operand(self, position: int) -> Operand:
        if (operand := self.given(position)) is None:
            raise ValueError("a node lacks one of its inputs")
        return operand

    @property
    def x(self) -> Value:
        return value_of(self.operand(0))

    def plain(self, position: int) -> Value:
        """An input as the model's arithmetic sees it: in float32, or as integers or booleans without a scale."""
        x = self.operand(position)
        if isinstance(x, Constant):
            return (x if x.scale is None else Constant(x.real)).as_value()
        return x._replace(number=Number(x.number.dtype)) if position in self.raw else self.builder.convert(x)

    @property
    def plain_inputs(self) -> list[Value]:
        return list(map(self.plain, range(len(self.inputs))))

    def calculate(self, function: str, *operands: Any) -> Value:
        return calculate(self.builder, function, *operands)

    @property
    def parts(self) -> list[Value]:
        """All inputs, without the empty ones."""
        return [value_of(part) for part in map(self.operand, range(len(self.inputs))) if 0 not in part.shape]

    def constant(self, position: int, what: str) -> Constant:
        return constant_of(self.operand(position), what)

    def optional_constant(self, position: int, what: str) -> Constant | None:
        return self.constant(position, what) if self.given(position) else None

    def refuse_unread(self, attribute: str, input_names: Sequence[str] = ()) -> None:
        self.attributes.refuse_unread(attribute)
        for position, operand in enumerate(self.inputs):
            if operand is not None and position not in self._read:
                raise Unsupported(f"the input {input_names[position] if position < len(input_names) else position!r}")
