"""The TE definition of each operator, and the arithmetic that definitions share with the fast algorithms.

Each family's own code is in `ops/FAMILY/definition.py`. This module imports TVM only when it is called.
"""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from tvmops.errors import InputError
from tvmops.ops import ImageOperator, Operator, View
from tvmops.ops.arguments import check_operator, named_arguments
from tvmops.ops.base import Dispatch

if TYPE_CHECKING:
    from tvm import te, tirx

# definition(op, *inputs, *parameters) is the output, or a list of them.
definition = Dispatch("TE definition", "definition")


def define(op: Operator, *tensors: "te.Tensor", **parameters: "te.Tensor") -> Any:
    """The operator as a `te.Tensor`, or a list of them, from those of its inputs, its `weights` and its `bias`.

    Tensors have their logical shapes, without the gaps of a channel stride. Without a bias, it is zero. An image's
    batch, height and width may be other ones than the operator's, or symbols.
    """
    from tvm import te, tirx

    given = named_arguments(op, tensors, parameters)
    if "bias" in op.parameters and given["bias"] is None:
        bias = op.parameters["bias"]
        given["bias"] = te.compute(bias.shape, lambda *_: tirx.const(0, bias.dtype), name="bias")
    for name, view in op.arguments.items():
        free = [op.layout.index(axis) for axis in "NHW"] if isinstance(op, ImageOperator) and name == "x" else []
        _check_tensor(name, given[name], view, free)
    return definition(op, *(given[name] for name in op.arguments))


def _check_tensor(name: str, tensor: Any, view: View, free_axes: Collection[int]) -> None:
    from tvm import te

    from tvmops.definition.primitives import extents_of

    found = type(tensor).__name__
    if isinstance(tensor, te.Tensor):
        shape, dtype = extents_of(tensor), str(tensor.dtype)
        found = f"{dtype} of shape {shape}"
        fixed = (pair for axis, pair in enumerate(zip(shape, view.shape, strict=False)) if axis not in free_axes)
        if (dtype, len(shape)) == (view.dtype, len(view.shape)) and all(
            isinstance(a, int) and a == b for a, b in fixed
        ):
            return
    raise InputError(f"{name} is {found}, but must be a {view.dtype} te.Tensor of shape {view.shape}")


def define_all(op: Operator, *tensors: "te.Tensor") -> list["te.Tensor"]:
    outputs = definition(op, *tensors)
    return outputs if isinstance(outputs, list) else [outputs]


def prim_func(op: Operator) -> "tirx.PrimFunc":
    """The definition as a function of the inputs, the weights and bias where there are any, and the outputs.

    It holds only TVM's own operations, so stock TVM compiles it. Its tensors are contiguous, in their logical shapes.
    """
    import tvm_ffi
    from tvm import ir, te

    from tvmops.definition.graphs import mapped
    from tvmops.definition.primitives import plain_meaning

    tensors = [te.placeholder(view.shape, view.dtype, name) for name, view in check_operator(op).arguments.items()]
    outputs: list[te.Tensor] = []
    for y in define_all(op, *tensors):
        is_taken = any(y.op.same_as(x.op) and y.value_index == x.value_index for x in (*tensors, *outputs))
        outputs.append(mapped(lambda value: value, [y]) if is_taken else y)
    function = te.create_prim_func([*tensors, *outputs])
    return function.with_body(tvm_ffi.structural_map(function.body, (ir.Call, plain_meaning)))
