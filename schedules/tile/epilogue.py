"""Applies a node's epilogue to the tiles that a fast algorithm stores."""

from collections.abc import Callable, Sequence

from tvm import te, tirx

from tvmops.definition.primitives import Expr, TeTensor
from tvmops.ops import View
from tvmops.ops.elementwise.definition import apply
from tvmops.ops.elementwise.spec import Elementwise
from tvmops.ops.views import merge_axes
from tvmops.schedules.tile.nests import Scatter

# An operand is a flat placeholder and its view, in the output's shape. None stands for the value so far.
Operand = tuple[TeTensor, View] | None


def followed(
    scatter: Scatter, output: View, steps: Sequence[tuple[Elementwise, Sequence[Operand]]], reads_first: bool
) -> Scatter:
    """Each step is a tensor of its own. As one expression, a chain would take exponential time to compile.

    With `reads_first`, operands are copied into tensors too, which a GPU loads as vectors and all at once.
    """
    for number, (op, operands) in enumerate(steps, 1):
        # Only the last step runs under the store's own test, and a value that is not stored has no place to read at.
        is_copied = reads_first or (scatter.where is not None and number < len(steps))
        reads = [_reader(scatter, output, *x, is_copied) if x else scatter.values for x in operands]
        scatter = scatter._replace(values=_applied(op, reads, scatter.values.shape, f"step_{number}"))
    return scatter


def _applied(op: Elementwise, reads: Sequence[Callable[..., Expr]], shape: Sequence[Expr], name: str) -> TeTensor:
    return te.compute(shape, lambda *index: apply(op, *(tirx.convert(read(*index)) for read in reads)), name)


def _reader(scatter: Scatter, output: View, tensor: TeTensor, view: View, is_copied: bool) -> Callable[..., Expr]:
    """The operand's element for each of the tile's, found through the logical coordinates of where that is stored."""
    stored, operand = merge_axes(*(each.transposed(output.order) for each in (output, view)))

    def address(offset: Expr) -> Expr:
        outer = (None, *stored.strides)
        within = (offset if above is None else offset % above for above in outer)
        return operand.address([rest // stride for rest, stride in zip(within, stored.strides, strict=False)])

    def element(*index: Expr) -> Expr:
        if view.lies_like(output):
            return tensor[tuple(scatter.place(*index))]
        if output.shape[-1] == 1:
            return tensor[address(*scatter.place(*index))]
        # A vector's lanes differ in the last coordinate alone, so only its first lane needs the divisions.
        return tensor[address(*scatter.place(*index[:-1], 0)) + index[-1] * operand.strides[-1]]

    if not is_copied:
        return element
    where, nothing = scatter.where, tirx.const(0, tensor.dtype)
    name = f"{tensor.op.name}_for_{scatter.values.op.name}"
    guarded = element if where is None else lambda *i: te.if_then_else(where(*i), element(*i), nothing)
    return te.compute(scatter.values.shape, lambda *i: guarded(*i), name)
