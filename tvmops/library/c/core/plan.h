/* What generated code and the runtime know of each other. It includes little, so that a table compiles quickly. */
#ifndef TVMOPS_PLAN_H
#define TVMOPS_PLAN_H

#include <stddef.h>

typedef __INT32_TYPE__ int32_t;
typedef __INT64_TYPE__ int64_t;

/* Twice a cache line, because CPUs fetch lines in pairs. */
#define TVMOPS_APART 128
#ifdef _WIN32
#define TVMOPS_HIDDEN
#else
#define TVMOPS_HIDDEN __attribute__((visibility("hidden")))
#endif

enum tvmops_feature {
  TVMOPS_SSE4_1 = 1 << 0,
  TVMOPS_SSE4_2 = 1 << 1,
  TVMOPS_AVX = 1 << 2,
  TVMOPS_AVX2 = 1 << 3,
  TVMOPS_FMA = 1 << 4,
  TVMOPS_F16C = 1 << 5,
  TVMOPS_BMI = 1 << 6,
  TVMOPS_BMI2 = 1 << 7,
  TVMOPS_AVXVNNI = 1 << 8,
  TVMOPS_AVX512F = 1 << 9,
  TVMOPS_AVX512BW = 1 << 10,
  TVMOPS_AVX512DQ = 1 << 11,
  TVMOPS_AVX512VL = 1 << 12,
  TVMOPS_AVX512VNNI = 1 << 13,
  TVMOPS_NEON = 1 << 14,
  TVMOPS_VFP4 = 1 << 15,
  TVMOPS_DOTPROD = 1 << 16,
  TVMOPS_FULLFP16 = 1 << 17,
  TVMOPS_I8MM = 1 << 18,
};

typedef void tvmops_task(void *job, size_t thread, size_t task);
typedef void tvmops_parallel_for(void *pool, tvmops_task *task, void *job, size_t tasks, size_t threads);

/* One run. Every thread reads it, so it shares no cache line with the caller's stack. */
typedef struct __attribute__((aligned(TVMOPS_APART))) {
  char *const *tensors; /* the inputs, then the outputs */
  char *packed, *shared, *scratch;
  size_t scratch_stride;
  int32_t batch, height, width, threads;
  tvmops_parallel_for *parallel_for;
  void *pool;
  int64_t (*nanoseconds)(void);
} tvmops_job;

/* What depends on the shape. Only a resizable plan sets the first three, for its one input and one output. */
typedef struct {
  int64_t output_shape[4], elements[2], largest_buffer;
  int64_t shared_bytes, scratch_bytes;
} tvmops_extents;

typedef struct {
  size_t elements, element_bytes;
} tvmops_port;

/* An operator or a network, compiled for one target. library/plan.py describes it. */
typedef struct tvmops_plan {
  const struct tvmops_plan *fallback;   /* the same for a lesser CPU, or NULL */
  const struct tvmops_plan *next_shape; /* the same network for other inputs, in the same memory, or NULL */
  unsigned features;
  int resizable;
  int32_t shape[3];        /* the batch, height and width that it was made for */
  size_t weight_alignment; /* 0 unless the caller passes the weights */
  size_t packed_bytes;
  int inputs, outputs;
  const tvmops_port *ports;
  void (*measure)(int64_t batch, int64_t height, int64_t width, tvmops_extents *extents);
  void (*pack)(char *packed, char *weights, char *bias);
  void (*run)(tvmops_job *job);         /* on a CPU */
  const struct tvmops_gpu_plan *device; /* on a GPU */
} tvmops_plan;

static inline void tvmops_stage(tvmops_job *job, tvmops_task *task, int64_t tasks) {
  if (tasks > 1 && job->threads > 1) {
    job->parallel_for(job->pool, task, job, (size_t)tasks, (size_t)job->threads);
    return;
  }
  for (int64_t index = 0; index < tasks; index++) task(job, 0, (size_t)index);
}

/* The functions that a resizable kernel's sizes may call. */
static inline int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }
static inline int64_t floor_mod(int64_t a, int64_t b) { return a - floor_div(a, b) * b; }
static inline int64_t min_of(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max_of(int64_t a, int64_t b) { return a > b ? a : b; }

#endif
