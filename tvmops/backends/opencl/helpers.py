"""The functions that generated OpenCL C calls. `{n}` stands for a vector's width.

They need no `half`, `long` or `double`, which mobile devices may lack. The top bit of `hadd` is the carry of a sum.
"""

import re

from tvmops.definition.primitives import MOST_HALVES

IMAGES = """\
__constant sampler_t exact = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;
#define read_texels4(image, x, y) read_imagef(image, exact, (int2)(x, y))
#define read_texels8(image, x, y) (float8)(read_texels4(image, x, y), read_texels4(image, (x) + 1, y))
"""
_HELPERS = {
    "from_half": "float{n} from_half{n}(ushort{n} bits) { return vload_half{n}(0, (const half *)&bits); }",
    "to_half": """\
ushort{n} to_half{n}(float{n} x) { ushort{n} bits; vstore_half{n}_rte(x, 0, (half *)&bits); return bits; }""",
    "high_product": """\
int{n} high_product{n}(int{n} a, int{n} b, int{n} nudge) {
  uint{n} low = hadd(as_uint{n}(a) * as_uint{n}(b), as_uint{n}(nudge));
  return as_int{n}((as_uint{n}(mul_hi(a, b) + (nudge >> 31)) << 1) + (low >> 30));
}""",
    # The top two words of the 96-bit product of both significands. Rounding that to 53 bits changes the first eleven
    # only if all between are ones, and then a tie goes up too.
    "double_halves": """\
int{n} double_halves{n}(int{n} total, int{n} low, int{n} high) {
  uint{n} zeros = clz(abs(total)), size = abs(total) << zeros;
  uint{n} upper = 0x80000000u | as_uint{n}(high) << 11 | as_uint{n}(low) >> 21;
  uint{n} middle = size * upper, below = mul_hi(size, as_uint{n}(low) << 11);
  uint{n} top = mul_hi(size, upper) + (hadd(middle, below) >> 31);
  top += hadd(middle + below, 512u + (top >> 31 << 9)) >> 31;
  uint{n} shift = as_uint{n}(clamp(1020 + as_int{n}(zeros) - (high >> 20), 0, 31));
  int{n} halves = as_int{n}(min(top >> 1 >> shift, {most}u));
  return (halves ^ (total >> 31)) - (total >> 31);
}""".replace("{most}", str(MOST_HALVES)),
    # OpenCL's division may err by 2.5 steps, which would change an integer that is rounded from it.
    "quotient": """\
float{n} quotient{n}(float{n} a, float{n} b) {
  float{n} rough = a / b, corrected = fma(fma(-rough, b, a), 1.0f / b, rough);
  return select(rough, corrected, isfinite(corrected));
}""",
}


def helpers_for(source: str) -> str:
    calls = sorted(set(re.findall(rf"\b({'|'.join(_HELPERS)})(\d*)\(", source)))
    return "".join(_HELPERS[name].replace("{n}", width) + "\n" for name, width in calls)
