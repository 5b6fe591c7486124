"""NEON instructions for the primitives of `definition.primitives`. Each returns None where it has none."""

from tvm import tirx

from tvmops.definition.primitives import Expr, bits_of, dtype_of, fenced, lanes_in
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


def byte_product(target: Target, a: Expr, b: Expr) -> Expr:
    """smull."""
    return _intrinsic(target, "smull", "vmulls", "int16x8", a, b) if lanes_in(a) == 8 else None


def product_pair(target: Target, first: Expr, first_weight: Expr, second: Expr, second_weight: Expr) -> Expr:
    """smull and smlsl."""
    if lanes_in(first) != 8:
        return None
    return byte_product(target, first, first_weight) - byte_product(target, ~second, second_weight)


def _joined(low: Expr, high: Expr) -> Expr:
    return tirx.Shuffle([low, high], list(range(2 * lanes_in(low))))


def _halves(register: Expr) -> list[Expr]:
    whole = tirx.reinterpret("int8x16", fenced(register))
    return [tirx.Shuffle([whole], list(range(first, first + 8))) for first in (0, 8)]


def dot_pairs(target: Target, total: Expr, *words: Expr) -> Expr:
    """smull, smlsl and sadalp."""
    if lanes_in(total) != 4:
        return None
    first, first_weights, second, second_weights = words
    if target.arch == "aarch64":
        # As the halves of one register, both sides are loaded at once, shuffled at once, and inverted at once.
        mask = _joined(*(tirx.Broadcast(tirx.const(x, "int16"), 4) for x in (0, -1)))
        first, second = _halves(_joined(first, second) ^ mask)
        first_weights, second_weights = _halves(_joined(first_weights, second_weights))
    else:
        sides = first, first_weights, ~second, second_weights
        first, first_weights, second, second_weights = (tirx.reinterpret("int8x8", word) for word in sides)
    products = byte_product(target, first, first_weights) - byte_product(target, second, second_weights)
    if target.arch == "armv7":
        return _intrinsic(target, "", "vpadals", "uint32x4", total, products)
    return total + _intrinsic(target, "saddlp", "", "uint32x4", products)


def rounding_shift(target: Target, value: Expr, negated_bits: Expr) -> Expr:
    """srshl."""
    return _intrinsic(target, "srshl", "vrshifts", "int32x4", value, negated_bits) if lanes_in(value) == 4 else None


def saturating_shift(target: Target, value: Expr, bits: Expr) -> Expr:
    """sqshl."""
    return _intrinsic(target, "sqshl", "", "int32x4", value, bits) if lanes_in(value) == 4 else None


def halve_to_int8(target: Target, value: Expr) -> Expr:
    """sqrshrn."""
    return _intrinsic(target, "sqrshrn", "", "int8x8", value, 1) if lanes_in(value) == 8 else None


def halve_to_uint8(target: Target, value: Expr) -> Expr:
    """sqrshrun."""
    return _intrinsic(target, "sqrshrun", "", "uint8x8", value, 1) if lanes_in(value) == 8 else None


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


_SHARED = (dot_int8, dot_pairs, byte_product, product_pair, high_product, rounding_shift, at_least, at_most, greater)
_OWN = {"aarch64": (nearest_integer, saturating_shift, halve_to_int8, halve_to_uint8), "armv7": (widening_product,)}
INSTRUCTIONS = {arch: {rule.__name__: rule for rule in (*_SHARED, *own)} for arch, own in _OWN.items()}
