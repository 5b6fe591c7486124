"""What each operator computes, in NumPy. It shares no arithmetic with the definitions and kernels that it checks.

Each family's own code is in `ops/FAMILY/reference.py`. Floats are computed in float64 and rounded once.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tvmops.errors import InputError
from tvmops.ops import ActivatedImage, Operator
from tvmops.ops.arguments import named_arguments
from tvmops.ops.base import Dispatch
from tvmops.reference.activations import activate
from tvmops.reference.quantization import to_integers
from tvmops.reference.windows import bands, channels_last

__all__ = ["accumulate", "activate", "compute", "finish"]

# implementation(op, *inputs, *parameters) is the output, or a list of them.
implementation = Dispatch("reference", "reference")
# banded_sums(op, x, *parameters) takes NHWC, and yields bands of output rows with their NHWC sums.
banded_sums = Dispatch("sums, which only convolutions and global averages have", "reference")


def compute(op: Operator, x: np.ndarray, *others: np.ndarray | None, **parameters: np.ndarray | None) -> Any:
    """The output, or a tuple of them. The inputs are followed by `weights` and `bias`, where the operator has those."""
    outputs = compute_all(op, x, *others, **parameters)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def compute_all(op: Operator, *arrays: np.ndarray | None, **parameters: np.ndarray | None) -> list[np.ndarray]:
    with np.errstate(all="ignore"):
        outputs = implementation(op, *_arguments(op, arrays, parameters))
    return list(map(np.asarray, outputs if isinstance(outputs, list) else [outputs]))


def accumulate(
    op: ActivatedImage, x: np.ndarray, weights: np.ndarray | None = None, bias: np.ndarray | None = None
) -> np.ndarray:
    """The values before requantization and activation, in the output's shape: int64, or rounded to float32."""
    x, *parameters = _arguments(op, (x, weights, bias), {})
    output = np.empty(op.output_shape, "float32" if op.is_float else "int64")
    for rows, sums in banded_sums(op, channels_last(x, op.layout), *parameters):
        channels_last(output, op.output.layout)[:, rows] = sums
    return output


def finish(op: ActivatedImage, sums: np.ndarray) -> np.ndarray:
    """The output for the result of `accumulate`."""
    source = channels_last(sums, op.output.layout)
    return _finished(op, ((rows, source[:, rows]) for rows in bands(op.output.height, sums.size)))


def from_sums(op: ActivatedImage, x: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
    """The `implementation` of an operator that has `banded_sums`."""
    return _finished(op, banded_sums(op, channels_last(x, op.layout), *parameters))


def _finished(op: ActivatedImage, pieces: Iterable[tuple[slice, np.ndarray]]) -> np.ndarray:
    output = np.empty(op.output_shape, op.dtype)
    with np.errstate(over="ignore"):
        for rows, sums in pieces:
            values = activate(op.activation, sums) if op.is_float else to_integers(op, sums)
            channels_last(output, op.output.layout)[:, rows] = values
    return output


def check_array(name: str, array: np.ndarray | None, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    if not isinstance(array, np.ndarray) or array.shape != shape or array.dtype != dtype:
        given = f"{array.dtype} of shape {array.shape}" if isinstance(array, np.ndarray) else type(array).__name__
        raise InputError(f"{name} is {given}, but must be a {dtype} array of shape {shape}")
    return array


def _arguments(
    op: Operator, arrays: Sequence[np.ndarray | None], by_name: Mapping[str, np.ndarray | None]
) -> list[np.ndarray]:
    """The inputs and the parameters, checked. A missing bias is zero."""
    given = named_arguments(op, arrays, by_name)
    if "bias" in op.parameters and given["bias"] is None:
        given["bias"] = np.zeros(op.parameters["bias"].shape, op.parameters["bias"].dtype)
    return [check_array(name, given[name], view.shape, view.dtype) for name, view in op.arguments.items()]
