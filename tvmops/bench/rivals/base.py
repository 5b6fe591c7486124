"""What a benchmark needs from another library, and the layer in the terms that all of them share."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from tvmops.errors import InputError
from tvmops.ops import ActivatedImage, AnyConvolution, Conv2d, Convolution, GlobalAvgPool, Im2Col, ImageOperator, Quant
from tvmops.reference.windows import filters_last
from tvmops.tuning.timing import time_calls


class Declined(InputError):
    """A layer that a library does not have."""


class Problem(NamedTuple):
    """A layer and its data. Arrays have the operator's own shapes."""

    op: ImageOperator
    x: np.ndarray
    weights: np.ndarray | None
    bias: np.ndarray | None


def smallest_like(op: ImageOperator | None) -> Problem:
    """A layer of one element, whose time is that of a call."""
    one = np.ones((1, 1, 1, 1), "float32")
    if isinstance(op, Im2Col):
        return Problem(Im2Col(one.shape, kernel=1), one, None, None)
    return Problem(Conv2d(one.shape, out_channels=1, kernel=1), one, one, None)


class Rival(ABC):
    """One layer in one library, with its weights packed and in the layout that the library prefers."""

    # Whether the time of a call on a layer of one element, which is spent in Python, must be taken off.
    has_call_overhead: ClassVar[bool] = False

    @abstractmethod
    def __init__(self, problem: Problem, threads: int) -> None: ...

    @abstractmethod
    def call(self) -> None: ...

    @abstractmethod
    def output(self) -> np.ndarray | None:
        """The result of the last call, in NHWC. None for a yardstick that does not compute the layer."""

    def time(self, repeats: int) -> float:
        """Mean seconds of a whole call."""
        return time_calls(self.call, repeats)

    def kernel_seconds(self, call_seconds: float) -> float:
        """The part of an undisturbed call that is spent on the layer itself. Ends the timing."""
        return call_seconds


def clamped_operator(op: ImageOperator, *also: type[ActivatedImage]) -> ActivatedImage:
    """Refuses what a rival lacks as a single layer. All have convolutions and pooling, and some `also` others."""
    if not isinstance(op, ActivatedImage) or not isinstance(op, (Convolution, GlobalAvgPool, *also)):
        raise Declined(f"no {op.kind} layers")
    if op.dtype != "float32" and not isinstance(op.quant, Quant):
        raise Declined(f"no {'fixed point' if op.quant else op.dtype}")
    if op.activation and op.activation.bounds is None:
        raise Declined(f"no fused {op.activation.name}")
    return op


def real_bounds(op: ActivatedImage) -> tuple[float, float]:
    return (op.activation and op.activation.bounds) or (-np.inf, np.inf)


def transposed(array: np.ndarray, axes: str, wanted: str) -> np.ndarray:
    return np.ascontiguousarray(array.transpose([axes.index(axis) for axis in wanted]))


def weights_as(op: AnyConvolution, weights: np.ndarray | None, axes: str) -> np.ndarray:
    assert weights is not None
    return transposed(filters_last(op, weights), "HWIO", axes)


def bias_or_zeros(op: AnyConvolution, bias: np.ndarray | None) -> np.ndarray:
    return np.zeros(op.filters, op.bias_dtype) if bias is None else np.ascontiguousarray(bias, op.bias_dtype)
