"""`definition.primitives.lookup` as byte shuffles, each of which looks in one slice of the table."""

import operator
from functools import reduce

import numpy as np
from tvm import tirx

from tvmops.definition.primitives import Expr, bytes_of, lanes_in, with_named
from tvmops.ops.geometry import ceil_div
from tvmops.targets import Target


def lookup(target: Target, index: Expr, *words: Expr) -> Expr:
    """`index` is uint8, and fills at most one register. The words hold the table."""
    table = bytes_of(words)
    lanes, shuffles = lanes_in(index), {"x86_64": _x86, "aarch64": _arm, "armv7": _arm}[target.arch]
    width = 8 if target.arch == "armv7" else 32 if lanes > 16 and "avx2" in target.isa.features else 16
    parts = []
    for first in range(0, lanes, width):
        taken = [min(first + lane, lanes - 1) for lane in range(width)]
        part = tirx.Shuffle([index] * ceil_div(width, lanes), taken) if lanes > 1 else tirx.Broadcast(index, width)
        parts.append(with_named([part], lambda name: shuffles(name, table)))
    return tirx.Shuffle(parts, list(range(lanes)))


def _vector(values: np.ndarray) -> Expr:
    return tirx.Shuffle([tirx.const(int(value), "uint8") for value in values], list(range(len(values))))


def _splat(value: int, like: Expr) -> Expr:
    return tirx.Broadcast(tirx.const(value, "uint8"), lanes_in(like))


def _x86(index: Expr, table: np.ndarray) -> Expr:
    """pshufb gives 0 for a negative index. An index hits its slice and all before, so slices hold differences."""
    lanes = lanes_in(index)
    dtype, name = f"uint8x{lanes}", "llvm.x86.avx2.pshuf.b" if lanes == 32 else "llvm.x86.ssse3.pshuf.b.128"
    hits = []
    for half, slices in enumerate(table.reshape(2, 8, 16)):
        for number, entries in enumerate(slices):
            difference = np.tile(entries ^ slices[number - 1] if number else entries, lanes // 16)
            within = index ^ _splat(128 * half, index)
            moved = tirx.call_llvm_pure_intrin(dtype, "llvm.ssub.sat", within, _splat(16 * number, index))
            hits.append(tirx.call_llvm_pure_intrin(dtype, name, _vector(difference), moved))
    return reduce(operator.xor, hits)


def _arm(index: Expr, table: np.ndarray) -> Expr:
    """tbl looks in four registers, and gives 0 beyond them."""
    lanes = lanes_in(index)
    name = "llvm.aarch64.neon.tbl4" if lanes == 16 else "llvm.arm.neon.vtbl4"
    hits = (
        tirx.call_llvm_pure_intrin(
            f"uint8x{lanes}", name, *map(_vector, registers), index - _splat(4 * lanes * number, index)
        )
        for number, registers in enumerate(table.reshape(-1, 4, lanes))
    )
    return reduce(operator.or_, hits)
