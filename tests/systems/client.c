/* Runs the export "net" on the file `x`, and writes its output to the file `y`. */
#include <stdio.h>
#include <string.h>

#include "net.h"

#define REQUIRE(condition) \
  if (!(condition)) return fprintf(stderr, "line %d failed\n", __LINE__), 1

static _Alignas(NET_ALIGNMENT) char packed[NET_PACKED_BYTES], workspace[NET_WORKSPACE_BYTES(1)];
static int8_t x[NET_INPUT_ELEMENTS], y[NET_OUTPUT_ELEMENTS];

int main(void) {
  FILE *file = fopen("x", "rb");
  REQUIRE(file && fread(x, sizeof x, 1, file));
  net_context context = {.packed = packed, .workspace = workspace, .workspace_bytes = sizeof workspace};
  REQUIRE(!net_pack(packed) && !net_execute(&context, x, y));
#ifndef WITHOUT_HANDLES
  /* With all cores and with more, and long enough apart that the workers end and start again. */
  for (int round = 0; round < 6; round++) {
    net *handle;
    REQUIRE(!net_create(&handle, round % 2 * 5));
    for (int repeat = 0; repeat < 50; repeat++) {
      int8_t again[NET_OUTPUT_ELEMENTS] = {0};
      REQUIRE(!net_run(handle, x, again) && !memcmp(y, again, sizeof y));
      for (volatile int idle = 0; idle < 3000000 * (repeat % 10 == 0); idle++) continue;
    }
    net_destroy(handle);
  }
#endif
  REQUIRE((file = fopen("y", "wb")) && fwrite(y, sizeof y, 1, file) && !fclose(file));
  return 0;
}
