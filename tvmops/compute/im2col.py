"""The rows of im2col."""

from collections.abc import Callable

import numpy as np
from tvm import te, tirx

from tvmops.compute.arithmetic import Conversion
from tvmops.compute.primitives import Expr, Scatter, Tensor
from tvmops.compute.tiling import Tiles
from tvmops.ops import FixedPoint, Im2Col, Quant
from tvmops.ops.geometry import Extent


def conversion_of(op: Im2Col) -> Conversion:
    return Conversion(op.dtype, zero_point=op.quant.input_zero_point if isinstance(op.quant, Quant) else 0)


def window_runs(
    rows: int, runs: int, tiles: Tiles, element: Callable[[Expr, Expr, Expr], Expr], output: Tensor, start: Expr
) -> Scatter:
    """One NHWC row: `element(row, run, position)` for rows × runs stretches of `tiles.extent`."""

    def value(row: Expr, run: Expr, tile: Expr, lane: Expr) -> Expr:
        return element(row, run, tiles.start(tile) + lane)

    def place(row: Expr, run: Expr, tile: Expr, lane: Expr) -> tuple[Expr]:
        return (start + (row * runs + run) * tiles.extent + tiles.start(tile) + lane,)

    return Scatter(te.compute((rows, runs, tiles.number, tiles.size), value, name="window"), output, place)


def spilling_runs(
    rows: int, runs: int, tiles: Tiles, element: Callable[[Expr, Expr, Expr], Expr], output: Tensor, start: Expr
) -> Scatter:
    """All but the last of `window_runs`, in order, each as one vector of twice the tiles' size."""
    values = te.compute((rows, runs, 2 * tiles.size), lambda row, run, lane: element(row, run, lane), name="window")

    def place(row: Expr, run: Expr, lane: Expr) -> tuple[Expr]:
        return (start + (row * runs + run) * tiles.extent + lane,)

    return Scatter(values, output, place, lambda row, run, _: row * runs + run < rows * runs - 1)


def bias_column(op: Im2Col, count: Extent, output: Tensor, start: Expr) -> Scatter:
    """The 1 that ends each of `count` rows. Fixed point has a real 1, or its largest value if it lacks that."""
    one = min(1 << op.quant.fractional_bits, np.iinfo(op.dtype).max) if isinstance(op.quant, FixedPoint) else 1
    ones = te.compute((count, 1), lambda pixel, _: tirx.const(one, op.dtype), name="ones")
    return Scatter(ones, output, lambda pixel, _: (start + (pixel + 1) * op.row_length - 1,))
