/* The GPU runtime, on the API that TVMOPS_CUDA chooses. A negative status is the driver's own error code. */
#include "runtime.c"

#include "gpu_kernel.h"

/* What only the runner and Python use. */
#define TVMOPS_DRIVER static __attribute__((unused))

/* The layout of targets.gpu.Description. */
typedef struct {
  char model[256];
  uint64_t is_cpu, max_items, local_bytes, has_images, sm;
} tvmops_description;

/* What the driver said of this thread's last failure, if anything. */
static _Thread_local char tvmops_log[16 << 10];

#ifdef TVMOPS_CUDA
#include "cuda.c"
#else
#include "opencl.c"
#endif

enum { TVMOPS_INPUT, TVMOPS_OUTPUT, TVMOPS_TABLES };

typedef struct {
  const tvmops_gpu_kernel *kernel;
  tvmops_program program;
  void *arguments[TVMOPS_TABLES + TVMOPS_MAX_TABLES];
  void *copies[TVMOPS_TABLES]; /* of tensors in the host's memory */
} tvmops_gpu_handle;

TVMOPS_API const char *tvmops_gpu_log(void) { return tvmops_log; }

/* A queue on the first GPU, or else on the first device. It lasts as long as the process. */
TVMOPS_API int tvmops_gpu_open(void **queue) { return tvmops_driver_open(queue); }

TVMOPS_API void tvmops_gpu_destroy(tvmops_gpu_handle *handle) {
  if (!handle) return;
  for (int index = 0; index < TVMOPS_TABLES + TVMOPS_MAX_TABLES; index++) {
    void *owned = index < TVMOPS_TABLES ? handle->copies[index] : handle->arguments[index];
    if (owned) tvmops_driver_free(&handle->program, owned);
  }
  tvmops_driver_unload(&handle->program);
  free(handle);
}

static int tvmops_gpu_fill(tvmops_gpu_handle *handle, const void *weights, const void *bias, void *queue) {
  const tvmops_gpu_kernel *kernel = handle->kernel;
  tvmops_block packed = tvmops_allocate(kernel->host->packed_bytes);
  int status = packed.data ? tvmops_pack(kernel->host, packed.data, weights, bias) : TVMOPS_OUT_OF_MEMORY;
  if (!status) status = tvmops_driver_load(&handle->program, kernel, queue);
  for (unsigned index = 0; !status && index < kernel->table_count; index++) {
    const tvmops_table *table = &kernel->tables[index];
    status = tvmops_driver_upload(&handle->program, table, packed.data + table->offset,
                                  &handle->arguments[TVMOPS_TABLES + index]);
  }
  tvmops_free(packed);
  return status;
}

TVMOPS_API int tvmops_gpu_create(const tvmops_gpu_kernel *kernel, tvmops_gpu_handle **result, const void *weights,
                                 const void *bias, void *queue) {
  if (!result) return TVMOPS_BAD_ARGUMENT;
  tvmops_log[0] = 0;
  if (!(*result = calloc(1, sizeof **result))) return TVMOPS_OUT_OF_MEMORY;
  (*result)->kernel = kernel;
  int status = tvmops_gpu_fill(*result, weights, bias, queue);
  if (status) tvmops_gpu_destroy(*result), *result = NULL;
  return status;
}

/* Enqueues one run and returns. */
TVMOPS_API int tvmops_gpu_run(tvmops_gpu_handle *handle, const void *input, void *output, void *queue) {
  if (!handle || !input || !output) return TVMOPS_BAD_ARGUMENT;
  int status = tvmops_driver_check(handle->kernel, (void *)input, output);
  if (status) return status;
  handle->arguments[TVMOPS_INPUT] = (void *)input, handle->arguments[TVMOPS_OUTPUT] = output;
  return tvmops_driver_launch(&handle->program, handle->kernel, queue, handle->arguments);
}

/* Runs on tensors in the host's memory, and waits. With `keeps_output`, what the kernel does not write is kept. */
TVMOPS_API int tvmops_gpu_run_copied(tvmops_gpu_handle *handle, const void *input, void *output, void *queue,
                                     int keeps_output) {
  tvmops_program *program = &handle->program;
  void **copies = handle->copies, *tensors[] = {(void *)input, output};
  size_t bytes[] = {handle->kernel->input_bytes, handle->kernel->output_bytes};
  int status = TVMOPS_OK;
  for (int side = 0; !status && side < TVMOPS_TABLES; side++) {
    if (!copies[side]) status = tvmops_driver_allocate(program, bytes[side], &copies[side]);
    if (!status && (side == TVMOPS_INPUT || keeps_output))
      status = tvmops_driver_copy(program, queue, copies[side], 0, bytes[side], tensors[side], 1);
  }
  if (!status) status = tvmops_gpu_run(handle, copies[TVMOPS_INPUT], copies[TVMOPS_OUTPUT], queue);
  return status ? status
                : tvmops_driver_copy(program, queue, copies[TVMOPS_OUTPUT], 0, bytes[TVMOPS_OUTPUT], output, 0);
}
