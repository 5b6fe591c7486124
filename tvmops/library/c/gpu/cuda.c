/* The driver functions of runtime.c, on CUDA. A queue is a CUstream, and memory a device address.
 * Each function makes the handle's context current for its own duration, so any thread may call it. */
#include "cuda_api.h"

#define TVMOPS_VECTOR_BYTES 16
/* As many as in the graphs of bench/rivals/cudnn.py. */
#define TVMOPS_GRAPH_LAUNCHES 20
/* CUDA 12.3. Older drivers cannot record an overlapping launch in a graph. */
#define TVMOPS_OVERLAPPING_DRIVER 12030

static int tvmops_status_of(CUresult result) {
  const char *text = NULL;
  if (result && !cuGetErrorString(result, &text)) snprintf(tvmops_log, sizeof tvmops_log, "%s", text);
  return -(int)result;
}

static int tvmops_enter(const tvmops_gpu_handle *handle) {
  return tvmops_status_of(cuCtxPushCurrent_v2(handle->context));
}

static int tvmops_leave(CUresult result) {
  CUcontext left;
  cuCtxPopCurrent_v2(&left);
  return tvmops_status_of(result);
}

static CUresult tvmops_first_device(int *device) {
  CUresult result = cuInit(0);
  return result ? result : cuDeviceGet(device, 0);
}

TVMOPS_DRIVER int tvmops_driver_describe(tvmops_description *description) {
  int device, major = 0, minor = 0;
  CUresult result = tvmops_first_device(&device);
  if (!result) result = cuDeviceGetName(description->model, sizeof description->model, device);
  if (!result) result = cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
  if (!result) result = cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
  description->sm = (uint64_t)(major * 10 + minor);
  return tvmops_status_of(result);
}

/* The first device's primary context, which PyTorch and CuPy also use. It is kept until the process ends. */
static CUcontext tvmops_primary_context;

static CUresult tvmops_retain_primary(CUcontext *context) {
  int device;
  CUresult result = tvmops_first_device(&device);
  return result ? result : cuDevicePrimaryCtxRetain(context, device);
}

/* From then on, programs are loaded into that context. The queue is its default stream. */
TVMOPS_DRIVER int tvmops_driver_open(void **queue) {
  *queue = NULL;
  return tvmops_status_of(tvmops_retain_primary(&tvmops_primary_context));
}

static int tvmops_driver_load(tvmops_gpu_handle *handle, const tvmops_gpu_launch *launch, void *queue,
                              tvmops_code *code) {
  (void)queue;
  CUresult result = cuInit(0);
  if (!handle->context) handle->context = tvmops_primary_context;
  if (!result && !handle->context) result = cuCtxGetCurrent((CUcontext *)&handle->context);
  if (!result && !handle->context) result = tvmops_retain_primary((CUcontext *)&handle->context);
  int status = result ? tvmops_status_of(result) : tvmops_enter(handle);
  if (status) return status;
  result = cuModuleLoadData((CUmodule *)&code->module, launch->code);
  if (!result) result = cuModuleGetFunction((CUfunction *)&code->function, code->module, launch->function);
  if (!result)
    result = cuFuncSetAttribute(code->function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                (int)launch->shared_bytes);
  return tvmops_leave(result);
}

/* Waits first, since launches may still be in flight. */
static void tvmops_driver_unload(tvmops_gpu_handle *handle, tvmops_code *code) {
  if (!code->module || tvmops_enter(handle)) return;
  cuCtxSynchronize();
  tvmops_leave(cuModuleUnload(code->module));
}

static int tvmops_driver_allocate(tvmops_gpu_handle *handle, size_t bytes, void **memory) {
  CUdeviceptr address = 0;
  int status = tvmops_enter(handle);
  if (!status) status = tvmops_leave(cuMemAlloc_v2(&address, bytes));
  *memory = (void *)(uintptr_t)address;
  return status;
}

static void tvmops_driver_free(tvmops_gpu_handle *handle, void *memory) {
  if (!tvmops_enter(handle)) tvmops_leave(cuMemFree_v2((uintptr_t)memory));
}

static int tvmops_driver_copy(tvmops_gpu_handle *handle, void *queue, void *memory, size_t offset, size_t bytes,
                              void *host, int to_device) {
  CUdeviceptr address = (uintptr_t)memory + offset;
  int status = tvmops_enter(handle);
  if (status) return status;
  CUresult result = to_device ? cuMemcpyHtoD_v2(address, host, bytes) : cuMemcpyDtoH_v2(host, address, bytes);
  /* A copy from pageable memory may return before it has arrived, and other streams do not wait for it. */
  return tvmops_leave(result ? result : cuStreamSynchronize(queue));
}

static int tvmops_driver_upload(tvmops_gpu_handle *handle, const tvmops_gpu_buffer *table, char *data, void **memory) {
  int status = tvmops_driver_allocate(handle, table->bytes, memory);
  return status ? status : tvmops_driver_copy(handle, NULL, *memory, 0, table->bytes, data, 1);
}

static int tvmops_driver_check(const tvmops_layout *layout, char *const *tensors) {
  for (int index = 0; index < layout->plan->inputs + layout->plan->outputs; index++)
    if (!tvmops_is_aligned(tensors[index], TVMOPS_VECTOR_BYTES)) return TVMOPS_BAD_ARGUMENT;
  return tvmops_outputs_overlap(layout, tensors) ? TVMOPS_OVERLAP : TVMOPS_OK;
}

static CUresult tvmops_enqueue(tvmops_gpu_handle *handle, void *queue) {
  int version;
  CUresult result = cuDriverGetVersion(&version);
  CUlaunchAttribute early = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  early.value.programmaticStreamSerializationAllowed = 1;
  for (unsigned index = 0; !result && index < handle->device->launch_count; index++) {
    const tvmops_gpu_launch *launch = &handle->device->launches[index];
    void *places[launch->argument_count + 1];
    for (unsigned place = 0; place < launch->argument_count; place++)
      places[place] = &handle->memory[launch->arguments[place]];
    places[launch->argument_count] = NULL;
    CUlaunchConfig config = {(unsigned)launch->groups, 1, 1, (unsigned)launch->items, 1, 1,
                             (unsigned)launch->shared_bytes, queue, &early,
                             launch->overlaps && version >= TVMOPS_OVERLAPPING_DRIVER};
    result = cuLaunchKernelEx(&config, handle->codes[index].function, places, NULL);
  }
  return result;
}

static int tvmops_driver_launch(tvmops_gpu_handle *handle, void *queue) {
  int status = tvmops_enter(handle);
  return status ? status : tvmops_leave(tvmops_enqueue(handle, queue));
}

/* Records so many runs as a graph. */
static CUresult tvmops_record(tvmops_gpu_handle *handle, CUstream stream, int64_t launches, CUgraphExec *replay) {
  CUgraph graph = NULL;
  CUresult result = cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  if (result) return result;
  while (!result && launches-- > 0) result = tvmops_enqueue(handle, stream);
  CUresult ended = cuStreamEndCapture(stream, &graph);
  if (!result) result = ended ? ended : cuGraphInstantiateWithFlags(replay, graph, 0);
  if (graph) cuGraphDestroy(graph);
  return result;
}

/* The time between two events, around replays of a graph: a launch from the host takes longer than a small layer.
 * The default stream cannot be recorded, so this has its own. */
TVMOPS_DRIVER int tvmops_driver_time(tvmops_gpu_handle *handle, void *queue, int64_t repeats, int64_t *nanoseconds) {
  (void)queue;
  int64_t launches = repeats < TVMOPS_GRAPH_LAUNCHES ? repeats : TVMOPS_GRAPH_LAUNCHES, replays = repeats / launches;
  CUstream stream = NULL;
  CUgraphExec replay = NULL;
  CUevent start = NULL, end = NULL;
  float milliseconds = 0;
  int status = tvmops_enter(handle);
  if (status) return status;
  CUresult result = cuStreamCreate(&stream, 0);
  if (!result) result = cuEventCreate(&start, 0);
  if (!result) result = cuEventCreate(&end, 0);
  if (!result) result = tvmops_record(handle, stream, launches, &replay);
  if (!result) result = cuGraphLaunch(replay, stream); /* the first replay also uploads the graph */
  if (!result) result = cuEventRecord(start, stream);
  for (int64_t done = 0; !result && done < replays; done++) result = cuGraphLaunch(replay, stream);
  if (!result) result = cuEventRecord(end, stream);
  if (!result) result = cuEventSynchronize(end);
  if (!result) result = cuEventElapsedTime(&milliseconds, start, end);
  if (replay) cuGraphExecDestroy(replay);
  if (start) cuEventDestroy_v2(start);
  if (end) cuEventDestroy_v2(end);
  if (stream) cuStreamDestroy_v2(stream);
  *nanoseconds = (int64_t)(milliseconds * 1e6 * (double)repeats / (double)(launches * replays));
  return tvmops_leave(result);
}
