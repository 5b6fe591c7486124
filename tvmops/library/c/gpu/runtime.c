/* The GPU runtime, on the API that TVMOPS_CUDA chooses. A negative status is the driver's own error code. */
#include "plan.h"

/* What only the runner and Python use. */
#define TVMOPS_DRIVER static __attribute__((unused))

/* The layout of targets.gpu.Description. */
typedef struct {
  char model[256];
  uint64_t is_cpu, max_items, local_bytes, has_images, sm;
} tvmops_description;

/* What the driver said of this thread's last failure, if anything. */
static _Thread_local char tvmops_log[16 << 10];

typedef struct {
  tvmops_layout layout;
  const tvmops_gpu_plan *device;
  struct tvmops_driver *driver;
  void **modules;   /* one for each code */
  void **functions; /* one for each launch */
  void *arena;
  void **memory; /* for each buffer, the allocation that holds it. Those of ports are the last run's */
  void **copies; /* one for each port, of tensors in the host's memory */
} tvmops_gpu_handle;

static int tvmops_port_count(const tvmops_gpu_handle *handle) {
  return handle->layout.plan->inputs + handle->layout.plan->outputs;
}

/* Weights and tables each have an allocation to themselves. */
static int tvmops_is_uploaded(const tvmops_gpu_buffer *buffer) {
  return buffer->region == TVMOPS_IN_DATA || buffer->region == TVMOPS_IN_PACKED;
}

static size_t tvmops_offset_of(const tvmops_gpu_buffer *buffer) {
  return tvmops_is_uploaded(buffer) ? 0 : buffer->offset;
}

#ifdef TVMOPS_CUDA
#include "cuda.c"
#else
#include "opencl.c"
#endif

TVMOPS_API const char *tvmops_gpu_log(void) { return tvmops_log; }

/* A queue on the first GPU, or else on the first device. It lasts as long as the process. */
TVMOPS_API int tvmops_gpu_open(void **queue) { return tvmops_driver_open(queue); }

static void tvmops_free_copies(tvmops_gpu_handle *handle) {
  for (int index = 0; handle->copies && index < tvmops_port_count(handle); index++)
    if (handle->copies[index]) tvmops_driver_free(handle, handle->copies[index]), handle->copies[index] = NULL;
}

TVMOPS_API void tvmops_gpu_destroy(tvmops_gpu_handle *handle) {
  if (!handle) return;
  if (handle->driver) {
    tvmops_driver_unload(handle);
    for (unsigned index = 0; index < handle->device->buffer_count; index++)
      if (handle->memory[index] && tvmops_is_uploaded(&handle->device->buffers[index]))
        tvmops_driver_free(handle, handle->memory[index]);
    if (handle->arena) tvmops_driver_free(handle, handle->arena);
    tvmops_free_copies(handle);
  }
  free(handle->driver), free(handle->modules), free(handle->functions), free(handle->memory), free(handle->copies);
  free(handle);
}

static int tvmops_gpu_fill(tvmops_gpu_handle *handle, const void *weights, const void *bias, void *queue,
                           const char *cache) {
  const tvmops_gpu_plan *device = handle->device = handle->layout.plan->device;
  handle->modules = calloc(device->code_count, sizeof *handle->modules);
  handle->functions = calloc(device->launch_count, sizeof *handle->functions);
  handle->memory = calloc(device->buffer_count, sizeof *handle->memory);
  handle->copies = calloc((size_t)tvmops_port_count(handle), sizeof *handle->copies);
  tvmops_block packed = tvmops_allocate(handle->layout.plan->packed_bytes);
  if (handle->modules && handle->functions && handle->memory && handle->copies && packed.data)
    handle->driver = calloc(1, sizeof *handle->driver);
  int status = handle->driver ? tvmops_pack(handle->layout.plan, packed.data, weights, bias) : TVMOPS_OUT_OF_MEMORY;
  if (!status) status = tvmops_driver_load(handle, queue, cache);
  size_t arena_bytes = (size_t)handle->layout.extents.shared_bytes;
  if (!status && arena_bytes) status = tvmops_driver_allocate(handle, arena_bytes, &handle->arena);
  for (unsigned index = 0; !status && index < device->buffer_count; index++) {
    const tvmops_gpu_buffer *buffer = &device->buffers[index];
    char *content = buffer->region == TVMOPS_IN_DATA ? (char *)buffer->data : packed.data;
    if (buffer->region == TVMOPS_IN_SHARED) handle->memory[index] = handle->arena;
    if (tvmops_is_uploaded(buffer))
      status = tvmops_driver_upload(handle, buffer, content + buffer->offset, &handle->memory[index]);
  }
  tvmops_free(packed);
  return status;
}

/* `cache` is a folder for compiled OpenCL programs, or NULL. */
TVMOPS_API int tvmops_gpu_create(const tvmops_plan *plan, tvmops_gpu_handle **result, const void *weights,
                                 const void *bias, void *queue, const char *cache) {
  if (!result) return TVMOPS_BAD_ARGUMENT;
  tvmops_log[0] = 0;
  if (!(*result = calloc(1, sizeof **result))) return TVMOPS_OUT_OF_MEMORY;
  int status = tvmops_lay_out(plan, 0, 0, 0, 1, &(*result)->layout);
  if (!status) status = tvmops_gpu_fill(*result, weights, bias, queue, cache);
  if (status) tvmops_gpu_destroy(*result), *result = NULL;
  return status;
}

TVMOPS_API int tvmops_gpu_choose_shape(const tvmops_plan *plan, tvmops_gpu_handle *handle, int shape) {
  if (!handle) return TVMOPS_BAD_ARGUMENT;
  if (!(plan = tvmops_shape(plan, shape))) return TVMOPS_BAD_SHAPE;
  if (plan != handle->layout.plan) tvmops_free_copies(handle);
  handle->layout.plan = plan, handle->device = plan->device;
  return TVMOPS_OK;
}

static int tvmops_has_tensors(const tvmops_gpu_handle *handle, char *const *tensors) {
  for (int index = 0; handle && index < tvmops_port_count(handle); index++)
    if (!tensors[index]) return 0;
  return handle != NULL;
}

/* Enqueues one run and returns. `tensors` has the device's memory for the inputs, then for the outputs. */
TVMOPS_API int tvmops_gpu_run(tvmops_gpu_handle *handle, char *const *tensors, void *queue) {
  if (!tvmops_has_tensors(handle, tensors)) return TVMOPS_BAD_ARGUMENT;
  tvmops_log[0] = 0;
  int status = tvmops_driver_check(&handle->layout, tensors);
  if (status) return status;
  for (unsigned index = 0; index < handle->device->buffer_count; index++)
    if (handle->device->buffers[index].region == TVMOPS_IN_PORT)
      handle->memory[index] = tensors[handle->device->buffers[index].port];
  return tvmops_driver_run(handle, tensors, queue);
}

/* Runs on tensors in the host's memory, and waits. With `keeps_outputs`, what the kernels do not write is kept. */
TVMOPS_API int tvmops_gpu_run_copied(tvmops_gpu_handle *handle, char *const *tensors, void *queue, int keeps_outputs) {
  if (!tvmops_has_tensors(handle, tensors)) return TVMOPS_BAD_ARGUMENT;
  void **copies = handle->copies;
  int status = TVMOPS_OK, inputs = handle->layout.plan->inputs, count = tvmops_port_count(handle);
  for (int index = 0; !status && index < count; index++) {
    size_t bytes = tvmops_port_bytes(&handle->layout, index);
    if (!copies[index]) status = tvmops_driver_allocate(handle, bytes, &copies[index]);
    if (!status && (index < inputs || keeps_outputs))
      status = tvmops_driver_copy(handle, queue, copies[index], 0, bytes, tensors[index], 1);
  }
  if (!status) status = tvmops_gpu_run(handle, (char **)copies, queue);
  for (int index = inputs; !status && index < count; index++) {
    size_t bytes = tvmops_port_bytes(&handle->layout, index);
    status = tvmops_driver_copy(handle, queue, copies[index], 0, bytes, tensors[index], 0);
  }
  return status;
}
