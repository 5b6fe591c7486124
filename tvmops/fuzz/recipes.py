"""A random graph in terms that belong to neither file format, and the smaller graphs that it shrinks to."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]
# ONNX and TFLite name these operators alike.
BINARY_NAMES = {"add": "Add", "subtract": "Sub", "multiply": "Mul"}


class Form(NamedTuple):
    """How a graph is written."""

    format: str  # "onnx" or "tflite"
    dtype: str
    style: str = ""  # for 8-bit ONNX, "QDQ" or "QOperator"; for 8-bit TFLite, "float edges" or none

    def __str__(self) -> str:
        return " ".join(filter(None, self))


class Step(NamedTuple):
    """One operator. `inputs` are the numbers of earlier steps, and `seed` draws its weights."""

    kind: str
    inputs: tuple[int, ...]
    shape: Shape
    settings: dict[str, Any]
    seed: int

    def weights(self, *shapes: Shape) -> list[np.ndarray]:
        """Scaled so that a sum over all axes but the first keeps the size of its inputs."""
        rng = np.random.default_rng(self.seed)
        return [rng.standard_normal(shape, "float32") / math.sqrt(math.prod(shape[1:])) for shape in shapes]

    def operand(self) -> np.ndarray:
        """The constant side of a binary operator."""
        return np.random.default_rng(self.seed).standard_normal(self.settings["constant"], "float32")

    def typical_input(self) -> np.ndarray:
        return np.random.default_rng(self.seed).standard_normal(self.shape, "float32")


@dataclasses.dataclass(frozen=True)
class Recipe:
    form: Form
    steps: Sequence[Step]
    outputs: Sequence[int]

    def __str__(self) -> str:
        lines = [str(self.form)]
        for number, (kind, inputs, shape, settings, _) in enumerate(self.steps):
            arguments = [*(f"t{x}" for x in inputs), *(f"{name}={value}" for name, value in settings.items())]
            lines.append(f"t{number} = {kind}({', '.join(arguments)}) -> {list(shape)}")
        return "\n  ".join([*lines, "outputs: " + ", ".join(f"t{x}" for x in self.outputs)])

    def pruned(self) -> "Recipe":
        """Without the steps that no output depends on."""
        needed = set(self.outputs)
        for number in reversed(range(len(self.steps))):
            needed.update(self.steps[number].inputs if number in needed else ())
        numbers = {old: new for new, old in enumerate(sorted(needed))}
        steps = [self.steps[old]._replace(inputs=tuple(numbers[x] for x in self.steps[old].inputs)) for old in numbers]
        return Recipe(self.form, steps, list(dict.fromkeys(numbers[x] for x in self.outputs)))

    def smaller(self) -> Iterator["Recipe"]:
        """Graphs with fewer operators or outputs, the boldest cuts first."""
        operators = [number for number, step in enumerate(self.steps) if step.inputs]
        options: list[tuple[Sequence[Step], Sequence[int]]] = [(self.steps, [number]) for number in operators]
        options += [(self.steps, [x for x in self.outputs if x != dropped]) for dropped in self.outputs]
        for number in reversed(operators):
            step = self.steps[number]
            fresh = step._replace(kind="input", inputs=(), settings={})
            options.append(([*self.steps[:number], fresh, *self.steps[number + 1 :]], self.outputs))
            for source in (x for x in step.inputs if self.steps[x].shape == step.shape):
                rewired = [s._replace(inputs=tuple(source if x == number else x for x in s.inputs)) for s in self.steps]
                options.append((rewired, self.outputs))
        for steps, outputs in options:
            recipe = Recipe(self.form, steps, [x for x in outputs if steps[x].inputs]).pruned()
            if recipe.outputs and recipe.size < self.size:
                yield recipe

    @property
    def size(self) -> int:
        return sum(bool(step.inputs) for step in self.steps) + len(self.outputs)
