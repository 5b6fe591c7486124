"""A config: an algorithm and the values of its knobs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tvmops.errors import InputError


@dataclass(frozen=True, init=False, repr=False)
class Config:
    """For example `Config("direct", pixels=6, vectors=2, ...)`. Every knob is an integer."""

    algorithm: str
    knobs: tuple[tuple[str, int], ...]

    def __init__(self, algorithm: str, **knobs: int) -> None:
        object.__setattr__(self, "algorithm", algorithm)
        object.__setattr__(self, "knobs", tuple(sorted(knobs.items())))

    def __getitem__(self, knob: str) -> int:
        return dict(self.knobs)[knob]

    def to_dict(self) -> dict[str, Any]:
        return {"algorithm": self.algorithm, **dict(self.knobs)}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Config":
        knobs = {name: value for name, value in data.items() if name != "algorithm"}
        if not isinstance(data.get("algorithm"), str) or any(type(value) is not int for value in knobs.values()):
            raise InputError(f"config is {data!r}, but must have an 'algorithm' name and integer knobs")
        return cls(data["algorithm"], **knobs)

    def __str__(self) -> str:
        return " ".join([self.algorithm, *(f"{name}={value}" for name, value in self.knobs)])

    def __repr__(self) -> str:
        return f"Config({', '.join([repr(self.algorithm), *(f'{name}={value}' for name, value in self.knobs)])})"
