"""Activations that are fused into an operator."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from tvmops.errors import InputError
from tvmops.ops.fields import Fields, choice, is_sequence, parsed, real, refuse, text_keys
from tvmops.ops.functions import UNARY


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Activation(Fields):
    """A function from `functions.UNARY`, with its parameters `a` and `b`."""

    name: str = parsed(choice(*UNARY))
    a: float = parsed(real, 0.0)
    b: float = parsed(real, 0.0)

    def __init__(self, /, name: str = "identity", **parameters: Any) -> None:
        usual = UNARY[choice(*UNARY)("activation", name)].parameters
        for extra in parameters.keys() - usual.keys():
            raise InputError(f"activation {name!r} has no parameter {extra!r}; it takes {', '.join(usual) or 'none'}")
        super().__init__(name=name, **{**usual, **parameters})

    def _check(self) -> None:
        if self.bounds is None:
            if not (math.isfinite(self.a) and math.isfinite(self.b)):
                raise refuse(f"(a, b) of activation {self.name!r}", (self.a, self.b), "finite")
        elif self.bounds[0] > self.bounds[1] or self.bounds[0] == math.inf or self.bounds[1] == -math.inf:
            raise refuse("the activation's (min, max)", self.bounds, "a range that holds a finite number")

    def _given(self) -> dict[str, Any]:
        return {"name": self.name} | {parameter: getattr(self, parameter) for parameter in UNARY[self.name].parameters}

    @property
    def bounds(self) -> tuple[float, float] | None:
        """(min, max) if the function is a clamp, otherwise None."""
        clamp = UNARY[self.name].clamp
        return clamp(self.a, self.b) if clamp else None


def parse_activation(name: str, value: Any) -> Activation | None:
    if isinstance(value, str):
        value = Activation(value)
    elif isinstance(value, Mapping):
        value = Activation(**text_keys(name, value))
    elif is_sequence(value) and len(value) == 2:
        value = Activation("lu_bounded_relu", a=real(f"{name} max", value[1]), b=real(f"{name} min", value[0]))
    if not isinstance(value, Activation):
        raise refuse(name, value, "None, a name such as 'relu', a (min, max) clamp or an Activation")
    return None if value.name == "identity" else value
