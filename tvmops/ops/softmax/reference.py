"""Softmax in NumPy."""

import numpy as np

from tvmops.ops.softmax.spec import Softmax
from tvmops.reference import implementation


@implementation.register(Softmax)
def softmax(op: Softmax, x: np.ndarray) -> np.ndarray:
    shifted = x.astype("float64") - x.max(op.axis, keepdims=True)
    logarithms = shifted - np.log(np.exp(shifted).sum(op.axis, keepdims=True))
    return (logarithms if op.is_logarithm else np.exp(logarithms)).astype(op.dtype)
