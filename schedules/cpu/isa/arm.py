"""NEON instructions for the primitives of `definition.primitives`. Each returns None where it has none."""

from tvm import tirx

from tvmops.definition.primitives import Expr, bits_of, dtype_of, lanes_in
from tvmops.targets import Target


def _intrinsic(target: Target, aarch64: str, armv7: str, dtype: str, *arguments: Expr) -> Expr:
    name = f"llvm.aarch64.neon.{aarch64}" if target.arch == "aarch64" else f"llvm.arm.neon.{armv7}"
    return tirx.call_llvm_pure_intrin(dtype, name, *arguments)


def dot_int8(target: Target, total: Expr, inputs: Expr, weights: Expr) -> Expr:
    """sdot or smmla. Unsigned operands are shifted to signed ones beforehand, which spares udot and ummla."""
    if lanes_in(total) != 4:
        return None
    name = "sdot"
    if bits_of(inputs) == 64:
        # `convolution.tile_sums` gives the lanes as two pixels by two filters.
        name, inputs, weights = "smmla", tirx.Shuffle([inputs], [0, 2]), tirx.Shuffle([weights], [0, 1])
    # Only sdot's last operand can be a lane of a register.
    operands = (
        tirx.reinterpret("int8x16", word) for word in ((weights, inputs) if name == "sdot" else (inputs, weights))
    )
    return _intrinsic(target, name, name, "uint32x4", total, *operands)


def widening_product(target: Target, a: Expr, b: Expr) -> Expr:
    """vmull, which LLVM fuses with the addition. On AArch64 it finds smlal by itself."""
    if lanes_in(a) != 4:
        return None
    return _intrinsic(target, "", "vmulls", "uint32x4", b, a)


def nearest_integer(target: Target, value: Expr) -> Expr:
    """fcvtns."""
    if lanes_in(value) != 4:
        return None
    return _intrinsic(target, "fcvtns", "", "int32x4", value)


def high_product(target: Target, a: Expr, multiplier: Expr, nudge: Expr) -> Expr:
    """sqrdmulh rounds and sqdmulh floors. They saturate only if both operands are the least int32."""
    if lanes_in(a) != 4 or not isinstance(nudge, tirx.Broadcast) or not isinstance(nudge.value, tirx.IntImm):
        return None
    names = {0: ("sqdmulh", "vqdmulh"), 1 << 30: ("sqrdmulh", "vqrdmulh")}[nudge.value.value]
    return _intrinsic(target, *names, "int32x4", a, multiplier)


def at_least(target: Target, value: Expr, bound: Expr) -> Expr:
    """fmax, which passes NaN on."""
    return tirx.call_llvm_pure_intrin(dtype_of(value), "llvm.maximum", value, bound)


def greater(target: Target, a: Expr, b: Expr) -> Expr:
    return at_least(target, a, b)


def at_most(target: Target, value: Expr, bound: Expr) -> Expr:
    return tirx.call_llvm_pure_intrin(dtype_of(value), "llvm.minimum", value, bound)


INSTRUCTIONS = {
    arch: {rule.__name__: rule for rule in (dot_int8, high_product, at_least, at_most, greater, own)}
    for arch, own in (("aarch64", nearest_integer), ("armv7", widening_product))
}
