/* The part of a plan that runs on a GPU. backends/manifest.py describes the fields. */
#ifndef TVMOPS_GPU_PLAN_H
#define TVMOPS_GPU_PLAN_H

#include "../core/plan.h"

typedef struct {
  enum { TVMOPS_IN_PORT, TVMOPS_IN_DATA, TVMOPS_IN_PACKED, TVMOPS_IN_SHARED } region;
  const char *data;
  size_t port, offset, bytes, rows, blocks;
} tvmops_gpu_buffer;

typedef struct {
  const char *function, *code;
  size_t code_bytes, groups, items, shared_bytes, overlaps;
  unsigned argument_count;
  const unsigned *arguments; /* which of the plan's buffers */
} tvmops_gpu_launch;

typedef struct tvmops_gpu_plan {
  const tvmops_gpu_buffer *buffers;
  const tvmops_gpu_launch *launches;
  unsigned buffer_count, launch_count;
} tvmops_gpu_plan;

#endif
