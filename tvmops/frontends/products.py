"""Products of two computed tensors, which are plain."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from tvmops.errors import InputError
from tvmops.frontends.arithmetic import reduce
from tvmops.frontends.builder import Builder
from tvmops.frontends.values import Unsupported, Value
from tvmops.ops.matmul.spec import MatMul


def matmul(builder: Builder, a: Value, b: Value) -> Value:
    """As NumPy's, which also takes vectors."""
    first, second = builder.of_one_rank(
        [a if len(a.shape) > 1 else builder.reshape(a, (1, -1)), b if len(b.shape) > 1 else builder.reshape(b, (-1, 1))]
    )
    y = builder.move(MatMul, first, second, operand_shape=second.shape)
    return builder.reshape(y, (*y.shape[:-2], *a.shape[-2:-1], *b.shape[1:][-1:]))


def einsum(builder: Builder, equation: str, operands: Sequence[Value]) -> Value:
    """From left to right, each pair as a batch of matrix products."""
    terms, result = _labels(equation, [len(x.shape) for x in operands])

    def summed(x: Value, labels: str, needed: str) -> tuple[Value, str]:
        axes = [axis for axis, label in enumerate(labels) if label not in needed]
        return reduce(builder, "sum", x, axes, keeps_axes=False), "".join(label for label in labels if label in needed)

    def as_matrices(x: Value, labels: str, batch: str, rows: str, columns: str) -> Value:
        x, split = builder.transpose(x, *map(labels.index, batch + rows + columns)), len(batch) + len(rows)
        return builder.reshape(x, (*x.shape[: len(batch)], math.prod(x.shape[len(batch) : split]), -1))

    a, left = summed(operands[0], terms[0], "".join(terms[1:]) + result)
    for number in range(1, len(terms)):
        later = "".join(terms[number + 1 :]) + result
        b, right = summed(operands[number], terms[number], left + later)
        batch, depth = ("".join(x for x in left if x in right and (x in later) == is_kept) for is_kept in (True, False))
        rows, columns = "".join(x for x in left if x not in right), "".join(x for x in right if x not in left)
        y = matmul(builder, as_matrices(a, left, batch, rows, depth), as_matrices(b, right, batch, depth, columns))
        extents = [*(a.shape[left.index(x)] for x in rows), *(b.shape[right.index(x)] for x in columns)]
        a, left = builder.reshape(y, (*y.shape[:-2], *extents)), batch + rows + columns
    return builder.transpose(a, *map(left.index, result))


def _labels(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """Of each operand's axes, and of the result's. Digits stand for the axes of an ellipsis."""
    inputs, arrow, result = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if len(terms) != len(ranks) or not all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", x) for x in (*terms, result)):
        raise InputError(f"the equation {equation!r} does not fit {len(ranks)} inputs")
    hidden = [
        "76543210"[8 - max(rank - len(term) + 3, 0) :] * ("..." in term)
        for term, rank in zip(terms, ranks, strict=True)
    ]
    if not arrow:
        result = "..." + "".join(sorted(x for x, count in Counter(inputs).items() if x.isalpha() and count == 1))
    terms = [term.replace("...", own) for term, own in zip(terms, hidden, strict=True)]
    result = result.replace("...", max(hidden, key=len))
    if list(map(len, terms)) != list(ranks) or not set(result) <= set("".join(terms)):
        raise InputError(f"the equation {equation!r} does not fit inputs of ranks {list(ranks)}")
    if any(len(set(term)) < len(term) for term in (*terms, result)):
        raise Unsupported("a diagonal")
    return terms, result
