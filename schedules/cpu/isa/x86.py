"""x86 instructions for the primitives of `definition.primitives`. Each returns None where it has none."""

from tvm import tirx

from tvmops.definition.primitives import Expr, bits_as, bits_of, cast, constant, lanes_in, retyped
from tvmops.targets import Target


def _intrinsic(name: str, dtype: str, *arguments: Expr) -> Expr:
    return tirx.call_llvm_pure_intrin(dtype, f"llvm.x86.{name}", *arguments)


def _as(value: Expr, dtype: str, per_word: int) -> Expr:
    return tirx.reinterpret(f"{dtype}x{lanes_in(value) * per_word}", value)


def _is_native(target: Target, value: Expr) -> bool:
    return lanes_in(value) in (4, 8, 16) and lanes_in(value) <= target.isa.lanes


def dot_int16(target: Target, total: Expr, inputs: Expr, weights: Expr) -> Expr:
    """pmaddwd. With VNNI, LLVM fuses it with the addition."""
    if not _is_native(target, total):
        return None
    name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[lanes_in(total)]
    weights = cast(_as(weights, f"int{bits_of(weights) // 2}", 2), "int16")
    return total + _intrinsic(name, retyped(total, "uint32"), _as(inputs, "int16", 2), weights)


def dot_uint8(target: Target, total: Expr, inputs: Expr, weights: Expr) -> Expr:
    """vpdpbusd, the form that does not saturate."""
    if not _is_native(target, total):
        return None
    name = f"avx512.vpdpbusd.{32 * lanes_in(total)}"
    return _intrinsic(name, retyped(total, "uint32"), total, _as(inputs, "uint8", 4), _as(weights, "int8", 4))


def nearest_integer(target: Target, value: Expr) -> Expr:
    """cvtps2dq, which gives the least int32 for anything out of range."""
    if not _is_native(target, value):
        return None
    dtype = retyped(value, "int32")
    if lanes_in(value) == 16:
        every_lane, current_rounding = tirx.const(0xFFFF, "uint16"), 4
        return _intrinsic(
            "avx512.mask.cvtps2dq.512", dtype, value, bits_as(value, "int32"), every_lane, current_rounding
        )
    return _intrinsic("sse2.cvtps2dq" if lanes_in(value) == 4 else "avx.cvt.ps2dq.256", dtype, value)


def high_product(target: Target, a: Expr, multiplier: Expr, nudge: Expr) -> Expr:
    """Two pmuldq, on the even and the odd lanes in place, where the plain meaning would cross lanes to widen."""
    if not _is_native(target, a):
        return None
    lanes = lanes_in(a)

    def signed_halves(value: Expr) -> tuple[Expr, Expr]:
        pairs = tirx.reinterpret(f"int64x{lanes // 2}", value)
        odd = tirx.reinterpret(f"int64x{lanes // 2}", tirx.Shuffle([value], [lane | 1 for lane in range(lanes)]))
        return tuple((half << constant(32, half)) >> constant(32, half) for half in (pairs, odd))

    halves = zip(signed_halves(a), signed_halves(multiplier), signed_halves(nudge), strict=True)
    even, odd = (cast(x * m + extra, "uint64") for x, m, extra in halves)
    parts = [tirx.reinterpret(retyped(a, "int32"), p) for p in (even >> constant(31, even), odd << constant(1, odd))]
    return tirx.Shuffle(parts, [lane + lane % 2 * lanes for lane in range(lanes)])


INSTRUCTIONS = {rule.__name__: rule for rule in (dot_int16, dot_uint8, nearest_integer, high_product)}
