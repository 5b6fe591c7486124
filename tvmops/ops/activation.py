"""Activations that are fused into an operator."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from tvmops.errors import InputError
from tvmops.ops.fields import Fields, choice, is_sequence, parsed, real, refuse, text_keys

# The parameters that each function takes, with the values that make it the usual function of that name.
PARAMETERS: dict[str, dict[str, float]] = {
    "identity": {},
    "relu": {},
    "relu6": {},
    "bounded_relu": {"a": 6.0},
    "lu_bounded_relu": {"a": 6.0, "b": 0.0},
    "linear": {"a": 1.0, "b": 0.0},
    "leaky_relu": {"a": 0.01},
    "soft_relu": {},
    "elu": {"a": 1.0},
    "logistic": {},
    "tanh": {"a": 1.0, "b": 1.0},
    "abs": {},
    "square": {},
    "sqrt": {},
    "hard_swish": {},
    "hard_sigmoid": {"a": 1 / 6, "b": 0.5},
    "swish": {"a": 1.0},
    "gelu": {},
}


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Activation(Fields):
    """A function from `PARAMETERS`, with its parameters `a` and `b`."""

    name: str = parsed(choice(*PARAMETERS))
    a: float = parsed(real, 0.0)
    b: float = parsed(real, 0.0)

    def __init__(self, /, name: str = "identity", **parameters: Any) -> None:
        usual = PARAMETERS[choice(*PARAMETERS)("activation", name)]
        for extra in parameters.keys() - usual.keys():
            raise InputError(f"activation {name!r} has no parameter {extra!r}; it takes {', '.join(usual) or 'none'}")
        super().__init__(name=name, **usual | parameters)

    def _check(self) -> None:
        if self.bounds is None:
            if not (math.isfinite(self.a) and math.isfinite(self.b)):
                raise refuse(f"(a, b) of activation {self.name!r}", (self.a, self.b), "finite")
        elif self.bounds[0] > self.bounds[1] or self.bounds[0] == math.inf or self.bounds[1] == -math.inf:
            raise refuse("the activation's (min, max)", self.bounds, "a range that holds a finite number")

    def _given(self) -> dict[str, Any]:
        return {"name": self.name} | {parameter: getattr(self, parameter) for parameter in PARAMETERS[self.name]}

    @property
    def bounds(self) -> tuple[float, float] | None:
        """(min, max) if the function is a clamp, otherwise None."""
        return {
            "identity": (-math.inf, math.inf),
            "relu": (0.0, math.inf),
            "relu6": (0.0, 6.0),
            "bounded_relu": (0.0, self.a),
            "lu_bounded_relu": (self.b, self.a),
        }.get(self.name)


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
