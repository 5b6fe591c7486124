/* The driver functions of runtime.c, on OpenCL. A queue is a cl_command_queue, and memory a cl_mem. */
#include "opencl_api.h"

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

static int tvmops_driver_load(tvmops_gpu_handle *handle, const tvmops_gpu_launch *launch, void *queue,
                              tvmops_code *code) {
  cl_device_id device;
  const char *source = launch->code;
  if (!queue) return TVMOPS_BAD_ARGUMENT;
  int32_t status = clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof handle->context, &handle->context, NULL);
  if (!status) status = clGetCommandQueueInfo(queue, CL_QUEUE_DEVICE, sizeof device, &device, NULL);
  if (!status) code->module = clCreateProgramWithSource(handle->context, 1, &source, &launch->code_bytes, &status);
  if (status) return status;
  if ((status = clBuildProgram(code->module, 1, &device, "-w", NULL, NULL)))
    clGetProgramBuildInfo(code->module, device, CL_PROGRAM_BUILD_LOG, sizeof tvmops_log, tvmops_log, NULL);
  else
    code->function = clCreateKernel(code->module, launch->function, &status);
  return status;
}

static void tvmops_driver_unload(tvmops_gpu_handle *handle, tvmops_code *code) {
  (void)handle;
  if (code->function) clReleaseKernel(code->function);
  if (code->module) clReleaseProgram(code->module);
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
  *memory = clCreateImage(handle->context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, &format, &shape, texels, &status);
  free(texels);
  return status;
}

static int tvmops_driver_upload(tvmops_gpu_handle *handle, const tvmops_gpu_buffer *table, char *data, void **memory) {
  if (table->rows) return tvmops_upload_image(handle, table, data, memory);
  int32_t status;
  *memory = clCreateBuffer(handle->context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, table->bytes, data, &status);
  return status;
}

TVMOPS_DRIVER int tvmops_driver_allocate(tvmops_gpu_handle *handle, size_t bytes, void **memory) {
  int32_t status;
  *memory = clCreateBuffer(handle->context, CL_MEM_READ_WRITE, bytes, NULL, &status);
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

static int tvmops_enqueue(tvmops_gpu_handle *handle, unsigned index, void *queue, cl_event *event) {
  const tvmops_gpu_launch *launch = &handle->device->launches[index];
  size_t items = launch->groups * launch->items;
  return clEnqueueNDRangeKernel(queue, handle->codes[index].function, 1, NULL, &items, &launch->items, 0, NULL, event);
}

static int tvmops_driver_launch(tvmops_gpu_handle *handle, void *queue) {
  int32_t status = queue ? TVMOPS_OK : TVMOPS_BAD_ARGUMENT;
  for (unsigned index = 0; !status && index < handle->device->launch_count; index++) {
    const tvmops_gpu_launch *launch = &handle->device->launches[index];
    for (unsigned place = 0; !status && place < launch->argument_count; place++) {
      void **memory = &handle->memory[launch->arguments[place]];
      status = clSetKernelArg(handle->codes[index].function, place, sizeof(cl_mem), memory);
    }
    if (!status) status = tvmops_enqueue(handle, index, queue, NULL);
  }
  return status;
}

/* Adds up the launches' own durations. They keep the arguments of the last run. */
TVMOPS_DRIVER int tvmops_driver_time(tvmops_gpu_handle *handle, void *queue, int64_t repeats, int64_t *nanoseconds) {
  cl_event events[64];
  int32_t status = TVMOPS_OK;
  int64_t done = 0, each = handle->device->launch_count;
  for (*nanoseconds = 0; !status && done < repeats * each;) {
    int count = 0;
    while (count < 64 && done < repeats * each &&
           !(status = tvmops_enqueue(handle, (unsigned)(done % each), queue, &events[count])))
      count++, done++;
    if (!status) status = clFinish(queue);
    for (int index = 0; index < count; index++) {
      uint64_t start = 0, end = 0;
      if (!status)
        status = clGetEventProfilingInfo(events[index], CL_PROFILING_COMMAND_START, sizeof start, &start, NULL);
      if (!status) status = clGetEventProfilingInfo(events[index], CL_PROFILING_COMMAND_END, sizeof end, &end, NULL);
      *nanoseconds += (int64_t)(end - start);
      clReleaseEvent(events[index]);
    }
  }
  return status;
}
