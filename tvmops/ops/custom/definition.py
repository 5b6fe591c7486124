"""A user's TE function, kept as the JSON of its graph, which other processes can load and a cache can hash."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import ir, te, tirx

from tvmops.definition import definition
from tvmops.definition.graphs import producers_first
from tvmops.definition.primitives import Expr, TeTensor, call_name, dtype_of, extents_of
from tvmops.errors import InputError
from tvmops.ops.custom.spec import Custom
from tvmops.ops.views import check_size


def trace(
    function: Callable[..., Any], shapes: Sequence[tuple[int, ...]], dtypes: Sequence[str]
) -> tuple[str, dict[str, Any]]:
    """The graph, and the fields of `Custom` that follow from it."""
    inputs = [te.placeholder(*kind, f"input{number}") for number, kind in enumerate(zip(shapes, dtypes, strict=True))]
    result = function(*inputs)
    outputs = list(result) if isinstance(result, list | tuple | tvm_ffi.Array) else [result]
    if not outputs or not all(isinstance(output, te.Tensor) for output in outputs):
        raise InputError(f"the function returned {result!r}, but must return a te.Tensor or a list of them")
    operations = 0
    for op in producers_first(outputs):
        if isinstance(op, te.PlaceholderOp):
            if not any(op.same_as(x.op) for x in inputs):
                raise InputError(f"the function reads the placeholder {op.name!r}, which is not one of its inputs")
            continue
        shape = extents_of(op.output(0))
        if not all(isinstance(extent, int) and extent > 0 for extent in shape):
            raise InputError(f"tensor {op.name!r} has the shape {shape}, but its extents must be positive integers")
        check_size(f"tensor {op.name!r}", math.prod(shape))
        terms = math.prod(getattr(axis.dom.extent, "value", 1) for axis in op.reduce_axis)
        operations += math.prod(shape) * terms * (2 if op.reduce_axis else 1)
    facts = {"output_shapes": list(map(extents_of, outputs)), "output_dtypes": [str(y.dtype) for y in outputs]}
    return ir.save_json(tvm.runtime.convert([inputs, outputs])), facts | {"operations": operations}


@definition.register(Custom)
def custom(op: Custom, *inputs: TeTensor) -> list[TeTensor] | TeTensor:
    """The graph again, on other inputs."""
    if not op.graph:
        raise InputError(f"{op} comes from a tuning log, which does not hold its function")
    placeholders, outputs = ir.load_json(op.graph)
    sources = {placeholder.op: x for placeholder, x in zip(placeholders, inputs, strict=True)}
    for old in producers_first(outputs):
        if old not in sources:
            sources[old] = _copy_of(old, sources)
    results = [_output(sources[y.op], y.value_index) for y in outputs]
    return results if len(results) > 1 else results[0]


def _output(made: Any, number: int) -> TeTensor:
    return made if isinstance(made, te.Tensor) else made[number]


def _copy_of(old: Any, sources: Mapping[Any, Any]) -> Any:
    """The tensor, or tensors, of a compute operation that reads `sources` in place of the operations that they map."""

    def body(*index: Expr) -> Any:
        variables = dict(zip((axis.var for axis in old.axis), index, strict=True))

        def load(call: Expr) -> Expr:
            if call_name(call) != "tensor_load":
                return call
            tensor, *indices = call.args
            return _output(sources[tensor.op], tensor.value_index)(*indices)

        def copied(expression: Expr) -> Expr:
            rules = [
                (ir.Var, lambda var: variables[var].astype(dtype_of(var)) if var in variables else var),
                (ir.Call, load),
            ]
            return tvm_ffi.structural_map(expression, rules)

        if not old.reduce_axis:
            return list(map(copied, old.body))
        # The results of one reduction must share its parts.
        first = copied(old.body[0])
        return [
            tirx.Reduce(first.combiner, first.source, first.axis, first.condition, number, first.init)
            for number in range(len(old.body))
        ]

    return te.compute(old.output(0).shape, body, name=old.name, varargs_names=[a.var.name for a in old.axis])
