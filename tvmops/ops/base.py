"""What every operator declares, and how its definition and its reference are found."""

import dataclasses
import importlib
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self, TypeVar

from tvmops.errors import InputError
from tvmops.ops.fields import Fields
from tvmops.ops.views import View, check_size

Function = TypeVar("Function", bound=Callable[..., Any])
Kind = TypeVar("Kind", bound=type["Operator"])

OPERATORS: dict[str, type["Operator"]] = {}


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Operator(Fields):
    """Frozen data that says what to compute. It imports no TVM."""

    # Whether a model's tuning covers it. In a model, the others take their default config.
    is_tuned_in_models: ClassVar[bool] = False
    # Whether axis i of each output is axis i of the inputs, so that an output can lie in memory as they do.
    keeps_axes: ClassVar[bool] = False

    @cached_property
    def inputs(self) -> tuple[View, ...]:
        """The tensors that each run reads, as a caller passes them."""
        raise NotImplementedError

    @property
    def parameters(self) -> Mapping[str, View]:
        """The "weights" and the "bias", if it has them. They are packed once."""
        return {}

    @cached_property
    def outputs(self) -> tuple[View, ...]:
        raise NotImplementedError

    @property
    def arguments(self) -> dict[str, View]:
        """The inputs and then the parameters, by the names that messages give them."""
        inputs = {"x" if len(self.inputs) == 1 else f"input{index}": view for index, view in enumerate(self.inputs)}
        return {**inputs, **self.parameters}

    @cached_property
    def output_shape(self) -> tuple[int, ...]:
        return self.outputs[0].shape

    @property
    def kind(self) -> str:
        """The class of layer under which reports list this operator."""
        return type(self).__name__.lower()

    @property
    def flop(self) -> int:
        """Multiplications and additions of the plain definition."""
        return 0

    @property
    def traffic(self) -> int:
        """Bytes that any kernel must read or write."""
        return sum(view.elements * view.itemsize for view in (*self.inputs, *self.parameters.values(), *self.outputs))

    def _check(self) -> None:
        for side, views in (("input", self.inputs), ("output", self.outputs)):
            for view in views:
                check_size(f"the {side}", view.span)

    def with_strides(self, inputs: Sequence[View], outputs: Sequence[View]) -> Self | None:
        """The operator whose kernels take tensors that lie like these, or None. The generic schedules take any."""
        return self

    def as_view(self, x: View) -> View | None:
        """The output as another view of the input's buffer, if it is one."""
        return None

    def tuning_form(self) -> Self:
        """The operator that stands in a tuning log for all that have the same configs and speed."""
        return self

    def to_dict(self) -> dict[str, Any]:
        return {"op": type(self).__name__} | super().to_dict()

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        return cls(**fields)


def operator(kind: Kind) -> Kind:
    """Makes a subclass of `Operator` frozen data, and registers it under its name."""
    OPERATORS[kind.__name__] = dataclasses.dataclass(frozen=True, init=False, repr=False)(kind)
    return kind


class Dispatch:
    """A function with one implementation for each class of operator. No class inherits one.

    For an operator in `FAMILY/spec.py`, they are looked for in `FAMILY/<module>.py`, which is imported on first use.
    """

    def __init__(self, what: str, module: str) -> None:
        self._what, self._module = what, module
        self._functions: dict[type, Callable[..., Any]] = {}

    def register(self, *kinds: type[Operator]) -> Callable[[Function], Function]:
        def add(function: Function) -> Function:
            self._functions |= dict.fromkeys(kinds, function)
            return function

        return add

    def __call__(self, op: Operator, *arguments: Any) -> Any:
        family, _, module = type(op).__module__.rpartition(".")
        if type(op) not in self._functions and module == "spec":
            importlib.import_module(f"{family}.{self._module}")
        if type(op) not in self._functions:
            raise InputError(f"{type(op).__name__} has no {self._what}")
        return self._functions[type(op)](op, *arguments)
