"""Checks the arrays that users pass against a network's ports."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tvmops.errors import InputError
from tvmops.graph.tensors import Port
from tvmops.ops.arguments import as_array, check_dtype


def check_count(what: str, ports: Sequence[Port], values: Sequence[Any]) -> None:
    if len(values) != len(ports):
        names = [port.name for port in ports]
        raise InputError(f"{len(values)} {what}s were given, but the model has {len(names)}: {names}")


def checked_arrays(what: str, ports: Sequence[Port], values: Sequence[Any]) -> list[np.ndarray]:
    """One array for each port, without a copy."""
    check_count(what, ports, values)
    arrays = [as_array(what, value) for value in values]
    for port, array in zip(ports, arrays, strict=True):
        if array.shape != port.shape:
            raise InputError(f"{what} {port.name!r} has shape {array.shape}, but must have {port.shape}")
        if array.dtype != port.number.dtype:
            check_dtype(f"{what} {port.name!r}", array, port.number.dtype)
    return arrays
