"""The matrix product in NumPy."""

import numpy as np

from tvmops.ops.matmul.spec import MatMul
from tvmops.reference import implementation


@implementation.register(MatMul)
def matmul(op: MatMul, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return ((a.astype("float64") if op.is_float else a) @ b).astype(op.dtype)
