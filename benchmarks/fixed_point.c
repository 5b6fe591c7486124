/* The baseline of variants.py: fixed-point convolution, NCHW, unpadded, with an R × R kernel. Sizes are macros. */
#include <stdint.h>

static int64_t saturate(int64_t value, int bits) {
  int64_t most = ((int64_t)1 << (bits - 1)) - 1;
  return value > most ? most : value < -most - 1 ? -most - 1 : value;
}

void convolve(const T *input, const T *weights, const T *bias, T *output) {
  for (int k = 0; k < K; k++)
    for (int y = 0; y <= H - R; y++)
      for (int x = 0; x <= W - R; x++) {
        int64_t sum = 0;
        for (int c = 0; c < C; c++)
          for (int i = 0; i < R; i++)
            for (int j = 0; j < R; j++) {
              int32_t product = input[(c * H + y + i) * W + x + j] * weights[((k * C + c) * R + i) * R + j];
              sum = saturate(sum + ((product + (1 << (P - 1))) >> P), 2 * BITS);
            }
        *output++ = (T)saturate(sum + bias[k], BITS);
      }
}
