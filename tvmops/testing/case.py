"""What testers, the tuner and exports check a kernel with."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from tvmops.errors import CheckError, InputError
from tvmops.ops import Operator
from tvmops.ops.arguments import as_array
from tvmops.schedules.config import Config


class Case(ABC):
    """Seeded data for `op`, with the reference's answer. `input` is the one flat buffer that a device is sent."""

    input: np.ndarray

    def __init__(self, op: Operator, seed: int, weights: np.ndarray | None, bias: np.ndarray | None, data: str) -> None:
        self.op, self.seed, self.weights, self.bias, self._data = op, seed, weights, bias, data

    @property
    @abstractmethod
    def inputs(self) -> list[np.ndarray]:
        """The arrays in `input`."""

    @abstractmethod
    def poisoned_output(self) -> np.ndarray:
        """A flat output buffer in which no element is right."""

    @abstractmethod
    def flat_output(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        """`poisoned_output`, once a kernel has written these."""

    @abstractmethod
    def check(self, flat_output: np.ndarray, config: Config | None) -> None:
        """Raises CheckError unless every output is right."""

    def resized(self, batch: int, height: int, width: int) -> Self:
        """Fresh input of another shape, for the same weights, scales and clamps."""
        raise InputError(f"a {type(self.op).__name__} has no batch, height and width to change")

    def check_function(self, kernel: Callable[..., Any]) -> None:
        """For a kernel that takes what `reference.compute` does. It gets contiguous copies."""
        arrays = [*self.inputs, *(getattr(self, name) for name in self.op.parameters)]
        result = kernel(self.op, *(None if array is None else array.copy() for array in arrays))
        outputs = [
            as_array("the kernel's output", y) for y in (result if isinstance(result, list | tuple) else [result])
        ]
        found, wanted = (", ".join(f"{y.dtype} {y.shape}" for y in side) for side in (outputs, self.op.outputs))
        if found != wanted:
            raise CheckError(self.describe(f"the kernel gives {found}, but must give {wanted}", None))
        self.check(self.flat_output(outputs), None)

    def describe(self, problem: str, config: Config | None) -> str:
        """A failure's message, with what it takes to repeat it."""
        details = {"operator": self.op, "config": config, "seed": f"{self.seed} ({self._data} data)"}
        return problem + "".join(f"\n  {name}: {value}" for name, value in details.items() if value is not None)
