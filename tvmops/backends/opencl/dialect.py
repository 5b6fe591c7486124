"""What OpenCL contributes: vector types throughout, loads that need no alignment, and images."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import ir, tirx

from tvmops.backends.gpu.rewrites import NARROW_INTEGERS, c_type, lower_primitives
from tvmops.backends.opencl.helpers import IMAGES, helpers_for
from tvmops.definition.primitives import Expr, double_halves_meaning, dtype_of, lanes_in, retyped
from tvmops.schedules.gpu.stage import GpuStage
from tvmops.targets.gpu import Gpu

_POINTER = re.compile(r"(__global \w+\*) restrict (\w+)")


def _width(value: Expr) -> str:
    return dtype_of(value).partition("x")[2]


def _helper(name: str, first: Expr, *others: Expr) -> Expr:
    return tirx.call_pure_extern(dtype_of(first), name + _width(first), first, *others)


def _exact_quotient(node: tirx.Div) -> Expr:
    return _helper("quotient", node.a, node.b) if "float32" in dtype_of(node) else node


def _saturating_add(*terms: Expr) -> Expr:
    # C promotes a scalar short to int, which would change the overload.
    dtype = dtype_of(terms[0])
    return tirx.call_pure_extern(
        dtype, "add_sat", *(tirx.call_pure_extern(dtype, f"({c_type(dtype)})", t) for t in terms)
    )


_INSTRUCTIONS: dict[str, Callable[..., Expr]] = {
    "from_half": lambda bits: tirx.call_pure_extern(retyped(bits, "float32"), f"from_half{_width(bits)}", bits),
    "to_half": lambda value: tirx.call_pure_extern(retyped(value, "uint16"), f"to_half{_width(value)}", value),
    "saturating_add": _saturating_add,
    "high_product": partial(_helper, "high_product"),
    "double_halves": lambda total, *words: (
        _helper("double_halves", total, *words) if "int32" in dtype_of(total) else double_halves_meaning(total, *words)
    ),
}


def lower(module: tvm.IRModule, stage: GpuStage) -> tvm.IRModule:
    def rewrite(function: tirx.PrimFunc) -> tirx.PrimFunc:
        body = _vector_accesses(lower_primitives(function.body, _INSTRUCTIONS, "as_{}"), stage, function)
        rules = [(tirx.FloatImm, _exact), (tirx.IntImm, _typed), (tirx.Select, _select)]
        if any(not y.view.dtype.startswith("float") for y in stage.program.outputs):
            rules.append((tirx.Div, _exact_quotient))
        return function.with_body(tvm_ffi.structural_map(body, rules))

    def truncate(function: tirx.PrimFunc) -> tirx.PrimFunc:
        """Only counts and positions are floored, and they are never negative."""
        rules = [
            (tirx.FloorDiv, lambda node: tirx.Div(node.a, node.b)),
            (tirx.FloorMod, lambda node: tirx.Mod(node.a, node.b)),
        ]
        return function.with_body(tvm_ffi.structural_map(function.body, rules))

    module = tirx.transform.Apply(truncate)(module)
    for step in (tirx.transform.VectorizeLoop(), tirx.transform.Apply(rewrite), tirx.transform.UnrollLoop()):
        module = step(module)
    return module


def _exact(number: tirx.FloatImm) -> Expr:
    """TVM prints only seven digits."""
    if dtype_of(number) != "float32" or float(f"{number.value:e}") == number.value:
        return number
    return tirx.call_pure_extern("float32", "as_float", int(np.float32(number.value).view("int32")))


def _typed(number: tirx.IntImm) -> Expr:
    """In C, -2147483648 is the negative of a long."""
    is_least = dtype_of(number) == "int32" and number.value == -(2**31)
    return tirx.call_pure_extern("int32", "as_int", tirx.const(2**31, "uint32")) if is_least else number


def _select(node: tirx.Select) -> Expr:
    """OpenCL's `select` takes a condition for each lane, and is ambiguous for a scalar that C has promoted to int."""
    condition = node.condition.value if isinstance(node.condition, tirx.Broadcast) else node.condition
    if lanes_in(condition) < lanes_in(node) or dtype_of(node) in NARROW_INTEGERS:
        return tirx.if_then_else(condition, node.true_value, node.false_value)
    return node


def _in_lane(index: Expr, lane: int) -> Expr:
    if isinstance(index, tirx.Ramp):
        return index.base + index.stride * lane
    if isinstance(index, tirx.Broadcast):
        return index.value
    return type(index)(_in_lane(index.a, lane), _in_lane(index.b, lane))


def _vector_accesses(body: Any, stage: GpuStage, function: tirx.PrimFunc) -> Any:
    """TVM uses vloadN only where it can prove an alignment, which OpenCL does not ask for."""

    def start(index: Expr) -> Expr:
        return (
            index.base
            if isinstance(index, tirx.Ramp) and isinstance(index.stride, tirx.IntImm) and index.stride.value == 1
            else None
        )

    def load(node: Any) -> Expr:
        if lanes_in(node) == 1:
            return node
        if (first := start(node.indices[0])) is None:
            # TVM would gather bytes into one integer, as CUDA needs them.
            parts = (node.source[_in_lane(node.indices[0], lane)] for lane in range(lanes_in(node)))
            return tirx.call_pure_extern(dtype_of(node), f"({c_type(dtype_of(node))})", *parts)
        if stage.image is not None and node.source.name == stage.image.op.name:
            _, rows, _, slots = map(int, stage.image.shape)
            x = tirx.Div(first, rows * slots) * (slots // 4) + tirx.Div(tirx.Mod(first, slots), 4)
            y = tirx.Mod(tirx.Div(first, slots), rows)
            image = next(pointer for pointer in function.params if pointer.name == node.source.name)
            return tirx.call_pure_extern(dtype_of(node), f"read_texels{lanes_in(node)}", image, x, y)
        return tirx.call_extern(dtype_of(node), f"vload{lanes_in(node)}", 0, tirx.address_of(node.source[first]))

    def store(node: tirx.BufferStore) -> Any:
        if (first := start(node.indices[0])) is None:
            return node
        place = tirx.address_of(node.buffer[first])
        return tirx.Evaluate(tirx.call_extern("int32", f"vstore{lanes_in(node.value)}", node.value, 0, place))

    return tvm_ffi.structural_map(body, [(ir.TensorLoad, load), (tirx.BufferStore, store)])


def finish(source: str, stage: GpuStage) -> str:
    source = source.replace("__kernel ", f"__kernel __attribute__((reqd_work_group_size({stage.grid.items}, 1, 1))) ")
    if stage.image is not None:
        source = re.sub(rf"__global float\* restrict ({stage.image.op.name}\w*)", r"__read_only image2d_t \1", source)
    return IMAGES * (stage.image is not None) + helpers_for(source) + _with_offsets(source)


def _with_offsets(source: str) -> str:
    """Each buffer comes with the offset of the tensor in it, in bytes."""
    head, _, body = source.partition(") {\n")
    parameters = dict.fromkeys(_POINTER.findall(head))
    starts = (f"  {name} = ({kind})((__global char*){name} + {name}_offset);\n" for kind, name in parameters)
    return _POINTER.sub(r"\g<0>, uint \2_offset", head) + ") {\n" + "".join(starts) + body


def binary(source: str, gpu: Gpu) -> bytes:
    """The driver compiles it."""
    return source.encode()
