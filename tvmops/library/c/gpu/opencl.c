/* The driver functions of runtime.c, on OpenCL. A queue is a cl_command_queue, and memory a cl_mem. */
#include "opencl_api.h"

#include "opencl_programs.c"

struct tvmops_driver {
  cl_context context;
  cl_device_id device;
  const tvmops_gpu_plan *bound; /* the shape whose kernels have their arguments */
  cl_event last_run;            /* with an arena, which two runs must not use at once */
};

static cl_device_id tvmops_first_device(void) {
  static const uint64_t kinds[] = {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ALL};
  cl_platform_id platforms[16];
  cl_device_id device;
  uint32_t count = 0;
  clGetPlatformIDs(16, platforms, &count);
  for (int kind = 0; kind < 2; kind++)
    for (uint32_t index = 0; index < count && index < 16; index++)
      if (!clGetDeviceIDs(platforms[index], kinds[kind], 1, &device, NULL)) return device;
  return NULL;
}

TVMOPS_DRIVER int tvmops_driver_describe(tvmops_description *description) {
  cl_device_id device = tvmops_first_device();
  if (!device) return CL_DEVICE_NOT_FOUND;
  uint64_t kind = 0;
  size_t items = 0;
  uint32_t images = 0;
  clGetDeviceInfo(device, CL_DEVICE_TYPE, sizeof kind, &kind, NULL);
  clGetDeviceInfo(device, CL_DEVICE_MAX_WORK_GROUP_SIZE, sizeof items, &items, NULL);
  clGetDeviceInfo(device, CL_DEVICE_IMAGE_SUPPORT, sizeof images, &images, NULL);
  clGetDeviceInfo(device, CL_DEVICE_LOCAL_MEM_SIZE, sizeof description->local_bytes, &description->local_bytes, NULL);
  description->is_cpu = (kind & CL_DEVICE_TYPE_CPU) != 0, description->max_items = items,
  description->has_images = images;
  return clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof description->model, description->model, NULL);
}

TVMOPS_DRIVER int tvmops_driver_open(void **queue) {
  cl_device_id device = tvmops_first_device();
  int32_t status = CL_DEVICE_NOT_FOUND;
  cl_context context = device ? clCreateContext(NULL, 1, &device, NULL, NULL, &status) : NULL;
  if (status) return status;
  *queue = clCreateCommandQueue(context, device, CL_QUEUE_PROFILING_ENABLE, &status);
  if (status) clReleaseContext(context);
  return status;
}

static int tvmops_driver_load(tvmops_gpu_handle *handle, void *queue, const char *cache) {
  const tvmops_gpu_plan *plan = handle->device;
  cl_context *context = &handle->driver->context;
  cl_device_id *device = &handle->driver->device;
  if (!queue) return TVMOPS_BAD_ARGUMENT;
  int32_t status = clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof *context, context, NULL);
  if (!status) status = clGetCommandQueueInfo(queue, CL_QUEUE_DEVICE, sizeof *device, device, NULL);
  for (unsigned index = 0; !status && index < plan->code_count; index++)
    status = tvmops_build(*context, *device, &plan->codes[index], cache, (cl_program *)&handle->modules[index]);
  for (unsigned index = 0; !status && index < plan->launch_count; index++) {
    int code = plan->launches[index].code;
    if (code != TVMOPS_COPY)
      handle->functions[index] = clCreateKernel(handle->modules[code], plan->codes[code].function, &status);
  }
  return status;
}

static void tvmops_driver_unload(tvmops_gpu_handle *handle) {
  if (handle->driver->last_run) clReleaseEvent(handle->driver->last_run);
  for (unsigned index = 0; index < handle->device->launch_count; index++)
    if (handle->functions[index]) clReleaseKernel(handle->functions[index]);
  for (unsigned index = 0; index < handle->device->code_count; index++)
    if (handle->modules[index]) clReleaseProgram(handle->modules[index]);
}

static int tvmops_upload_image(tvmops_gpu_handle *handle, const tvmops_gpu_buffer *table, const char *data, void **memory) {
  size_t piece = table->bytes / table->rows / table->blocks;
  char *texels = malloc(table->bytes);
  if (!texels) return TVMOPS_OUT_OF_MEMORY;
  for (size_t block = 0; block < table->blocks; block++)
    for (size_t row = 0; row < table->rows; row++)
      memcpy(texels + (row * table->blocks + block) * piece, data + (block * table->rows + row) * piece, piece);
  cl_image_format format = {CL_RGBA, CL_FLOAT};
  cl_image_desc shape = {.image_type = CL_MEM_OBJECT_IMAGE2D,
                         .image_width = table->blocks * piece / (4 * sizeof(float)),
                         .image_height = table->rows};
  int32_t status;
  *memory = clCreateImage(handle->driver->context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, &format, &shape, texels, &status);
  free(texels);
  return status;
}

static int tvmops_driver_upload(tvmops_gpu_handle *handle, const tvmops_gpu_buffer *table, char *data, void **memory) {
  if (table->rows) return tvmops_upload_image(handle, table, data, memory);
  int32_t status;
  *memory = clCreateBuffer(handle->driver->context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, table->bytes, data, &status);
  return status;
}

TVMOPS_DRIVER int tvmops_driver_allocate(tvmops_gpu_handle *handle, size_t bytes, void **memory) {
  int32_t status;
  *memory = clCreateBuffer(handle->driver->context, CL_MEM_READ_WRITE, bytes, NULL, &status);
  return status;
}

static void tvmops_driver_free(tvmops_gpu_handle *handle, void *memory) {
  (void)handle;
  clReleaseMemObject(memory);
}

TVMOPS_DRIVER int tvmops_driver_copy(tvmops_gpu_handle *handle, void *queue, void *memory, size_t offset, size_t bytes,
                                     void *host, int to_device) {
  (void)handle;
  return to_device ? clEnqueueWriteBuffer(queue, memory, 1, offset, bytes, host, 0, NULL, NULL)
                   : clEnqueueReadBuffer(queue, memory, 1, offset, bytes, host, 0, NULL, NULL);
}

static int tvmops_driver_check(const tvmops_layout *layout, char *const *tensors) {
  for (int index = 0; index < layout->plan->inputs + layout->plan->outputs; index++) {
    size_t bytes;
    int32_t status = clGetMemObjectInfo((cl_mem)tensors[index], CL_MEM_SIZE, sizeof bytes, &bytes, NULL);
    if (status) return status;
    if (bytes < tvmops_port_bytes(layout, index)) return TVMOPS_BAD_ARGUMENT;
    for (int other = 0; index >= layout->plan->inputs && other < index; other++)
      if (tensors[other] == tensors[index]) return TVMOPS_OVERLAP;
  }
  return TVMOPS_OK;
}

/* A kernel takes each tensor as a buffer and an offset. Sub-buffers would have to start at multiples of 128 bytes or
 * more, and drivers need not keep overlapping ones coherent. A kernel keeps its arguments, so most are set once. */
static int tvmops_set_arguments(tvmops_gpu_handle *handle, unsigned index, int only_ports) {
  const tvmops_gpu_launch *launch = &handle->device->launches[index];
  int32_t status = TVMOPS_OK;
  for (unsigned number = 0, place = 0; !status && number < launch->argument_count; number++) {
    const tvmops_gpu_buffer *buffer = &handle->device->buffers[launch->arguments[number]];
    void **memory = &handle->memory[launch->arguments[number]];
    uint32_t offset = (uint32_t)tvmops_offset_of(buffer);
    if (!only_ports || buffer->region == TVMOPS_IN_PORT)
      status = clSetKernelArg(handle->functions[index], place, sizeof(cl_mem), memory);
    if (!status && !only_ports && !buffer->rows)
      status = clSetKernelArg(handle->functions[index], place + 1, sizeof offset, &offset);
    place += buffer->rows ? 1 : 2;
  }
  return status;
}

/* A kernel with many registers may be allowed a smaller work-group than its device is. Some drivers, such as Mesa's,
 * launch more than they say, so the limit is asked only after a launch has failed. */
static int tvmops_explained(tvmops_gpu_handle *handle, cl_kernel kernel, size_t items, int status) {
  size_t most = items;
  if (status)
    clGetKernelWorkGroupInfo(kernel, handle->driver->device, CL_KERNEL_WORK_GROUP_SIZE, sizeof most, &most, NULL);
  if (items > most)
    snprintf(tvmops_log, sizeof tvmops_log,
             "A kernel needs a work-group of %zu, but the driver allows it %zu. Tune on this device, or take the "
             "target opencl:minimal",
             items, most);
  return status;
}

static int tvmops_enqueue(tvmops_gpu_handle *handle, unsigned index, void *queue, cl_event after, cl_event *event) {
  const tvmops_gpu_launch *launch = &handle->device->launches[index];
  const cl_event *waits = after ? &after : NULL;
  size_t items = launch->groups * launch->items;
  if (launch->code != TVMOPS_COPY) {
    cl_kernel kernel = handle->functions[index];
    int32_t status = clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, &launch->items, !!after, waits, event);
    return tvmops_explained(handle, kernel, launch->items, status);
  }
  unsigned to = launch->arguments[0], from = launch->arguments[1];
  return clEnqueueCopyBuffer(queue, handle->memory[from], handle->memory[to],
                             tvmops_offset_of(&handle->device->buffers[from]),
                             tvmops_offset_of(&handle->device->buffers[to]), launch->groups, !!after, waits, event);
}

static int tvmops_driver_run(tvmops_gpu_handle *handle, char *const *tensors, void *queue) {
  (void)tensors;
  const tvmops_gpu_plan *plan = handle->device;
  struct tvmops_driver *driver = handle->driver;
  uint64_t properties = 0;
  if (!queue) return TVMOPS_BAD_ARGUMENT;
  int32_t status = clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof properties, &properties, NULL);
  for (unsigned index = plan->first; !status && index < plan->end; index++)
    if (plan->launches[index].code != TVMOPS_COPY) status = tvmops_set_arguments(handle, index, driver->bound == plan);
  if (!status) driver->bound = plan;
  int needs_barriers = plan->end - plan->first > 1 && (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
  cl_event ended = NULL;
  for (unsigned index = plan->first; !status && index < plan->end; index++) {
    cl_event *event = handle->arena && index + 1 == plan->end ? &ended : NULL;
    status = tvmops_enqueue(handle, index, queue, index == plan->first ? driver->last_run : NULL, event);
    if (!status && needs_barriers) status = clEnqueueBarrierWithWaitList(queue, 0, NULL, NULL);
  }
  if (!ended) return status;
  if (driver->last_run) clReleaseEvent(driver->last_run);
  driver->last_run = ended;
  /* Another queue may wait only for an event that has been submitted. */
  return status ? status : clFlush(queue);
}

/* Adds to `ends[launch]` the time from the start of a run to that launch's end: for each launch, or only the last.
 * The kernels keep the arguments of the last run. */
static int tvmops_time_launches(tvmops_gpu_handle *handle, void *queue, int64_t repeats, int each, int64_t *ends) {
  /* Several runs are enqueued at once, so that the device does not fall idle between them. */
  const unsigned count = handle->device->end - handle->device->first, most = count > 32 ? 2 : 64 / count;
  cl_event *events = calloc((size_t)most * count, sizeof *events);
  int32_t status = events ? TVMOPS_OK : TVMOPS_OUT_OF_MEMORY;
  for (; !status && repeats > 0; repeats -= most) {
    unsigned slots = (unsigned)min_of(repeats, most) * count;
    for (unsigned slot = 0; !status && slot < slots; slot++) {
      cl_event *event = each || slot % count == 0 || slot % count == count - 1 ? &events[slot] : NULL;
      status = tvmops_enqueue(handle, handle->device->first + slot % count, queue, NULL, event);
    }
    if (!status) status = clFinish(queue);
    uint64_t start = 0, end = 0;
    for (unsigned slot = 0; slot < slots; slot++) {
      if (!events[slot]) continue;
      if (!status && slot % count == 0)
        status = clGetEventProfilingInfo(events[slot], CL_PROFILING_COMMAND_START, sizeof start, &start, NULL);
      if (!status) status = clGetEventProfilingInfo(events[slot], CL_PROFILING_COMMAND_END, sizeof end, &end, NULL);
      if (each || slot % count == count - 1) ends[each ? slot % count : 0] += (int64_t)(end - start);
      clReleaseEvent(events[slot]), events[slot] = NULL;
    }
  }
  free(events);
  return status;
}

TVMOPS_DRIVER int tvmops_driver_time(tvmops_gpu_handle *handle, void *queue, int64_t repeats, int64_t *nanoseconds) {
  *nanoseconds = 0;
  return tvmops_time_launches(handle, queue, repeats, 0, nanoseconds);
}

/* For each launch, the nanoseconds that `repeats` runs take up to its end. `ends` starts as zeros. */
TVMOPS_DRIVER int tvmops_driver_profile(tvmops_gpu_handle *handle, void *queue, int64_t repeats, int64_t *ends) {
  return tvmops_time_launches(handle, queue, repeats, 1, ends);
}
