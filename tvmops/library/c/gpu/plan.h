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
  const char *function, *text;
  size_t bytes;
} tvmops_gpu_code;

/* One that has TVMOPS_COPY for its code copies `groups` bytes from its second argument to its first. */
#define TVMOPS_COPY (-1)
typedef struct {
  int code;
  size_t groups, items, shared_bytes;
  unsigned argument_count;
  const unsigned *arguments; /* which of the plan's buffers */
} tvmops_gpu_launch;

/* The shapes of one network have the same tables, and each runs the launches from `first` up to `end`. */
typedef struct tvmops_gpu_plan {
  const tvmops_gpu_buffer *buffers;
  const tvmops_gpu_code *codes;
  const tvmops_gpu_launch *launches;
  unsigned buffer_count, code_count, launch_count, first, end;
  int is_network;
  int overlaps; /* whether each kernel waits for the previous one itself, and so may be started early */
} tvmops_gpu_plan;

#endif
