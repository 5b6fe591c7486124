"""What each operator computes, in NumPy. It shares no arithmetic with the kernels that it checks."""

from collections.abc import Iterator

import numpy as np

from tvmops.errors import InputError
from tvmops.ops import Activated, Convolution, GlobalAvgPool, Im2Col, Operator, Quant
from tvmops.reference.activations import activate
from tvmops.reference.convolution import convolve
from tvmops.reference.im2col import im2col
from tvmops.reference.layers import compute_layer
from tvmops.reference.quantization import to_integers
from tvmops.reference.windows import bands, channels_last

__all__ = ["accumulate", "activate", "compute", "finish"]


def compute(
    op: Operator, x: np.ndarray, weights: np.ndarray | None = None, bias: np.ndarray | None = None
) -> np.ndarray:
    """The output for `x` of `op.input_shape`. Floats are computed in float64 and rounded once."""
    check_array("x", x, op.input_shape, op.dtype)
    if isinstance(op, Im2Col):
        return im2col(op, channels_last(x, op.layout))
    if not isinstance(op, Convolution | GlobalAvgPool):
        return compute_layer(op, x)
    output = np.empty(op.output_shape, op.dtype)
    for rows, sums in _banded_sums(op, x, weights, bias):
        channels_last(output, op.output.layout)[:, rows] = _finish(op, sums)
    return output


def accumulate(
    op: Activated, x: np.ndarray, weights: np.ndarray | None = None, bias: np.ndarray | None = None
) -> np.ndarray:
    """The values before requantization and activation, in the output's shape: int64, or rounded to float32."""
    check_array("x", x, op.input_shape, op.dtype)
    output = np.empty(op.output_shape, "float32" if op.is_float else "int64")
    for rows, sums in _banded_sums(op, x, weights, bias):
        channels_last(output, op.output.layout)[:, rows] = sums
    return output


def finish(op: Activated, sums: np.ndarray) -> np.ndarray:
    """The output for the result of `accumulate`."""
    output = np.empty(op.output_shape, op.dtype)
    source, destination = (channels_last(array, op.output.layout) for array in (sums, output))
    for rows in bands(op.output.height, sums.size):
        destination[:, rows] = _finish(op, source[:, rows])
    return output


def check_array(name: str, array: np.ndarray | None, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    if not isinstance(array, np.ndarray) or array.shape != shape or array.dtype != dtype:
        given = f"{array.dtype} of shape {array.shape}" if isinstance(array, np.ndarray) else type(array).__name__
        raise InputError(f"{name} is {given}, but must be a {dtype} array of shape {shape}")
    return array


def _banded_sums(
    op: Activated, x: np.ndarray, weights: np.ndarray | None, bias: np.ndarray | None
) -> Iterator[tuple[slice, np.ndarray]]:
    x = channels_last(x, op.layout)
    if isinstance(op, Convolution):
        bias = np.zeros(op.filters, op.bias_dtype) if bias is None else bias
        yield from convolve(
            op,
            x,
            check_array("weights", weights, op.weight_shape, op.weights_dtype),
            check_array("bias", bias, (op.filters,), op.bias_dtype),
        )
    elif not isinstance(op, GlobalAvgPool):
        raise InputError(f"{op} is neither a convolution nor a global average, so it has no sums")
    elif isinstance(op.quant, Quant):
        yield slice(1), x.sum((1, 2), "int64", keepdims=True) - op.quant.input_zero_point * op.input.pixels
    else:
        yield slice(1), x.mean((1, 2), "float64", keepdims=True)


def _finish(op: Activated, sums: np.ndarray) -> np.ndarray:
    if not op.is_float:
        return to_integers(op, sums)
    with np.errstate(over="ignore"):
        return activate(op.activation, sums).astype(op.dtype)
