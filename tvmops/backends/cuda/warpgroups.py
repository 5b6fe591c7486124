"""Hopper's `wgmma`. It names each of its sums, so there is a function for each size."""

import re

_CALL = re.compile(r"warpgroup_product<(\d+), (\d+)>")
# The type of the sums, their registers' constraint, the instruction's shape and types, and its last operands.
_KINDS = [("float", "f", "k16.f32.f16.f16", ", 1, 1, 0, 0"), ("uint", "r", "k32.s32.s8.s8", "")]


def definitions(source: str) -> str:
    """Of the `warpgroup_product<pixels, pitch>` that `source` calls. A pixel's sums are `pitch` from the next one's."""
    if not (call := _CALL.search(source)):
        return ""
    pixels, pitch = map(int, call.groups())
    places = [(pair + odd) * pitch + lane for pair in range(0, pixels, 2) for lane in (0, 1) for odd in (0, 1)]
    names, count = ", ".join(f"%{number}" for number in range(len(places))), len(places)
    functions = (
        f"""template <int, int>
__device__ __forceinline__ void warpgroup_product({total} *totals, const int *weights, const int *inputs, int word) {{
  asm volatile("wgmma.mma_async.sync.aligned.m64n{4 * pixels}{shape} {{{names}}}, %{count}, %{count + 1}, 1{rest};"
               : {", ".join(f'"+{constraint}"(totals[{place}])' for place in places)}
               : "l"(matrix_descriptor(weights, word)), "l"(matrix_descriptor(inputs, word)));
}}
"""
        for total, constraint, shape, rest in _KINDS
    )
    return f"#ifdef __CUDACC__\n{''.join(functions)}#endif\n"
