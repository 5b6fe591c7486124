"""Takes the arrays that users pass, and checks weights and bias against their operator."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tvmops.errors import InputError
from tvmops.ops import AnyConvolution, Conv2d, Image, Operator, Quant
from tvmops.ops.fields import INT32_MAX, refuse
from tvmops.ops.views import View

OVERFLOW = "with these weights and bias, some input would overflow the int32 accumulator"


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


def named_arguments(op: Operator, in_order: Sequence[Any], by_name: Mapping[str, Any]) -> dict[str, Any]:
    """A value, or None, for each of `op.arguments`."""
    names = list(check_operator(op).arguments)
    others = [*in_order[len(names) :], *(value for name, value in by_name.items() if name not in names)]
    if any(value is not None for value in others):
        raise InputError(f"{type(op).__name__} takes {', '.join(names)}, and no more")
    return dict.fromkeys(names) | dict(zip(names, in_order, strict=False)) | dict(by_name)


def take_parameters(op: Operator, weights: Any, bias: Any) -> Parameters:
    if not check_operator(op).parameters:
        if weights is not None or bias is not None:
            raise InputError(f"{type(op).__name__} takes no weights or bias")
        return Parameters(op)
    if weights is None:
        wanted = op.parameters["weights"]
        raise InputError(f"weights are missing; they must be {wanted.dtype} of shape {wanted.shape}")
    weights, axes = as_array("weights", weights), ""
    if isinstance(op, AnyConvolution):
        op = op.replace(weight_dtype="int8") if (op.dtype, weights.dtype) == ("uint8", "int8") else op
        axes = f" ({op.weight_axes if len(op.weight_shape) == 4 else 'height, width, output channels'})"
    weights = checked_copy("weights", weights, op.parameters["weights"], axes)
    if bias is not None:
        bias = checked_copy("bias", as_array("bias", bias), op.parameters["bias"], " (output channels)")
    if isinstance(op, Conv2d) and op.can_be_sparse:
        op = op.replace(sparsity=1 - np.count_nonzero(weights) / weights.size)
        # Rounded, so that like weights share one cached kernel.
        op = op.replace(sparsity=op.coarse_sparsity)
    if isinstance(op, AnyConvolution):
        _check_accumulator(op, weights, bias)
    return Parameters(op, weights, bias)


def checked_copy(name: str, array: np.ndarray, wanted: View, axes: str = "") -> np.ndarray:
    if array.shape != wanted.shape:
        raise InputError(f"{name} has shape {array.shape}, but must have {wanted.shape}{axes}")
    check_dtype(name, array, wanted.dtype)
    return np.array(array, order="C")


def _check_accumulator(op: AnyConvolution, weights: np.ndarray, bias: np.ndarray | None) -> None:
    """The test that packing makes on the device, made here so that an export for another machine fails at once."""
    if not isinstance(op.quant, Quant):
        return
    limits = np.iinfo(op.dtype)
    low, high = (limit - op.quant.input_zero_point for limit in (limits.min, limits.max))
    centred = (weights.astype("int16") - op.quant.weight_zero_point).reshape(*op.weight_extents.values())
    reduced = tuple(index for index, axis in enumerate(op.weight_extents) if axis not in "GO")
    positive, negative = (part(centred, 0).sum(reduced, "int64").ravel() for part in (np.maximum, np.minimum))
    extremes = np.array([positive * high + negative * low, positive * low + negative * high])
    extremes += 0 if bias is None else bias
    for side, channel in np.argwhere((extremes > INT32_MAX) | (extremes < -INT32_MAX - 1)):
        raise InputError(f"{OVERFLOW}: output channel {channel} can reach {extremes[side, channel]:,}")
