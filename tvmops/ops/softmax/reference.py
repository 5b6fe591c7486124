"""Softmax in NumPy."""

import numpy as np

from tvmops.ops.softmax.spec import Softmax
from tvmops.reference import implementation


@implementation.register(Softmax)
def softmax(op: Softmax, x: np.ndarray) -> np.ndarray:
    powers = np.exp(x.astype("float64") - x.max(op.axis, keepdims=True))
    return (powers / powers.sum(op.axis, keepdims=True)).astype(op.dtype)
