"""From a kernel's statements to a device function. Both APIs share these steps."""

import contextlib
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tvm_ffi
from tvm import ir, tirx

from tvmops.definition.evaluation import NotEvaluable, evaluate
from tvmops.definition.primitives import MEANINGS, PREFIX, Expr, dtype_of, with_named
from tvmops.schedules.gpu.stage import GpuStage, elements

# Each API gives these their meaning. float16 is held as its bits, so no device needs a half type.
for _name in ("from_half", "to_half"):
    ir.register_op_attr(PREFIX + _name, "TVectorizable", True)
    ir.register_op_attr(PREFIX + _name, "TCallEffectKind", tirx.CallEffectKind.Pure.value)

_C_TYPES = {"int8": "char", "int16": "short", "int32": "int", "int64": "long", "float32": "float", "float64": "double"}
_C_TYPES |= {f"u{dtype}": f"u{name}" for dtype, name in _C_TYPES.items() if "int" in dtype}
# C computes with these as ints.
NARROW_INTEGERS = ("int8", "uint8", "int16", "uint16")


def c_type(dtype: str) -> str:
    scalar, _, lanes = dtype.partition("x")
    return _C_TYPES[scalar] + lanes


def _stored(dtype: object) -> str:
    return "uint16" if str(dtype) == "float16" else str(dtype)


def device_function(stage: GpuStage) -> tirx.PrimFunc:
    """Takes the stage's `arguments`. Every buffer in it is flat."""
    arguments = stage.arguments
    pointers = [tirx.Var(t.op.name, ir.PointerType(ir.PrimType(_stored(t.dtype)), "global")) for t in arguments]
    leads = defaultdict(int, {name: allocation.lead for name, allocation in stage.program.allocations.items()})
    named = {
        t.op.name: tirx.decl_buffer((elements(t) + leads[t.op.name],), _stored(t.dtype), t.op.name, scope=scope)
        for t, scope in [*((tensor, "global") for tensor in arguments), *stage.arrays]
    }
    tiles: dict[Any, Any] = {}  # the intermediates of TE tiles

    def flat(buffer: Any, indices: Any) -> tuple[Any, list[Expr]]:
        index = functools.reduce(
            lambda total, axis: total * axis[0] + axis[1], zip(buffer.shape, indices, strict=True), 0
        )
        if buffer.name not in named:
            return tiles[buffer], [index]
        return named[buffer.name], [index + leads[buffer.name] if leads[buffer.name] else index]

    def allocate(statement: tirx.AllocBuffer) -> Any:
        buffer = statement.buffer
        tiles[buffer] = tirx.decl_buffer(
            (math.prod(map(int, buffer.shape)),), _stored(buffer.dtype), buffer.name, scope="local"
        )
        return tirx.AllocBuffer(tiles[buffer])

    def store(statement: tirx.BufferStore) -> Any:
        buffer, index = flat(statement.buffer, statement.indices)
        return tirx.BufferStore(buffer, statement.value, index)

    rules = [
        (tirx.AllocBuffer, allocate),
        (tirx.DeclBuffer, lambda _: tirx.Evaluate(0)),
        (ir.TensorLoad, lambda load: tirx.BufferLoad(*flat(load.source, load.indices))),
        (tirx.BufferStore, store),
        (tirx.Cast, _cast),
        (tirx.FloatImm, lambda number: _bits(number, "uint16") if dtype_of(number) == "float16" else number),
        (ir.Call, _call),
    ]
    arrays = [tirx.AllocBuffer(named[tensor.op.name]) for tensor, _ in stage.arrays]
    body = tvm_ffi.structural_map(tirx.SeqStmt([tirx.Evaluate(0), *stage.statements]), (tirx.Cast, _in_steps))
    body = tirx.SeqStmt([*arrays, tvm_ffi.structural_map(body, rules), tirx.Evaluate(0)])
    for variable, tag, extent in (
        (stage.item, "threadIdx.x", stage.grid.items),
        (stage.task, "blockIdx.x", stage.grid.groups),
    ):
        axis = tirx.IterVar(ir.Range(0, extent), variable, tirx.IterVar.ThreadIndex, tag)
        body = tirx.AttrStmt(axis, "thread_extent", extent, body)
    declarations = [tirx.DeclBuffer(named[pointer.name], data=pointer) for pointer in pointers]
    return tirx.PrimFunc(pointers, tirx.SeqStmt([*declarations, body]))


def _bits(number: tirx.FloatImm, dtype: str) -> Expr:
    return tirx.const(np.array(number.value, dtype_of(number)).view(dtype).item(), dtype)


def _in_steps(node: tirx.Cast) -> Expr:
    """Halves then convert only to and from float32, and no true uint16 does, which would be taken for their bits."""
    value, sides = node.value, {dtype_of(node), dtype_of(node.value)}
    if dtype_of(value) == "uint16" and dtype_of(node).startswith("float"):
        value = tirx.Cast("int32", value)
    if "float16" in sides and "float32" not in sides:
        value = tirx.Cast("float32", value)
    return tirx.Cast(dtype_of(node), value)


def _cast(node: tirx.Cast) -> Expr:
    if (dtype_of(node.value), dtype_of(node)) == ("int64", "int32"):
        # A constant ratio's multiplier and shift, which then need no 64-bit integers on the device.
        with contextlib.suppress(NotEvaluable):
            return tirx.const(evaluate(node, {}).item(), "int32")
    if dtype_of(node) == "float16":
        return tirx.call_intrin("uint16", PREFIX + "to_half", node.value)
    if (dtype_of(node.value), dtype_of(node)) == ("uint16", "float32"):
        return tirx.call_intrin("float32", PREFIX + "from_half", node.value)
    return node


def _call(node: ir.Call) -> Expr:
    name = node.op.name.rpartition(".")[2]
    if name == "reinterpret" and isinstance(node.args[0], tirx.FloatImm) and "int" in dtype_of(node):
        return _bits(node.args[0], dtype_of(node))  # which keeps float64 out of the stage
    if name == "reinterpret" and dtype_of(node) == dtype_of(node.args[0]):
        return node.args[0]
    if name == "if_then_else":
        return tirx.if_then_else(*node.args)
    return node


def lower_primitives(body: Any, instructions: Mapping[str, Callable[..., Expr]], bit_cast: str) -> Any:
    """Replaces each primitive with the API's instruction, or else with its plain meaning.

    `bit_cast` names the function that reinterprets as a C type. TVM would cast pointers, which breaks aliasing rules.
    """

    def reinterpret(node: ir.Call) -> Expr:
        if not node.op.name.endswith(".reinterpret"):
            return node
        return tirx.call_pure_extern(dtype_of(node), bit_cast.format(c_type(dtype_of(node))), node.args[0])

    def call(node: ir.Call) -> Expr:
        name = node.op.name.rpartition(".")[2]
        if name in ("fabs", "sqrt"):
            return tirx.call_pure_extern(dtype_of(node), name, *node.args)
        if name in instructions:
            return instructions[name](*node.args)
        if not node.op.name.startswith(PREFIX):
            return node
        if name == "select":
            return MEANINGS[name](*node.args)
        # The other meanings use an argument several times.
        return with_named(list(node.args), MEANINGS[name])

    return tvm_ffi.structural_map(tvm_ffi.structural_map(body, (ir.Call, call)), (ir.Call, reinterpret))
