#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)                                              \
  do {                                                                \
    if (!(condition)) {                                               \
      fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition); \
      exit(1);                                                        \
    }                                                                 \
  } while (0)

/* A file's content, in a block of exactly its size. */
static inline void *read_file(const char *name) {
  FILE *file = fopen(name, "rb");
  CHECK(file && !fseek(file, 0, SEEK_END));
  size_t size = (size_t)ftell(file);
  void *data = malloc(size);
  rewind(file);
  CHECK(fread(data, 1, size, file) == size);
  fclose(file);
  return data;
}

static inline void write_file(const char *name, const void *data, size_t size) {
  FILE *file = fopen(name, "wb");
  CHECK(file && fwrite(data, 1, size, file) == size && !fclose(file));
}
