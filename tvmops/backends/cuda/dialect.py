"""What CUDA contributes: scalar arithmetic, vector copies where they are provably aligned, dp4a and tensor cores."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import ir, tirx

from tvmops.backends.cuda import warpgroups
from tvmops.backends.gpu.rewrites import lower_primitives
from tvmops.definition.primitives import MEANINGS, Expr, bits_of, dtype_of, with_named
from tvmops.ops.geometry import round_up
from tvmops.schedules.gpu.space import LINE_BYTES
from tvmops.schedules.gpu.stage import GpuStage, elements
from tvmops.targets.gpu import Gpu
from tvmops.toolchain import nvrtc

# The widest copy. The C entry points refuse tensors that are not aligned to it.
_VECTOR_BYTES = 16
_SHARED_ARRAY = re.compile(r"__shared__ alignas\(\d+\) ([\w ]+) (\w+)_ptr\[(\d+)\];")
_UNIT_REGISTERS, _SPARE_REGISTERS, _SPARE_BEFORE_AMPERE = 64 << 10, 80, 112
_INSTRUCTIONS: dict[str, Callable[..., Expr]] = {
    "from_half": lambda bits: tirx.call_pure_extern("float32", "from_half", bits),
    "to_half": lambda value: tirx.call_pure_extern("uint16", "to_half", value),
    "dot_int8": lambda inputs, weights: tirx.call_pure_extern(
        "uint32", "add_dot", tirx.const(0, "uint32"), inputs, weights
    ),
}


def _clamp(name: str) -> Callable[[Expr, Expr], Expr]:
    def instruction(value: Expr, bound: Expr) -> Expr:
        if dtype_of(value) != "float32":
            return with_named([value, bound], MEANINGS[name])
        return tirx.call_pure_extern("float32", name, value, bound)

    return instruction


_SINCE_AMPERE = {name: _clamp(name) for name in ("at_least", "at_most")}


def lower(module: tvm.IRModule, stage: GpuStage) -> tvm.IRModule:
    """Unrolling is left to NVRTC."""
    instructions = _INSTRUCTIONS | (_SINCE_AMPERE if stage.program.target.gpu.sm >= 80 else {})

    def rewrite(function: tirx.PrimFunc) -> tirx.PrimFunc:
        body = lower_primitives(_vector_copies(function.body), instructions, "bits_as<{}>")
        return function.with_body(
            tvm_ffi.structural_map(
                body, [(tirx.Add, _fuse_dot), (tirx.FloorDiv, _unsigned), (tirx.FloorMod, _unsigned), (tirx.And, _both)]
            )
        )

    return tirx.transform.Apply(rewrite)(module)


def _is_call(node: Expr, name: str) -> bool:
    return isinstance(node, ir.Call) and node.op.name.endswith(f".{name}")


def _fuse_dot(node: tirx.Add) -> Expr:
    if _is_call(node.b, "call_pure_extern") and node.b.args[0].value == "add_dot":
        return tirx.call_pure_extern("uint32", "add_dot", node.a, *list(node.b.args)[2:])
    return node


def _unsigned(node: tirx.FloorDiv | tirx.FloorMod) -> Expr:
    """No position is negative. The compiler cannot tell, and would spend three more instructions on the sign."""
    operation, unsigned = tirx.Div if isinstance(node, tirx.FloorDiv) else tirx.Mod, f"uint{bits_of(node)}"
    return tirx.Cast(dtype_of(node), operation(tirx.Cast(unsigned, node.a), tirx.Cast(unsigned, node.b)))


def _both(node: tirx.And) -> Expr:
    """`&&` would put branches around each guarded load."""
    return tirx.call_pure_extern("bool", "both", node.a, node.b)


def _substituted(expression: Expr, values: dict[Any, Expr]) -> Expr:
    return tvm_ffi.structural_map(expression, (ir.Var, lambda variable: values.get(variable, variable)))


def _vector_copies(body: Any) -> Any:
    analyzer = tvm.sym.Analyzer()
    bound: dict[Any, Expr] = {}

    def bind(statement: tirx.Bind) -> Any:
        bound[statement.var] = _substituted(statement.value, bound)
        return statement

    def loop(node: tirx.For) -> Any:
        if node.kind != tirx.ForKind.VECTORIZED:
            return node
        unrolled = tirx.For(node.loop_var, node.min, node.extent, tirx.ForKind.UNROLLED, node.body)
        return copy(node.body, node.loop_var, int(node.extent)) or unrolled

    def copy(statement: Any, lane: Expr, lanes: int) -> Any:
        """The loop as wide copies, if it is `a[i + lane] = b[j + lane]`, perhaps under a test that all lanes share."""

        def at(expression: Expr, position: Expr) -> Expr:
            return _substituted(expression, {lane: tirx.convert(position)})

        def is_uniform(condition: Expr) -> bool:
            return tvm_ffi.structural_equal(condition, at(condition, 0))

        if isinstance(statement, tirx.IfThenElse) and is_uniform(statement.condition):
            inner = copy(statement.then_case, lane, lanes)
            return inner and tirx.IfThenElse(statement.condition, inner, None)
        if not isinstance(statement, tirx.BufferStore):
            return None
        value, guard = statement.value, []
        if _is_call(value, "if_then_else") and is_uniform(value.args[0]):
            inside, value, padding = value.args
            guard = [inside, padding]
        if not isinstance(value, ir.TensorLoad):
            return None
        sides = [(statement.buffer, statement.indices[0]), (value.source, value.indices[0])]
        far = [index for buffer, index in sides if buffer.scope() != "local"]
        if len(far) != 1 or not all(analyzer.can_prove_equal(index - at(index, 0), lane) for _, index in sides):
            return None
        multiple, size = analyzer.modular_set(_substituted(at(far[0], 0), bound)), np.dtype(dtype_of(value)).itemsize
        step = math.gcd(multiple.coeff, multiple.base, lanes, _VECTOR_BYTES // size)
        name = f"{'load' if statement.buffer.scope() == 'local' else 'store'}_bytes<{step * size}>"
        places = [tirx.address_of(buffer[at(index, lane * step)]) for buffer, index in sides]
        piece = tirx.Evaluate(tirx.call_extern("int32", name, *places, *guard))
        return tirx.For(lane, 0, lanes // step, tirx.ForKind.UNROLLED, piece) if step > 1 else None

    return tvm_ffi.structural_map(body, [(tirx.Bind, bind), (tirx.For, loop)])


def shared_offsets(stage: GpuStage) -> tuple[dict[str, int], int]:
    """Where each shared array starts, and the bytes of all. They are dynamic, since static ones end at 48 KiB."""
    offsets, end, total = {}, 0, 0
    for tensor in (tensor for tensor, scope in stage.arrays if scope == "shared"):
        offsets[tensor.op.name] = start = 0 if tensor is stage.overlay else end
        end = start + round_up(elements(tensor) * np.dtype(str(tensor.dtype)).itemsize, LINE_BYTES)
        total = max(total, end)
    return offsets, total


def finish(source: str, stage: GpuStage) -> str:
    """TVM's own preamble needs the toolkit's headers, which NVRTC alone lacks."""
    items = stage.grid.items
    # Left to itself, the assembler would spill a few registers to fit one more block in a multiprocessor.
    spare = _SPARE_REGISTERS if stage.program.target.gpu.sm >= 80 else _SPARE_BEFORE_AMPERE
    blocks = max(min(_UNIT_REGISTERS // (round_up(items, 32) * (stage.grid.registers + spare)), 1024 // items, 16), 1)
    source = source.replace(f"__launch_bounds__({items})", f"__launch_bounds__({items}, {blocks})")
    if stage.program.target.gpu.overlaps_launches:
        # Loads through a restricted pointer are moved across the wait: inputs ahead of it, and weights behind it.
        source = re.sub(r"__restrict__ (?!output\b)", "", source)
    offsets = shared_offsets(stage)[0]
    source = _SHARED_ARRAY.sub(
        lambda array: (
            f"auto &{array[2]}_ptr = *({array[1]}(*)[{array[3]}])((char *)shared_memory + {offsets[array[2]]});"
        ),
        source,
    )
    preamble = Path(__file__).with_name("preamble.h").read_text("utf-8") + warpgroups.definitions(source)
    return preamble + source[source.index('extern "C"') :]


def binary(source: str, gpu: Gpu) -> bytes:
    return nvrtc.compile_cubin(source, gpu.sm).code
