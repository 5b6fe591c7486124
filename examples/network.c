/* Runs a whole network from C.
 *
 *   python examples/make_model.py stripes.onnx
 *   tvmops export stripes.onnx -o dist
 *   cc examples/network.c -Idist dist/libstripes.a -pthread -o network && ./network
 */
#include <stdio.h>

#include "stripes.h"

static const char *const names[STRIPES_OUTPUT_ELEMENTS] = {"horizontal", "vertical", "falling", "rising"};
static const int shape[] = STRIPES_INPUT_SHAPE; /* the model's own: batch, channels, height, width */

static void draw(float *image, int direction) {
  for (int y = 0; y < shape[2]; y++)
    for (int x = 0; x < shape[3]; x++) {
      int across[] = {y, x, x - y + shape[2], x + y};
      image[y * shape[3] + x] = (float)(across[direction] / 3 % 2);
    }
}

int main(void) {
  static float image[STRIPES_INPUT_ELEMENTS];
  float probabilities[STRIPES_OUTPUT_ELEMENTS];
  stripes *network;
  int wrong = 0, status = stripes_create(&network, 1);

  for (int drawn = 0; drawn < STRIPES_OUTPUT_ELEMENTS && !status; drawn++) {
    draw(image, drawn);
    if ((status = stripes_run(network, image, probabilities))) break;
    int best = 0;
    for (int other = 1; other < STRIPES_OUTPUT_ELEMENTS; other++)
      if (probabilities[other] > probabilities[best]) best = other;
    printf("Drew %s stripes; the network says %s (%.0f%%)\n", names[drawn], names[best], 100 * probabilities[best]);
    wrong += best != drawn;
  }
  stripes_destroy(network);
  if (status) fprintf(stderr, "%s\n", stripes_describe(status));
  return status || wrong;
}
