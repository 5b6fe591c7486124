/* Runs the layers of demo.toml from their exported library, checks each against plain loops, and times both.
 *
 *   tvmops export examples/demo.toml -o build --name demo
 *   cc -O2 examples/demo.c -Ibuild build/libdemo.a -pthread -lm -o build/demo && build/demo
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "demo.h"

/* A convolution of stride 1 with SAME padding, whose output is clamped to [0, ceiling]. */
typedef struct {
  const char *name;
  int input_shape[4], output_shape[4], kernel, is_depthwise;
  float ceiling;
  float *input, *weights, *bias, *output;
} Layer;

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec * 1e-9;
}

static void require(int status) {
  if (status == DEMO_OK) return;
  fprintf(stderr, "demo: %s\n", demo_describe(status));
  exit(1);
}

static float *random_floats(int count, float scale) {
  float *values = malloc(count * sizeof *values);
  require(values ? DEMO_OK : DEMO_OUT_OF_MEMORY);
  for (int i = 0; i < count; i++) values[i] = scale * (2.0f * rand() / (float)RAND_MAX - 1);
  return values;
}

static void fill(Layer *layer) {
  int pixels = layer->input_shape[1] * layer->input_shape[2], filters = layer->output_shape[3];
  int taps = layer->kernel * layer->kernel * (layer->is_depthwise ? 1 : layer->input_shape[3]);
  layer->input = random_floats(pixels * layer->input_shape[3], 3);
  layer->weights = random_floats(taps * filters, 2 / sqrtf(taps));
  layer->bias = random_floats(filters, 1);
  layer->output = random_floats(pixels * filters, 100);
}

/* One output by the definition. Weights are OHWI, or HWO for a depthwise layer. */
static float by_loops(const Layer *layer, int y, int x, int filter) {
  int height = layer->input_shape[1], width = layer->input_shape[2], channels = layer->input_shape[3];
  int size = layer->kernel;
  float sum = layer->bias[filter];
  for (int tap = 0; tap < size * size; tap++) {
    int row = y + tap / size - size / 2, column = x + tap % size - size / 2;
    if (row < 0 || row >= height || column < 0 || column >= width) continue;
    const float *pixel = layer->input + (row * width + column) * channels;
    if (layer->is_depthwise)
      sum += pixel[filter] * layer->weights[tap * channels + filter];
    else
      for (int c = 0; c < channels; c++) sum += pixel[c] * layer->weights[(filter * size * size + tap) * channels + c];
  }
  return fminf(fmaxf(sum, 0), layer->ceiling);
}

/* Returns whether the library's output was right. */
static int report(Layer *layer, double library_seconds) {
  int width = layer->output_shape[2], filters = layer->output_shape[3];
  int count = layer->output_shape[1] * width * filters, wrong = 0;
  double start = seconds();
  for (int i = 0; i < count; i++) {
    float expected = by_loops(layer, i / filters / width, i / filters % width, i % filters);
    wrong += !(fabsf(layer->output[i] - expected) < 1e-3f);
  }
  printf("%-10s %8.1f us, plain loops %8.0f us: %d of %d outputs agree\n", layer->name, library_seconds * 1e6,
         (seconds() - start) * 1e6, count - wrong, count);
  free(layer->input), free(layer->weights), free(layer->bias), free(layer->output);
  return !wrong;
}

/* Every layer has its own handle type and functions, used in the same three steps. */
#define TRY_LAYER(name, NAME, ...)                                                             \
  do {                                                                                         \
    Layer layer = {#name, DEMO_##NAME##_INPUT_SHAPE, DEMO_##NAME##_OUTPUT_SHAPE, __VA_ARGS__}; \
    fill(&layer);                                                                              \
    demo_##name *handle;                                                                       \
    require(demo_##name##_create(&handle, layer.weights, layer.bias, 0));                      \
    double best = INFINITY;                                                                    \
    for (int run = 0; run < 100; run++) {                                                      \
      double start = seconds();                                                                \
      require(demo_##name##_run(handle, layer.input, layer.output));                           \
      best = fmin(best, seconds() - start);                                                    \
    }                                                                                          \
    demo_##name##_destroy(handle);                                                             \
    failures += !report(&layer, best);                                                         \
  } while (0)

int main(void) {
  int failures = 0;
  TRY_LAYER(depthwise, DEPTHWISE, .kernel = 3, .is_depthwise = 1, .ceiling = 6);
  TRY_LAYER(expand, EXPAND, .kernel = 1, .ceiling = 6);
  TRY_LAYER(residual, RESIDUAL, .kernel = 3, .ceiling = INFINITY);
  return failures != 0;
}
