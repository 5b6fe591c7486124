/* What a generated GPU kernel and the GPU runtime know of each other. codegen/gpu_manifest.py describes the fields. */
#ifndef TVMOPS_GPU_KERNEL_H
#define TVMOPS_GPU_KERNEL_H

#include "kernel.h"

#define TVMOPS_GPU_ENTRY "tvmops_kernel"
#define TVMOPS_MAX_TABLES 2

typedef struct {
  size_t offset, bytes, rows, blocks;
} tvmops_table;

typedef struct {
  const tvmops_kernel *host;
  const char *code;
  size_t code_bytes, groups, items, input_bytes, output_bytes;
  unsigned table_count;
  tvmops_table tables[TVMOPS_MAX_TABLES];
} tvmops_gpu_kernel;

#endif
