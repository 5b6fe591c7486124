"""Walks over TE graphs."""

from collections.abc import Callable, Iterable, Sequence
from graphlib import TopologicalSorter
from typing import Any

from tvm import te

from tvmops.definition.primitives import Expr, TeTensor
from tvmops.errors import InputError


def producers_first(tensors: Iterable[TeTensor]) -> list[Any]:
    """The operations that the tensors come from, placeholders included."""
    sources, pending = {}, [tensor.op for tensor in tensors]
    while pending:
        if (op := pending.pop()) not in sources:
            if not isinstance(op, te.ComputeOp | te.PlaceholderOp):
                raise InputError(f"tensor {op.name!r} comes from a {type(op).__name__}, but must come from te.compute")
            sources[op] = [tensor.op for tensor in op.input_tensors]
            pending += sources[op]
    return list(TopologicalSorter(sources).static_order())


def mapped(function: Callable[..., Expr], inputs: Sequence[TeTensor]) -> TeTensor:
    """`function` of the elements of tensors of one shape."""
    return te.compute(inputs[0].shape, lambda *index: function(*(x(*index) for x in inputs)), name="step")


def as_float(tensor: TeTensor, dtype: str) -> TeTensor:
    """In a network of float16 precision, a float tensor may be stored in another type than its operator's."""
    is_other = {str(tensor.dtype), dtype} == {"float16", "float32"}
    return (
        te.compute(tensor.shape, lambda *index: tensor(*index).astype(dtype), name="converted") if is_other else tensor
    )
