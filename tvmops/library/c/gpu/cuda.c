/* The driver functions of runtime.c, on CUDA. A queue is a CUstream, and memory a device address.
 * Each function makes the handle's context current for its own duration, so any thread may call it. */
#include "cuda_api.h"

#define TVMOPS_VECTOR_BYTES 16
/* As many as in the graphs of bench/rivals/cudnn.py. */
#define TVMOPS_GRAPH_LAUNCHES 20
/* CUDA 12.3. Older drivers cannot record an overlapping launch in a graph. */
#define TVMOPS_OVERLAPPING_DRIVER 12030
/* A caller that takes turns with up to so many sets of tensors finds a graph ready for each. */
#define TVMOPS_REPLAYS 8

/* A graph of one run, and what it was recorded for. */
typedef struct {
  CUgraphExec graph;
  const tvmops_gpu_plan *shape;
  char **tensors;
} tvmops_replay;

struct tvmops_driver {
  CUcontext context;
  int can_overlap;
  CUstream recorder; /* the default stream cannot be recorded, and the caller's may be in use */
  tvmops_replay replays[TVMOPS_REPLAYS];
  unsigned recorded;
  CUevent last_run; /* with an arena, which two runs must not use at once */
};

static int tvmops_status_of(CUresult result) {
  const char *text = NULL;
  if (result && !cuGetErrorString(result, &text)) snprintf(tvmops_log, sizeof tvmops_log, "%s", text);
  return -(int)result;
}

static int tvmops_enter(const tvmops_gpu_handle *handle) {
  return tvmops_status_of(cuCtxPushCurrent_v2(handle->driver->context));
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

static int tvmops_driver_load(tvmops_gpu_handle *handle, void *queue, const char *cache) {
  (void)queue, (void)cache;
  const tvmops_gpu_plan *device = handle->device;
  struct tvmops_driver *driver = handle->driver;
  int version = 0;
  CUresult result = cuInit(0);
  driver->context = tvmops_primary_context;
  if (!result && !driver->context) result = cuCtxGetCurrent(&driver->context);
  if (!result && !driver->context) result = tvmops_retain_primary(&driver->context);
  if (!result) result = cuDriverGetVersion(&version);
  driver->can_overlap = version >= TVMOPS_OVERLAPPING_DRIVER;
  int status = result ? tvmops_status_of(result) : tvmops_enter(handle);
  if (status) return status;
  result = cuStreamCreate(&driver->recorder, CU_STREAM_NON_BLOCKING);
  if (!result && handle->layout.extents.shared_bytes) result = cuEventCreate(&driver->last_run, CU_EVENT_DISABLE_TIMING);
  for (unsigned index = 0; !result && index < device->code_count; index++)
    result = cuModuleLoadData((CUmodule *)&handle->modules[index], device->codes[index].text);
  for (unsigned index = 0; !result && index < device->launch_count; index++) {
    const tvmops_gpu_launch *launch = &device->launches[index];
    if (launch->code == TVMOPS_COPY) continue;
    CUfunction *function = (CUfunction *)&handle->functions[index];
    result = cuModuleGetFunction(function, handle->modules[launch->code], device->codes[launch->code].function);
    if (!result)
      result = cuFuncSetAttribute(*function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)launch->shared_bytes);
  }
  return tvmops_leave(result);
}

/* Waits first, since launches may still be in flight. */
static void tvmops_driver_unload(tvmops_gpu_handle *handle) {
  struct tvmops_driver *driver = handle->driver;
  if (!driver->recorder || tvmops_enter(handle)) return;
  cuCtxSynchronize();
  for (tvmops_replay *replay = driver->replays; replay < driver->replays + TVMOPS_REPLAYS; replay++) {
    if (replay->graph) cuGraphExecDestroy(replay->graph);
    free(replay->tensors);
  }
  for (unsigned index = 0; index < handle->device->code_count; index++)
    if (handle->modules[index]) cuModuleUnload(handle->modules[index]);
  if (driver->last_run) cuEventDestroy_v2(driver->last_run);
  tvmops_leave(cuStreamDestroy_v2(driver->recorder));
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
  CUresult result = to_device ? cuMemcpyHtoDAsync_v2(address, host, bytes, queue)
                              : cuMemcpyDtoHAsync_v2(host, address, bytes, queue);
  return tvmops_leave(result ? result : cuStreamSynchronize(queue));
}

static int tvmops_driver_upload(tvmops_gpu_handle *handle, const tvmops_gpu_buffer *table, char *data, void **memory) {
  int status = tvmops_driver_allocate(handle, table->bytes, memory);
  return status ? status : tvmops_driver_copy(handle, handle->driver->recorder, *memory, 0, table->bytes, data, 1);
}

static int tvmops_driver_check(const tvmops_layout *layout, char *const *tensors) {
  for (int index = 0; index < layout->plan->inputs + layout->plan->outputs; index++)
    if (!tvmops_is_aligned(tensors[index], TVMOPS_VECTOR_BYTES)) return TVMOPS_BAD_ARGUMENT;
  return tvmops_outputs_overlap(layout, tensors) ? TVMOPS_OVERLAP : TVMOPS_OK;
}

/* The launches of one run, up to `end`. */
static CUresult tvmops_enqueue(tvmops_gpu_handle *handle, unsigned end, CUstream stream) {
  const tvmops_gpu_plan *device = handle->device;
  CUresult result = 0;
  CUlaunchAttribute early = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  early.value.programmaticStreamSerializationAllowed = 1;
  for (unsigned index = device->first; !result && index < end; index++) {
    const tvmops_gpu_launch *launch = &device->launches[index];
    CUdeviceptr addresses[launch->argument_count];
    void *places[launch->argument_count + 1];
    for (unsigned place = 0; place < launch->argument_count; place++) {
      unsigned buffer = launch->arguments[place];
      addresses[place] = (uintptr_t)handle->memory[buffer] + tvmops_offset_of(&device->buffers[buffer]);
      places[place] = &addresses[place];
    }
    places[launch->argument_count] = NULL;
    int follows_copy = index > device->first && launch[-1].code == TVMOPS_COPY;
    CUlaunchConfig config = {(unsigned)launch->groups, 1, 1, (unsigned)launch->items, 1, 1,
                             (unsigned)launch->shared_bytes, stream, &early,
                             device->overlaps && handle->driver->can_overlap && !follows_copy};
    result = launch->code == TVMOPS_COPY ? cuMemcpyDtoDAsync_v2(addresses[0], addresses[1], launch->groups, stream)
                                         : cuLaunchKernelEx(&config, handle->functions[index], places, NULL);
  }
  return result;
}

/* Records so many runs, each up to the launch `end`. An earlier graph in `replay` is updated, which is far quicker. */
static CUresult tvmops_record(tvmops_gpu_handle *handle, unsigned end, int64_t runs, CUgraphExec *replay) {
  CUstream stream = handle->driver->recorder;
  CUgraph graph = NULL;
  CUgraphExecUpdateResultInfo refusal;
  CUresult result = cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  if (result) return result;
  while (!result && runs-- > 0) result = tvmops_enqueue(handle, end, stream);
  CUresult ended = cuStreamEndCapture(stream, &graph);
  if (!result) result = ended;
  /* Neither changes the replays that are in flight. */
  if (!result && *replay && cuGraphExecUpdate_v2(*replay, graph, &refusal)) cuGraphExecDestroy(*replay), *replay = NULL;
  if (!result && !*replay) result = cuGraphInstantiateWithFlags(replay, graph, 0);
  if (graph) cuGraphDestroy(graph);
  return result;
}

/* A graph holds its tensors' addresses, so other tensors need another. It takes the place of the oldest. */
static CUresult tvmops_launch_graph(tvmops_gpu_handle *handle, char *const *tensors, CUstream stream) {
  struct tvmops_driver *driver = handle->driver;
  size_t bytes = (size_t)tvmops_port_count(handle) * sizeof *tensors;
  tvmops_replay *replay;
  for (replay = driver->replays; replay < driver->replays + TVMOPS_REPLAYS; replay++)
    if (replay->shape == handle->device && !memcmp(replay->tensors, tensors, bytes))
      return cuGraphLaunch(replay->graph, stream);
  replay = &driver->replays[driver->recorded++ % TVMOPS_REPLAYS];
  replay->shape = NULL;
  if (!replay->tensors && !(replay->tensors = malloc(bytes))) return CUDA_ERROR_OUT_OF_MEMORY;
  CUresult result = tvmops_record(handle, handle->device->end, 1, &replay->graph);
  if (result) return result;
  replay->shape = handle->device, memcpy(replay->tensors, tensors, bytes);
  return cuGraphLaunch(replay->graph, stream);
}

static int tvmops_driver_run(tvmops_gpu_handle *handle, char *const *tensors, void *queue) {
  CUevent last_run = handle->driver->last_run;
  CUstreamCaptureStatus is_captured;
  int status = tvmops_enter(handle);
  if (status) return status;
  CUresult result = cuStreamIsCapturing(queue, &is_captured);
  if (result) return tvmops_leave(result);
  /* The launches then join the caller's graph, which can neither hold one of ours nor wait for an event outside. */
  if (is_captured) return tvmops_leave(tvmops_enqueue(handle, handle->device->end, queue));
  if (last_run) result = cuStreamWaitEvent(queue, last_run, 0);
  if (!result)
    result = handle->device->is_network ? tvmops_launch_graph(handle, tensors, queue)
                                        : tvmops_enqueue(handle, handle->device->end, queue);
  if (!result && last_run) result = cuEventRecord(last_run, queue);
  return tvmops_leave(result);
}

/* The time between two events, around replays of a graph of `runs`: a launch from the host takes longer than a small
 * layer. The runs have the tensors of the last one. */
static int tvmops_time_graph(tvmops_gpu_handle *handle, unsigned end, int64_t runs, int64_t repeats,
                             int64_t *nanoseconds) {
  CUstream stream = handle->driver->recorder;
  CUgraphExec replay = NULL;
  CUevent start = NULL, stop = NULL;
  int64_t replays = repeats / (runs = min_of(runs, repeats));
  float milliseconds = 0;
  int status = tvmops_enter(handle);
  if (status) return status;
  CUresult result = cuEventCreate(&start, 0);
  if (!result) result = cuEventCreate(&stop, 0);
  if (!result) result = tvmops_record(handle, end, runs, &replay);
  if (!result) result = cuGraphLaunch(replay, stream); /* the first replay also uploads the graph */
  if (!result) result = cuEventRecord(start, stream);
  for (int64_t done = 0; !result && done < replays; done++) result = cuGraphLaunch(replay, stream);
  if (!result) result = cuEventRecord(stop, stream);
  if (!result) result = cuEventSynchronize(stop);
  if (!result) result = cuEventElapsedTime(&milliseconds, start, stop);
  if (replay) cuGraphExecDestroy(replay);
  if (start) cuEventDestroy_v2(start);
  if (stop) cuEventDestroy_v2(stop);
  *nanoseconds = (int64_t)(milliseconds * 1e6 * (double)repeats / (double)(runs * replays));
  return tvmops_leave(result);
}

/* A network is timed as callers run it, with a graph for each run. */
TVMOPS_DRIVER int tvmops_driver_time(tvmops_gpu_handle *handle, void *queue, int64_t repeats, int64_t *nanoseconds) {
  (void)queue;
  int64_t runs = handle->device->is_network ? 1 : TVMOPS_GRAPH_LAUNCHES;
  return tvmops_time_graph(handle, handle->device->end, runs, repeats, nanoseconds);
}

/* For each launch, the nanoseconds that `repeats` runs take up to its end. Each is timed as a graph that stops there,
 * since an event between two kernels takes longer than a small one, and would keep them from overlapping. */
TVMOPS_DRIVER int tvmops_driver_profile(tvmops_gpu_handle *handle, void *queue, int64_t repeats, int64_t *ends) {
  (void)queue;
  int status = TVMOPS_OK;
  for (unsigned index = handle->device->first; !status && index < handle->device->end; index++)
    status = tvmops_time_graph(handle, index + 1, TVMOPS_GRAPH_LAUNCHES, repeats, ends++);
  return status;
}
