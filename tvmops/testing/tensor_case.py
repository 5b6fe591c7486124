"""One run of any operator, on plain random data."""

from collections.abc import Sequence

import numpy as np

from tvmops.errors import CheckError
from tvmops.ops import Operator, View
from tvmops.ops.custom.spec import Custom
from tvmops.reference import compute_all
from tvmops.runtime.devices.flat import Flat
from tvmops.schedules.config import Config
from tvmops.testing.case import Case
from tvmops.testing.differences import distance, largest_of
from tvmops.testing.tolerance import SIGNED_ERROR

# Shares of the largest finite output. The built-in layers sum few terms, and a user's own may sum many.
LAYER_ERROR = {"float32": 2e-6, "float16": 1e-3}
_OWN_ERROR = SIGNED_ERROR | {"float64": 1e-12}


def random_array(view: View, rng: np.random.Generator) -> np.ndarray:
    """Normal floats, and integers over their whole range."""
    if view.dtype.startswith("float"):
        return np.asarray(rng.standard_normal(view.shape), view.dtype)
    return np.asarray(
        rng.integers(2 if view.dtype == "bool" else 256**view.itemsize, size=view.shape, dtype="uint64")
    ).astype(view.dtype)


class TensorCase(Case):
    """Integers must equal the reference's. `inputs`, `weights` and `bias` replace the drawn ones."""

    def __init__(
        self,
        op: Operator,
        seed: int = 0,
        *,
        inputs: Sequence[np.ndarray] | None = None,
        weights: np.ndarray | None = None,
        bias: np.ndarray | None = None,
        has_bias: bool = True,
    ) -> None:
        rng, inputs = np.random.default_rng(seed), op.example if inputs is None and isinstance(op, Custom) else inputs
        drawn = {name: random_array(view, rng) for name, view in op.parameters.items() if name != "bias" or has_bias}
        weights, bias = (drawn.get(name) if x is None else x for name, x in (("weights", weights), ("bias", bias)))
        super().__init__(op, seed, weights, bias, "random" if inputs is None else "given")
        self._inputs = [random_array(view, rng) for view in op.inputs] if inputs is None else list(inputs)
        self._expected = compute_all(op, *self._inputs, weights=weights, bias=bias)
        self.input, self._results = Flat(op.inputs).holding(self._inputs), Flat(op.outputs)

    @property
    def inputs(self) -> list[np.ndarray]:
        return self._inputs

    def poisoned_output(self) -> np.ndarray:
        def wrong(y: np.ndarray) -> np.ndarray:
            return np.where(np.isnan(y), 1, np.nan) if y.dtype.kind == "f" else ~y if y.dtype == bool else y ^ 0x55

        return self.flat_output(list(map(wrong, self._expected)))

    def flat_output(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        return self._results.holding(outputs)

    def check(self, flat_output: np.ndarray, config: Config | None) -> None:
        is_built_in = type(self.op).__module__.startswith("tvmops.") and not isinstance(self.op, Custom)
        errors, outputs = LAYER_ERROR if is_built_in else _OWN_ERROR, self._results.arrays(flat_output)
        for number, (found, expected) in enumerate(zip(outputs, self._expected, strict=True)):
            if expected.dtype.kind == "f":
                wrong = distance(found, expected).reshape(found.shape) > errors[found.dtype.name] * (
                    largest_of(expected) or 1
                )
            else:
                wrong = found != expected
            if wrong.any():
                index = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
                name = f"output{number if len(outputs) > 1 else ''}{list(index)}"
                problem = f"{name} is {found[index]!s}, but the reference is {expected[index]!s}"
                raise CheckError(
                    self.describe(f"{problem}; {wrong.sum():,} of {wrong.size:,} outputs are wrong", config)
                )
