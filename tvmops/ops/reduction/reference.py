"""The reductions in NumPy."""

import numpy as np

from tvmops.ops.reduction.spec import Normalize, Rank, Reduce
from tvmops.reference import implementation


@implementation.register(Reduce)
def reduce(op: Reduce, x: np.ndarray) -> np.ndarray:
    function = getattr(np, "prod" if op.function == "product" else op.function)
    return function(x.astype("float64") if op.is_float else x, op.axes, keepdims=True).astype(op.dtype)


@implementation.register(Normalize)
def normalize(op: Normalize, x: np.ndarray) -> np.ndarray:
    centred = x - x.mean(op.axes, "float64", keepdims=True) * op.is_centred
    return (centred / np.sqrt(np.mean(centred**2, op.axes, keepdims=True) + op.epsilon)).astype(op.dtype)


@implementation.register(Rank)
def rank(op: Rank, x: np.ndarray) -> np.ndarray:
    (axis,) = op.axes
    x = np.flip(x, axis) if op.prefers_last else x
    if op.best == 1:
        positions = (np.argmin if op.takes_least else np.argmax)(x, axis, keepdims=True)
    else:
        key = x if op.takes_least else -x if op.is_float else ~x
        positions = np.lexsort((key, x == x), axis).take(range(op.best), axis)
    return (op.count - 1 - positions if op.prefers_last else positions).astype(op.output_dtype)
