"""Scalar operations that targets have special instructions for, or that TVM's own forms get wrong.

Each is an opaque call that TVM vectorizes like any other. A backend then replaces it with an instruction, or with its
plain meaning from `MEANINGS`. Stock TVM takes the plain meaning, when it legalizes intrinsics.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from tvm import ir, te, tirx

Expr = Any
TeTensor = Any
MOST_HALVES = 1024
PREFIX = "tvmops."
_ATOMS = (tirx.Broadcast, tirx.IntImm, tirx.FloatImm)


def dtype_of(value: Expr) -> str:
    return str(tirx.convert(value).ty.dtype)


def lanes_in(value: Expr) -> int:
    return int(dtype_of(value).partition("x")[2] or 1)


def bits_of(value: Expr) -> int:
    """Of one lane."""
    return 8 * np.dtype(dtype_of(value).partition("x")[0]).itemsize


def retyped(value: Expr, dtype: str) -> str:
    """`dtype` with as many lanes as `value`."""
    _, times, lanes = dtype_of(value).partition("x")
    return dtype + times + lanes


def extents_of(tensor: TeTensor) -> tuple[Any, ...]:
    """Its shape, with Python's integers for the extents that are known."""
    return tuple(extent.value if isinstance(extent, tirx.IntImm) else extent for extent in tensor.shape)


def call_name(node: Expr) -> str:
    """Such as "tvmops.select", "exp" or "tensor_load". Empty for anything but a call."""
    if not isinstance(node, ir.Call):
        return ""
    return node.op.name if node.op.name.startswith(PREFIX) else node.op.name.rpartition(".")[2]


def cast(value: Expr, dtype: str) -> Expr:
    """Between signed and unsigned it wraps. TVM's own cast is assumed not to, and clamps that follow it get dropped."""
    value = tirx.convert(value)
    if isinstance(value, tirx.IntImm) and "int" in dtype:
        # TVM takes a reinterpreted constant 0 for a null pointer.
        return tirx.const(int(np.array(value.value).astype(dtype)), dtype)
    if {dtype_of(value), retyped(value, dtype)} in (
        {retyped(value, f"{u}int{n}") for u in ("", "u")} for n in (32, 64)
    ):
        return bits_as(value, dtype)
    return value.astype(retyped(value, dtype))


def bits_as(value: Expr, dtype: str) -> Expr:
    return tirx.reinterpret(retyped(value, dtype), tirx.convert(value))


def constant(value: float, like: Expr) -> Expr:
    """A scalar of the element type of `like`."""
    return tirx.const(value, dtype_of(like).partition("x")[0])


def select(condition: Expr, chosen: Expr, otherwise: Expr) -> Expr:
    """Evaluates both sides, so it vectorizes. `te.if_then_else` is the one that guards a load.

    It is opaque because TVM simplifies each side of a Select as if it ran only when chosen, which drops the clamps
    that keep its loads in bounds.
    """
    if isinstance(condition, bool):
        return chosen if condition else otherwise
    return _call("select", dtype_of(chosen), condition, chosen, otherwise)


def _select_meaning(condition: Expr, chosen: Expr, otherwise: Expr) -> Expr:
    return tirx.Select(scalar_of(condition), chosen, otherwise)


def with_named(arguments: Sequence[Expr], body: Callable[..., Expr]) -> Expr:
    """`body(*arguments)` with one copy of each. TVM walks expressions as trees, so copies multiply its work."""
    names = [value if isinstance(value, _ATOMS) else tirx.Var("argument", value.ty) for value in arguments]
    result = body(*names)
    for name, value in zip(names, arguments, strict=True):
        result = result if name is value else _let(name, value, result)
    return result


def _let(name: Expr, value: Expr, body: Expr) -> Expr:
    """Stock TVM's analyzer fails on an integer Let inside the value of another, so the inner one goes first."""
    if isinstance(value, tirx.Let):
        return tirx.Let(value.var, value.value, _let(name, value.body, body))
    return tirx.Let(name, value, body)


def named(value: Expr, body: Callable[[Expr], Expr]) -> Expr:
    return with_named([tirx.convert(value)], body)


def one_of(index: Expr, options: Sequence[Expr]) -> Expr:
    """`options[index]`, as selects that fold away once the loop over `index` is unrolled."""
    result = options[-1]
    for position in range(len(options) - 2, -1, -1):
        result = select(index == position, options[position], result)
    return result


def reduce_axes(**extents: Expr) -> list[tirx.IterVar]:
    return [te.reduce_axis((0, extent), name) for name, extent in extents.items()]


def fold(combine: Callable[[Expr, Expr], Expr], start: Expr, term: Expr, axes: Sequence[tirx.IterVar]) -> Expr:
    """A reduction from any starting value. `te.sum` has `init`, but `create_prim_func` drops it silently."""
    return te.comm_reducer(lambda total, next_: combine(total, next_), lambda _: start)(term, axis=list(axes))


def least(dtype: str) -> Expr:
    return tirx.const(-math.inf if dtype.startswith("float") else np.iinfo(dtype).min, dtype)


def greatest(term: Expr, axes: Sequence[tirx.IterVar]) -> Expr:
    """`te.max` over axes, but NaN if any term is."""
    return fold(greater if dtype_of(term) == "float32" else te.max, least(dtype_of(term)), term, axes)


def _call(name: str, dtype: str, *arguments: Expr) -> Expr:
    return tirx.call_intrin(dtype, PREFIX + name, *map(tirx.convert, arguments))


def dot(operand: str, inputs: Expr, weights: Expr) -> Expr:
    """The sum of products of the elements that two words hold: `operand` inputs by as many signed weights."""
    return _call(f"dot_{operand}", "uint32", inputs, weights)


def dot_pairs(first: Expr, first_weights: Expr, second: Expr, second_weights: Expr) -> Expr:
    """The sum of two `product_pair`, for the low and the high bytes of int16 words."""
    return _call("dot_pairs", "uint32", first, first_weights, second, second_weights)


def product_pair(first: Expr, first_weight: Expr, second: Expr, second_weight: Expr) -> Expr:
    """Of int8 values: first × first_weight + (second + 1) × second_weight, as int16.

    Two plain products could reach 2^15. These cannot, and NEON gets the second by subtracting ~second × second_weight.
    """
    return _call("product_pair", "int16", first, first_weight, second, second_weight)


def byte_product(a: Expr, b: Expr) -> Expr:
    """Of two int8 values, as int16."""
    return _call("byte_product", "int16", a, b)


def interleave(low: Expr, high: Expr) -> Expr:
    """Two int8 or two int16 values as a word."""
    return _call("interleave", f"int{2 * bits_of(low)}", low, high)


def weave(low: Expr, high: Expr) -> Expr:
    """Two int16 values as a word. Vectorized, each lane gets those of its `woven_lane`, as x86's unpacks give them."""
    return _call("weave", "int32", low, high)


def woven_lane(lane: Expr, lanes: int) -> Expr:
    """Of every eight lanes, the first four go to the first half of the result, and the others to the second."""
    half = lanes // 2
    return lane % half // 4 * 8 + lane // half * 4 + lane % 4


def add_halves(a: Expr, b: Expr) -> Expr:
    """Adds two words of two int16 values each."""
    return _call("add_halves", "int32", a, b)


def widening_product(a: Expr, b: Expr) -> Expr:
    """Of two int16 values."""
    return _call("widening_product", "uint32", a, b)


def saturating_add(a: Expr, b: Expr) -> Expr:
    return _call("saturating_add", dtype_of(a), a, b)


def at_least(value: Expr, bound: Expr) -> Expr:
    """The maximum. A NaN `value` passes, which `te.max` does not promise."""
    return _call("at_least", dtype_of(value), value, bound)


def at_most(value: Expr, bound: Expr) -> Expr:
    return _call("at_most", dtype_of(value), value, bound)


def greater(a: Expr, b: Expr) -> Expr:
    """The maximum of two float32 values, which is NaN if either is."""
    return _call("greater", "float32", a, b)


def is_nan(value: Expr) -> Expr:
    """Of a float32, by its bits. TVM folds `x != x` to false."""
    return (bits_as(value, "int32") & 0x7FFFFFFF) > 0x7F800000


def nearest_integer(value: Expr) -> Expr:
    """A float32 below 2^31 as int32, ties to even. Past ±2^22 it may saturate there."""
    return _call("nearest_integer", "int32", value)


def high_product(a: Expr, multiplier: Expr, nudge: Expr) -> Expr:
    """`(a × multiplier + nudge) >> 31` of int32 values, where the multiplier is not negative."""
    return _call("high_product", "int32", a, multiplier, nudge)


def double_halves(total: Expr, low: Expr, high: Expr) -> Expr:
    """Twice the float64 product of an integer and a positive ratio, cut towards zero and clamped to ±`MOST_HALVES`.

    The ratio comes as its two words.
    """
    return _call("double_halves", "int32", total, low, high)


def rounding_shift(value: Expr, negated_bits: Expr) -> Expr:
    """An int32 shifted right by 1 to 32 bits, with ties upward. NEON takes the amount as a negative left shift."""
    return _call("rounding_shift", "int32", value, negated_bits)


def saturating_shift(value: Expr, bits: Expr) -> Expr:
    """An int32 shifted left by -31 to 31 bits. To the left it saturates, and to the right it rounds down."""
    return _call("saturating_shift", "int32", value, bits)


def halve_to_byte(value: Expr, dtype: str) -> Expr:
    """Half of an int16, with ties upward, saturated to int8 or uint8."""
    return _call(f"halve_to_{dtype}", dtype, value)


def pick(first: Expr, length: int, index: Expr, depth: int = 1) -> Expr:
    """Word `index` of the `length` elements that start at the load `first`. A word is `depth` elements.

    Once loops are unrolled, the index of each lane must be a constant. The elements are then loaded as whole vectors
    and shuffled, where TVM would load each lane alone.
    """
    first = tirx.convert(first)
    return _call("pick", dtype_of(first) if depth == 1 else f"int{depth * bits_of(first)}", first, length, depth, index)


def lookup(table: bytes, index: Expr) -> Expr:
    """`table[index]` as uint8, for a uint8 index into 256 bytes."""
    return _call(
        "lookup", "uint8", index, *(tirx.const(word, "int32") for word in np.frombuffer(table, "<i4").tolist())
    )


def bytes_of(words: Iterable[Expr]) -> np.ndarray:
    """The table of a `lookup`, from its arguments after the index."""
    return np.array([scalar_of(word).value for word in words], "<i4").view("uint8")


def entry(values: np.ndarray, index: Expr) -> Expr:
    """`values[index]`, from a table of constants. TE has no constant tensors."""
    if (values == values[0]).all():
        return tirx.const(values[0].item(), values.dtype.name)
    return _call("entry", values.dtype.name, index, *(tirx.const(x, values.dtype.name) for x in values.tolist()))


def scalar_of(value: Expr) -> Expr:
    """What the vectorizer has repeated over the lanes."""
    return value.value if isinstance(value, tirx.Broadcast) else value


def table_of(call: Expr) -> np.ndarray:
    """The values of an `entry`."""
    return np.array([scalar_of(value).value for value in list(call.args)[1:]], dtype_of(call).partition("x")[0])


def _entry_meaning(index: Expr, *values: Expr) -> Expr:
    def search(first: int, end: int) -> Expr:
        middle = (first + end) // 2
        return (
            tirx.Select(index < middle, search(first, middle), search(middle, end)) if middle > first else values[first]
        )

    return search(0, len(values))


def _lookup_meaning(index: Expr, *words: Expr) -> Expr:
    position = cast(index, "int32")
    return cast(_entry_meaning(position >> 2, *words) >> ((position & 3) << 3), "uint8")


def _dot_meaning(operand: str, bits: int) -> Callable[[Expr, Expr], Expr]:
    def meaning(inputs: Expr, weights: Expr) -> Expr:
        depth = bits_of(inputs) // bits

        def element(word: Expr, dtype: str, position: int) -> Expr:
            return cast(cast(word >> constant(position * bits_of(word) // depth, word), dtype), "int32")

        weight = f"int{bits_of(weights) // depth}"
        products = (element(inputs, operand, i) * element(weights, weight, i) for i in range(depth))
        first, *rest = (cast(product, "uint32") for product in products)
        return sum(rest, first)

    return meaning


def fenced(vector: Expr) -> Expr:
    """The same vector, which LLVM then cannot trace to its source. On a CPU only."""
    floats = tirx.reinterpret(f"float32x{lanes_in(vector) * bits_of(vector) // 32}", vector)
    fence = tirx.call_llvm_pure_intrin(dtype_of(floats), "llvm.arithmetic.fence", floats)
    return tirx.reinterpret(dtype_of(vector), fence)


def _weave_meaning(low: Expr, high: Expr) -> Expr:
    lanes = lanes_in(low)
    order = [woven_lane(lane, lanes) + side for lane in range(lanes) for side in (0, lanes)]
    # Unfenced, LLVM shuffles bytes before it widens them, across the halves of the register.
    return tirx.reinterpret(retyped(low, "int32"), tirx.Shuffle([fenced(low), fenced(high)], order))


def _interleave_meaning(low: Expr, high: Expr) -> Expr:
    lanes = lanes_in(low)
    order = [lane + side for lane in range(lanes) for side in (0, lanes)]
    return tirx.reinterpret(retyped(low, f"int{2 * bits_of(low)}"), tirx.Shuffle([low, high], order))


def _byte_product_meaning(a: Expr, b: Expr) -> Expr:
    return cast(a, "int16") * cast(b, "int16")


def _product_pair_meaning(first: Expr, first_weight: Expr, second: Expr, second_weight: Expr) -> Expr:
    return _byte_product_meaning(first, first_weight) - _byte_product_meaning(~second, second_weight)


def _dot_pairs_meaning(*words: Expr) -> Expr:
    low, high = (_product_pair_meaning(*(cast(x >> constant(bits, x), "int8") for x in words)) for bits in (0, 8))
    return cast(cast(low, "int32") + cast(high, "int32"), "uint32")


def _add_halves_meaning(a: Expr, b: Expr) -> Expr:
    halves = f"int16x{2 * lanes_in(a)}"
    return tirx.reinterpret(dtype_of(a), tirx.reinterpret(halves, a) + tirx.reinterpret(halves, b))


def _saturating_add_meaning(a: Expr, b: Expr) -> Expr:
    dtype = dtype_of(a).partition("x")[0]
    limit = 1 << (int(dtype.removeprefix("int")) - 1)
    total = cast(a, "int64") + cast(b, "int64")
    return cast(te.max(te.min(total, constant(limit - 1, total)), constant(-limit, total)), dtype)


def _saturating_shift_meaning(value: Expr, bits: Expr) -> Expr:
    wide = cast(value >> te.max(-bits, 0), "int64") << cast(te.max(bits, 0), "int64")
    return cast(te.max(te.min(wide, constant(2**31 - 1, wide)), constant(-(2**31), wide)), "int32")


def _halve_meaning(dtype: str) -> Callable[[Expr], Expr]:
    limits = np.iinfo(dtype)
    return lambda value: cast(te.max(te.min((cast(value, "int32") + 1) >> 1, limits.max), limits.min), dtype)


def _nearest_integer_meaning(value: Expr) -> Expr:
    # Adding 1.5 × 2^23 leaves the rounded integer in the low bits of the mantissa.
    return bits_as(te.max(te.min(value, 2.0**22), -(2.0**22)) + 12582912.0, "int32") - 0x4B400000


def _high_product_meaning(a: Expr, multiplier: Expr, nudge: Expr) -> Expr:
    return cast((cast(a, "int64") * cast(multiplier, "int64") + cast(nudge, "int64")) >> 31, "int32")


def double_halves_meaning(total: Expr, low: Expr, high: Expr) -> Expr:
    ratio = bits_as((cast(high, "int64") << 32) | cast(cast(low, "uint32"), "int64"), "float64")
    limit = constant(MOST_HALVES, ratio)
    return cast(te.max(te.min(cast(total, "float64") * ratio * constant(2, ratio), limit), -limit), "int32")


MEANINGS: dict[str, Callable[..., Expr]] = {
    "dot_int16": _dot_meaning("int16", 16),
    "dot_int8": _dot_meaning("int8", 8),
    "dot_uint8": _dot_meaning("uint8", 8),
    "dot_pairs": _dot_pairs_meaning,
    "product_pair": _product_pair_meaning,
    "byte_product": _byte_product_meaning,
    "interleave": _interleave_meaning,
    "rounding_shift": lambda value, negated_bits: ((value >> ~negated_bits) + 1) >> 1,
    "saturating_shift": _saturating_shift_meaning,
    "halve_to_int8": _halve_meaning("int8"),
    "halve_to_uint8": _halve_meaning("uint8"),
    "weave": _weave_meaning,
    "add_halves": _add_halves_meaning,
    "select": _select_meaning,
    "widening_product": lambda a, b: cast(cast(a, "int32") * cast(b, "int32"), "uint32"),
    "saturating_add": _saturating_add_meaning,
    "at_least": lambda value, bound: tirx.Select(value < bound, bound, value),
    "at_most": lambda value, bound: tirx.Select(value > bound, bound, value),
    "greater": lambda a, b: tirx.Select(tirx.Or(a < b, is_nan(b)), b, a),
    "entry": _entry_meaning,
    "lookup": _lookup_meaning,
    "nearest_integer": _nearest_integer_meaning,
    "high_product": _high_product_meaning,
    "double_halves": double_halves_meaning,
}


def plain_meaning(node: Expr) -> Expr:
    """Of a call of a primitive. Any other call is returned as it is."""
    name = call_name(node)
    if not name.startswith(PREFIX):
        return node
    meaning = MEANINGS[name.removeprefix(PREFIX)]
    uses_each_once = meaning in (_select_meaning, _high_product_meaning, double_halves_meaning)
    return meaning(*node.args) if uses_each_once else with_named(list(node.args), meaning)


for _name in (*MEANINGS, "pick"):
    ir.register_op_attr(PREFIX + _name, "TVectorizable", True)
    ir.register_op_attr(PREFIX + _name, "TCallEffectKind", tirx.CallEffectKind.Pure.value)
    ir.register_op_attr(PREFIX + _name, "TScriptPrinterName", _name)
    if _name in MEANINGS:
        ir.register_op_attr(PREFIX + _name, "default.FLegalize", plain_meaning)
