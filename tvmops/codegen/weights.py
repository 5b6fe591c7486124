"""Takes the arrays that users pass, and checks weights and bias against their operator."""

from typing import Any, NamedTuple

import numpy as np

from tvmops.codegen.status import Status
from tvmops.errors import InputError
from tvmops.ops import Conv2d, Convolution, Image, Operator, Quant
from tvmops.ops.fields import INT32_MAX, refuse


class Parameters(NamedTuple):
    """An operator, adjusted to what its weights show, with private contiguous copies of them and the bias."""

    op: Operator
    weights: np.ndarray | None = None
    bias: np.ndarray | None = None


def exportable(name: str, value: Any) -> Any:
    """PyTorch does not hand out a tensor that records gradients, and hands out a lazy negation without its sign."""
    if hasattr(value, "is_neg") and value.is_neg():
        raise InputError(f"{name} is a view that PyTorch negates lazily; pass {name}.resolve_neg()")
    return value.detach() if getattr(value, "requires_grad", False) else value


def as_array(name: str, value: Any) -> np.ndarray:
    """A NumPy or DLPack array as a NumPy one, without a copy."""
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    if not hasattr(value, "__dlpack__"):
        raise InputError(f"{name} is a {type(value).__name__}, but must be a NumPy or DLPack array")
    value = exportable(name, value)
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of a NumPy dtype in the CPU's memory: {error}") from None


def wide_shape(image: Image) -> tuple[int, ...]:
    """The shape of an array that holds the gaps between channels too."""
    return image.in_layout_order(image.batch, image.height, image.width, image.channel_stride)


def check_dtype(name: str, array: np.ndarray, dtype: str) -> None:
    if array.dtype != dtype:
        raise InputError(f"{name} has dtype {array.dtype}, but must be {dtype}; convert it with .astype({dtype!r})")


def check_operator(op: object) -> Operator:
    if not isinstance(op, Operator):
        raise refuse("op", op, "an operator such as tvmops.Conv2d(...)")
    return op


def take_parameters(op: Operator, weights: Any, bias: Any) -> Parameters:
    if not isinstance(check_operator(op), Convolution):
        if weights is not None or bias is not None:
            raise InputError(f"{type(op).__name__} takes no weights or bias")
        return Parameters(op)
    assert isinstance(op, Convolution)
    if weights is None:
        raise InputError(f"weights are missing; they must be {op.weights_dtype} of shape {op.weight_shape}")
    weights = as_array("weights", weights)
    if op.dtype == "uint8" and weights.dtype == "int8":
        op = op.replace(weight_dtype="int8")
    axes = op.weight_axes if isinstance(op, Conv2d) else "height, width, output channels"
    weights = _checked_copy("weights", weights, op.weights_dtype, op.weight_shape, axes)
    if bias is not None:
        bias = _checked_copy("bias", as_array("bias", bias), op.bias_dtype, (op.filters,), "output channels")
    if isinstance(op, Conv2d) and op.can_be_sparse:
        op = op.replace(sparsity=1 - np.count_nonzero(weights) / weights.size)
        # Rounded, so that like weights share one cached kernel.
        op = op.replace(sparsity=op.coarse_sparsity)
    _check_accumulator(op, weights, bias)
    return Parameters(op, weights, bias)


def _checked_copy(name: str, array: np.ndarray, dtype: str, shape: tuple[int, ...], axes: str) -> np.ndarray:
    if array.shape != shape:
        raise InputError(f"{name} has shape {array.shape}, but must have {shape} ({axes})")
    check_dtype(name, array, dtype)
    return np.array(array, order="C")


def _check_accumulator(op: Convolution, weights: np.ndarray, bias: np.ndarray | None) -> None:
    """The test that packing makes on the device, made here so that an export for another machine fails at once."""
    if not isinstance(op.quant, Quant):
        return
    limits = np.iinfo(op.dtype)
    low, high = (limit - op.quant.input_zero_point for limit in (limits.min, limits.max))
    centred = (weights.astype("int16") - op.quant.weight_zero_point).reshape(*op.weight_extents.values())
    reduced = tuple(index for index, axis in enumerate(op.weight_axes) if axis != "O")
    positive, negative = (part(centred, 0).sum(reduced, "int64") for part in (np.maximum, np.minimum))
    extremes = np.array([positive * high + negative * low, positive * low + negative * high])
    extremes += 0 if bias is None else bias
    for side, channel in np.argwhere((extremes > INT32_MAX) | (extremes < -INT32_MAX - 1)):
        raise InputError(f"{Status.OVERFLOW.meaning}: output channel {channel} can reach {extremes[side, channel]:,}")
