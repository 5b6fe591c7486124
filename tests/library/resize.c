/* Runs the resizable library "conv" on the files input0, input1, ... Arguments: their batch, height and width. */
#include <limits.h>

#include "check.h"
#include "conv.h"

int main(int count, char **arguments) {
  conv *handle;
  CHECK(conv_create(&handle, 2) == CONV_OK);
  for (int index = 0; 3 * index + 3 < count; index++) {
    char **shape = arguments + 1 + 3 * index, name[32];
    int batch = atoi(shape[0]), height = atoi(shape[1]), width = atoi(shape[2]);
    conv_sizes sizes;
    CHECK(conv_measure(batch, height, width, 1, &sizes) == CONV_OK);
    CHECK(conv_reshape(handle, batch, height, width) == CONV_OK);
    CHECK(conv_reshape(handle, 1, 0, 1) == CONV_BAD_SHAPE && conv_reshape(handle, 0, 0, 0) == CONV_BAD_SHAPE);
    CHECK(conv_reshape(handle, INT_MAX, INT_MAX, INT_MAX) == CONV_BAD_SHAPE);
    CHECK(conv_reshape(handle, 1, 40000, 40000) == CONV_BAD_SHAPE);
    sprintf(name, "input%d", index);
    float *input = read_file(name), *output = malloc(sizes.output_elements * sizeof *output);
    CHECK(conv_run(handle, input, output) == CONV_OK);
    sprintf(name, "output%d", index);
    write_file(name, output, sizes.output_elements * sizeof *output);
    printf("(%d, %d, %d, %d)\n", sizes.output_shape[0], sizes.output_shape[1],
           sizes.output_shape[2], sizes.output_shape[3]);
    free(input), free(output);
  }
  conv_destroy(handle);
}
