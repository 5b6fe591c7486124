"""Toom-Cook matrices for Winograd's F(outputs, taps) along one axis: y = output · ((weight · g) × (input · d))."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

# For each count of points, the ± pairs that gave the least rounding noise in a search over eighths. Zero joins
# them where the count is odd, and infinity is always one more point. Mirrored points also share their additions.
_PAIRS = {
    0: (),
    1: (),
    2: (1,),
    3: (1,),
    4: (0.375, 1.25),
    5: (0.625, 1.5),
    6: (0.25, 0.875, 1.75),
    7: (0.5, 1, 2),
    8: (0.25, 0.75, 1.125, 2),
    9: (0.375, 0.875, 1.25, 2),
}
_INTEGER_POINTS = (0, 1, -1, 2, -2)


class Transform(NamedTuple):
    input: np.ndarray  # (size, size)
    weight: np.ndarray  # (size, taps)
    output: np.ndarray  # (outputs, size)
    # Integer matrices give this multiple of the result.
    scale: int

    @property
    def size(self) -> int:
        return len(self.input)


@cache
def amplification(outputs: int, taps: int) -> float:
    """How many times the rounding noise of a float transform exceeds that of a plain sum, at the worst output.

    It is taken for the worst input, a wave whose frequency suits the rows of the input matrix. White noise gives less.
    """
    own = transform(outputs, taps, is_integer=False)
    waves = np.exp(1j * np.outer(np.arange(own.size), np.linspace(0, np.pi, 33)))
    energy = (own.weight**2).sum(axis=1, keepdims=True) * abs(own.input @ waves) ** 2
    return math.sqrt((own.output**2 @ energy).max() / taps)


def largest_size(is_integer: bool) -> int:
    return 1 + (len(_INTEGER_POINTS) if is_integer else max(_PAIRS))


def gain(matrix: np.ndarray) -> float:
    """The most by which a matrix enlarges a magnitude."""
    return float(abs(matrix).sum(axis=1).max())


def _polynomial(roots: Sequence[float]) -> list[float]:
    """Lowest power first. NumPy's own takes a tenth of the time that a cached build may."""
    coefficients = [1.0]
    for root in roots:
        coefficients = [low - root * high for low, high in zip([0, *coefficients], [*coefficients, 0], strict=True)]
    return coefficients


@cache
def transform(outputs: int, taps: int, is_integer: bool) -> Transform:
    count = outputs + taps - 2
    mirrored = [0.0] * (count % 2) + [sign * point for point in _PAIRS[count] for sign in (1, -1)]
    points = list(_INTEGER_POINTS[:count]) if is_integer else mirrored
    others = [[other for other in points if other != point] for point in points]
    data = np.array([*([*_polynomial(roots), 0] for roots in others), _polynomial(points)], "float64")
    weight = np.array([*([point**j for j in range(taps)] for point in points), np.eye(taps)[-1]], "float64")
    output = np.array([[*(point**i for point in points), i == outputs - 1] for i in range(outputs)], "float64")
    divisors = np.array([*(math.prod(p - q for q in roots) for p, roots in zip(points, others, strict=True)), 1])
    if not is_integer:
        return Transform(data, weight / divisors[:, None], output, 1)
    # The division moves to the end, where it is exact, and the weights stay small.
    scale = math.lcm(*map(int, divisors))
    return Transform(data, weight, output * (scale // divisors), scale)
