/* From a photograph to a detector's boxes. detect.py says which models fit. The photograph is a binary PPM file.
 *
 *   tvmops export detector.tflite --name detector -o dist
 *   cc examples/detect.c -Idist dist/libdetector.a -pthread -o detect && ./detect photograph.ppm
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "detector.h"

static const size_t shape[] = DETECTOR_INPUT_SHAPE; /* batch, height, width, channels */

static uint8_t *read_ppm(const char *path, size_t *width, size_t *height) {
  FILE *file = fopen(path, "rb");
  if (!file) return NULL;
  int levels, has_header = fscanf(file, "P6 %4zu %4zu %3d%*c", width, height, &levels) == 3 && levels == 255;
  size_t count = has_header ? *width * *height : 0;
  uint8_t *pixels = count ? calloc(count, 3) : NULL;
  if (pixels && fread(pixels, 3, count, file) != count) {
    free(pixels);
    pixels = NULL;
  }
  fclose(file);
  return pixels;
}

int main(int argc, char **argv) {
  size_t width, height;
  uint8_t *pixels = argc == 2 ? read_ppm(argv[1], &width, &height) : NULL;
  if (!pixels) {
    fprintf(stderr, "give an 8-bit binary PPM file without comments, of up to 9999 pixels a side\n");
    return 2;
  }
  static uint8_t image[DETECTOR_INPUT_ELEMENTS];
  for (size_t y = 0; y < shape[1]; y++)
    for (size_t x = 0; x < shape[2]; x++)
      memcpy(image + 3 * (y * shape[2] + x), pixels + 3 * (y * height / shape[1] * width + x * width / shape[2]), 3);
  free(pixels);

  float boxes[DETECTOR_OUTPUT0_ELEMENTS], classes[DETECTOR_OUTPUT1_ELEMENTS], scores[DETECTOR_OUTPUT2_ELEMENTS], count;
  detector *network;
  int status = detector_create(&network, 1);
  if (!status) status = detector_run(network, image, boxes, classes, scores, &count);
  detector_destroy(network);
  if (status) {
    fprintf(stderr, "%s\n", detector_describe(status));
    return 1;
  }
  for (int found = 0; found < count && scores[found] >= 0.5f; found++) {
    const float *box = boxes + 4 * found; /* top, left, bottom, right, as shares of the image */
    printf("class %.0f, score %.2f: x %.0f to %.0f, y %.0f to %.0f\n", classes[found], scores[found],
           (double)box[1] * width, (double)box[3] * width, (double)box[0] * height, (double)box[2] * height);
  }
  return 0;
}
