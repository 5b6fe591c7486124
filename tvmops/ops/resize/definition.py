"""Resizing in TE. Each output's neighbours and weights come from tables."""

from collections.abc import Callable, Sequence

import numpy as np
from tvm import te

from tvmops.definition import definition
from tvmops.definition.primitives import Expr, TeTensor, cast, entry, named
from tvmops.ops.geometry import with_extent
from tvmops.ops.resize.spec import WEIGHT_BITS, Resize

_NEAREST: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda position: np.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@definition.register(Resize)
def resize(op: Resize, x: TeTensor) -> TeTensor:
    wide, one = ("float32", 1.0) if op.is_float else ("int32", 1 << WEIGHT_BITS)

    def sampled(index: Sequence[Expr], axes: Sequence[int]) -> Expr:
        """The element at `index`, which is still an output's on `axes`."""
        if not axes:
            return cast(x(*index), wide) if op.mode == "linear" else x(*index)
        axis, positions = axes[0], op.positions(axes[0])

        def at(sources: np.ndarray) -> Expr:
            inside = sources.clip(0, op.input_shape[axis] - 1).astype("int32")
            return sampled(with_extent(index, axis, entry(inside, index[axis])), axes[1:])

        if op.mode != "linear":
            return at(_NEAREST[op.mode](positions))
        low = np.floor(positions)
        weight = entry(((positions - low) * one).astype(wide), index[axis])
        return named(weight, lambda weight: at(low) * (one - weight) + at(low + 1) * weight)

    def element(*index: Expr) -> Expr:
        value, bits = sampled(index, axes), WEIGHT_BITS * len(axes)
        if op.mode == "linear" and not op.is_float and bits:
            value = named(value, lambda total: (total + (total >> 31) + (1 << (bits - 1))) >> bits)
        return cast(value, op.dtype)

    axes = sorted(op.resized_axes, key=lambda axis: axis != op.last_axis)
    return te.compute(op.shape, element, name="resized")
