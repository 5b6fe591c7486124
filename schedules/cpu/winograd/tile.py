"""Winograd's transforms of weights, inputs and products. The products themselves are `convolution.tile_sums`."""

from collections.abc import Callable

import numpy as np
from tvm import te, tirx

from tvmops.definition.primitives import Expr, TeTensor, cast, constant, dtype_of, one_of


def _scaled(value: Expr, factor: float) -> Expr:
    if factor == 1:
        return value
    dtype = dtype_of(value)
    return value * constant(float(factor) if dtype.startswith("float") else int(factor), value)


def _combination(coefficients: np.ndarray, operands: list[Expr]) -> Expr:
    """Terms of +1 come first, so that the others are fused multiply-adds or subtractions."""
    terms = sorted(((c, j) for j, c in enumerate(coefficients) if c), key=lambda term: (term[0] != 1, term[0] < 0))
    (factor, position), *rest = terms
    first = operands[position]
    total = _scaled(first, factor) if factor > 0 else constant(0, first) - _scaled(first, -factor)
    for factor, position in rest:
        is_fused = factor != -1 and dtype_of(first).startswith("float")
        term = operands[position]
        total = total + _scaled(term, factor) if factor > 0 or is_fused else total - _scaled(term, -factor)
    return total


def _mirrors(vectors: np.ndarray) -> list[tuple[int, int]]:
    """The neighbouring vectors that are equal but for the sign of every other element, as for points p and -p."""
    signs = (-1) ** np.arange(vectors.shape[1])

    def are_mirrored(a: np.ndarray, b: np.ndarray) -> bool:
        return bool(a[::2].any() and a[1::2].any()) and any(np.array_equal(a * signs, sign * b) for sign in (1, -1))

    return [(i, i + 1) for i in range(len(vectors) - 1) if are_mirrored(vectors[i], vectors[i + 1])]


def transform_inputs(matrix: np.ndarray, operands: list[Expr]) -> list[Expr]:
    """`matrix · operands`. Mirrored rows are written with the same two halves, which LLVM then computes once."""
    results = [_combination(row, operands) for row in matrix]
    is_even = np.arange(matrix.shape[1]) % 2 == 0
    for first, second in _mirrors(matrix):
        even, odd = (_combination(matrix[first] * mask, operands) for mask in (is_even, ~is_even))
        keeps_even = np.array_equal(matrix[first][is_even], matrix[second][is_even])
        results[first], results[second] = even + odd, even - odd if keeps_even else odd - even
    return results


def transform_products(matrix: np.ndarray, operands: list[Expr]) -> list[Expr]:
    """`matrix · operands`. The operands of mirrored columns are added or subtracted first."""
    mirrors, results = _mirrors(matrix.T), []
    for row in matrix.copy():
        merged = list(operands)
        for first, second in mirrors:
            a, b = operands[first], operands[second]
            merged[first] = a + b if row[first] == row[second] else a - b
            row[second] = 0
        results.append(_combination(row, merged))
    return results


def transformed(
    apply: Callable[[np.ndarray, list[Expr]], list[Expr]],
    matrix: np.ndarray,
    lanes: int,
    operand: Callable[[Expr, Expr], Expr],
) -> TeTensor:
    """One column or row of a tile, (rows of `matrix`, lanes), from `operand(position, lane)`."""
    loaded = te.compute((matrix.shape[1], lanes), operand, name="loaded")

    def value(row: Expr, lane: Expr) -> Expr:
        return one_of(row, apply(matrix, [tirx.convert(loaded[j, lane]) for j in range(matrix.shape[1])]))

    return te.compute((len(matrix), lanes), value, name="transformed")


def unscaled(total: Expr, scale: int) -> Expr:
    """Divides a uint32 that is `scale` times the result, modulo 2^32.

    The odd part of `scale` has an inverse modulo 2^32. Its factors of two cost as many bits of the result's range.
    """
    if scale == 1:
        return total
    twos = (scale & -scale).bit_length() - 1
    return cast(cast(_scaled(total, pow(scale >> twos, -1, 2**32)), "int32") >> twos, "uint32")
