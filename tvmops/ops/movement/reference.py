"""The operators that only move elements, in NumPy."""

import numpy as np

from tvmops.ops.movement.spec import Concatenate, Pad, Reshape, Slice, Transpose
from tvmops.reference import implementation


@implementation.register(Transpose)
def transpose(op: Transpose, x: np.ndarray) -> np.ndarray:
    return x.transpose(op.axes)


@implementation.register(Reshape)
def reshape(op: Reshape, x: np.ndarray) -> np.ndarray:
    return x.reshape(op.shape)


@implementation.register(Slice)
def sliced(op: Slice, x: np.ndarray) -> np.ndarray:
    return x.take(op.start + op.step * np.arange(op.count), op.axis)


@implementation.register(Concatenate)
def concatenate(op: Concatenate, *parts: np.ndarray) -> np.ndarray:
    return np.concatenate(parts, op.axis)


@implementation.register(Pad)
def pad(op: Pad, x: np.ndarray) -> np.ndarray:
    kept = tuple(slice(max(-before, 0), size - max(-after, 0)) for size, before, after in op.sides)
    amounts = [(max(before, 0), max(after, 0)) for _, before, after in op.sides]
    return np.pad(x[kept], amounts, constant_values=op.value) if amounts else x
