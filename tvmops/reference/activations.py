"""Activations in float64."""

import numpy as np

from tvmops.ops import Activation
from tvmops.ops.functions import UNARY


def activate(activation: Activation | None, x: np.ndarray) -> np.ndarray:
    x = np.asarray(x, "float64")
    if activation is None:
        return x
    with np.errstate(all="ignore"):
        return np.asarray(UNARY[activation.name].reference(x, activation.a, activation.b))
