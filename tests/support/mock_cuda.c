/* A libcuda whose modules are libraries made with emulator.h. It is compiled against NVIDIA's own header.
 * It insists on initialization, a current context and valid addresses. MOCK_CUDA_FAULT makes launches fail,
 * and MOCK_CUDA_SM gives another compute capability. */
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define SM atoi(getenv("MOCK_CUDA_SM") ?: "86")
#define READY \
  if (!is_initialized) return CUDA_ERROR_NOT_INITIALIZED
#define CURRENT \
  READY;        \
  if (!depth) return CUDA_ERROR_INVALID_CONTEXT
enum { PAGE = 1 << 16, SLOTS = 4096, ARGUMENTS = 64 };

struct CUfunc_st {
  void (*launch)(unsigned grid, unsigned block, unsigned shared_bytes, const void **places);
  unsigned shared_limit;
};
struct CUmod_st {
  int file;
  void *library;
  struct CUfunc_st function;
};
struct CUevent_st {
  struct timespec time;
};
/* Without a function, it copies `grid` bytes from its second argument to its first. */
typedef struct {
  CUfunction function;
  unsigned grid, block, shared_bytes;
  void *arguments[ARGUMENTS];
} Launch;
struct CUgraph_st {
  unsigned count;
  Launch *launches;
};
struct CUgraphExec_st {
  struct CUgraph_st graph;
};
static _Thread_local CUstream recorded_stream;
static _Thread_local CUgraph recording;
static struct {
  char *start;
  size_t bytes;
} blocks[SLOTS];
static int is_initialized, primary;
static _Thread_local int depth;
CUstream mock_last_stream;
int mock_live_objects, mock_modules, mock_submissions, mock_recordings;

CUresult cuInit(unsigned flags) { return is_initialized = 1, flags ? CUDA_ERROR_INVALID_VALUE : 0; }
CUresult cuDriverGetVersion(int *version) { return *version = CUDA_VERSION, 0; }
CUresult cuGetErrorString(CUresult error, const char **text) { return *text = "mock failure", 0; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  READY;
  return *device = 0, ordinal ? CUDA_ERROR_INVALID_DEVICE : 0;
}
CUresult cuDeviceGetName(char *name, int size, CUdevice device) { return snprintf(name, size, "Mock GPU"), 0; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  READY;
  return *context = (void *)&primary, 0;
}
CUresult cuCtxGetCurrent(CUcontext *context) {
  READY;
  return *context = depth ? (void *)&primary : NULL, 0;
}
CUresult cuCtxPushCurrent(CUcontext context) {
  return context == (void *)&primary ? depth++, 0 : CUDA_ERROR_INVALID_CONTEXT;
}
CUresult cuCtxPopCurrent(CUcontext *context) {
  CURRENT;
  return depth--, 0;
}
CUresult cuCtxSynchronize(void) {
  CURRENT;
  return 0;
}
CUresult cuStreamSynchronize(CUstream stream) {
  CURRENT;
  return 0;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) return *value = SM / 10, 0;
  return *value = SM % 10, attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? 0 : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  CURRENT;
  const Elf64_Ehdr *header = image;
  struct CUmod_st loaded = {memfd_create("module", 0)};
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", loaded.file);
  if (write(loaded.file, image, header->e_shoff + header->e_shnum * header->e_shentsize) < 0) abort();
  if (!(loaded.library = dlopen(path, RTLD_NOW))) return CUDA_ERROR_NO_BINARY_FOR_GPU;
  return *(*module = malloc(sizeof loaded)) = loaded, mock_modules++, mock_live_objects++, 0;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  CURRENT;
  module->function = (struct CUfunc_st){dlsym(module->library, "launch"), 48 << 10};
  return *function = &module->function, dlsym(module->library, name) ? 0 : CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  CURRENT;
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_ERROR_INVALID_VALUE;
  if (value > (SM == 90 ? 227 : SM > 75 ? 99 : 64) << 10) return CUDA_ERROR_INVALID_VALUE;
  return function->shared_limit = value, 0;
}

CUresult cuModuleUnload(CUmodule module) {
  CURRENT;
  return dlclose(module->library), close(module->file), free(module), mock_live_objects--, 0;
}

/* A block ends within 16 bytes of a protected page. */
CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  CURRENT;
  size_t inside = (bytes + PAGE - 1) / PAGE * PAGE, slot = 0;
  char *start = mmap(NULL, inside + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(start + PAGE, inside, PROT_READ | PROT_WRITE);
  memset(start + PAGE, 0x55, inside);
  while (blocks[slot].start) slot++;
  blocks[slot].start = start + PAGE + inside - (bytes + 15) / 16 * 16, blocks[slot].bytes = bytes;
  return *address = (CUdeviceptr)blocks[slot].start, mock_live_objects++, 0;
}

static int slot_of(CUdeviceptr address, size_t bytes) {
  for (int slot = 0; slot < SLOTS; slot++)
    if ((char *)address >= blocks[slot].start && (char *)address + bytes <= blocks[slot].start + blocks[slot].bytes)
      return slot;
  abort();
}

CUresult cuMemFree(CUdeviceptr address) {
  CURRENT;
  return blocks[slot_of(address, 1)].start = NULL, mock_live_objects--, 0;
}
CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t n) {
  CURRENT;
  return slot_of(to, n), memcpy((void *)to, from, n), 0;
}
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t n) {
  CURRENT;
  return slot_of(from, n), memcpy(to, (void *)from, n), 0;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t n, CUstream stream) {
  return cuMemcpyHtoD(to, from, n);
}
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t n, CUstream stream) { return cuMemcpyDtoH(to, from, n); }

static int is_captured(CUstream stream) { return recording && stream == recorded_stream; }

static void run(const Launch *launch) {
  if (!launch->function) return (void)memcpy(launch->arguments[0], launch->arguments[1], launch->grid);
  const void *places[ARGUMENTS];
  for (int index = 0; index < ARGUMENTS; index++) places[index] = &launch->arguments[index];
  launch->function->launch(launch->grid, launch->block, launch->shared_bytes, places);
}
static CUresult submit(const Launch *launch, CUstream stream) {
  if (!is_captured(stream)) return mock_last_stream = stream, mock_submissions++, run(launch), 0;
  recording->launches = realloc(recording->launches, ++recording->count * sizeof *launch);
  return recording->launches[recording->count - 1] = *launch, 0;
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t n, CUstream stream) {
  CURRENT;
  return slot_of(to, n), slot_of(from, n), submit(&(Launch){.grid = n, .arguments = {(void *)to, (void *)from}}, stream);
}
CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments, void **extra) {
  CURRENT;
  CUstream stream = config->hStream;
  if (config->gridDimY * config->gridDimZ * config->blockDimY * config->blockDimZ != 1 || config->blockDimX > 1024 ||
      config->sharedMemBytes > function->shared_limit || extra)
    return CUDA_ERROR_INVALID_VALUE;
  if (config->numAttrs && SM < 90) return CUDA_ERROR_NOT_SUPPORTED; /* launches cannot overlap */
  if (getenv("MOCK_CUDA_FAULT")) return CUDA_ERROR_ILLEGAL_ADDRESS;
  Launch launch = {function, config->gridDimX, config->blockDimX, config->sharedMemBytes};
  /* The real driver knows their number from the code. The runtime also ends them with NULL. */
  for (int index = 0; arguments[index]; index++)
    if (index == ARGUMENTS || (size_t)(launch.arguments[index] = *(void **)arguments[index]) % 16) abort();
  return submit(&launch, stream);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  CURRENT;
  return *stream = malloc(1), mock_live_objects++, 0;
}
CUresult cuStreamDestroy(CUstream stream) { return free(stream), mock_live_objects--, 0; }
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  CURRENT;
  if (!stream || recording) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  mock_recordings++;
  return recorded_stream = stream, recording = calloc(1, sizeof *recording), mock_live_objects++, 0;
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  if (!recording || stream != recorded_stream) return CUDA_ERROR_ILLEGAL_STATE;
  return *graph = recording, recording = NULL, 0;
}
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  return *status = is_captured(stream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE, 0;
}
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return is_captured(stream) ? CUDA_ERROR_STREAM_CAPTURE_ISOLATION : 0;
}
CUresult cuGraphExecUpdate(CUgraphExec replay, CUgraph graph, CUgraphExecUpdateResultInfo *refusal) {
  CURRENT;
  if (replay->graph.count != graph->count) return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
  return memcpy(replay->graph.launches, graph->launches, graph->count * sizeof(Launch)), 0;
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec *replay, CUgraph graph, unsigned long long flags) {
  CURRENT;
  (*replay = malloc(sizeof **replay))->graph = (struct CUgraph_st){graph->count, calloc(graph->count, sizeof(Launch))};
  return mock_live_objects++, cuGraphExecUpdate(*replay, graph, NULL);
}
CUresult cuGraphLaunch(CUgraphExec replay, CUstream stream) {
  CURRENT;
  if (is_captured(stream)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  mock_last_stream = stream, mock_submissions++;
  for (unsigned index = 0; index < replay->graph.count; index++) run(&replay->graph.launches[index]);
  return 0;
}
CUresult cuGraphDestroy(CUgraph graph) { return free(graph->launches), free(graph), mock_live_objects--, 0; }
CUresult cuGraphExecDestroy(CUgraphExec replay) {
  return free(replay->graph.launches), free(replay), mock_live_objects--, 0;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  CURRENT;
  return *event = calloc(1, sizeof **event), mock_live_objects++, 0;
}
CUresult cuEventRecord(CUevent event, CUstream stream) { return clock_gettime(CLOCK_MONOTONIC, &event->time), 0; }
CUresult cuEventSynchronize(CUevent event) { return 0; }
CUresult cuEventDestroy(CUevent event) { return free(event), mock_live_objects--, 0; }

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  return *milliseconds =
             (end->time.tv_sec - start->time.tv_sec) * 1e3 + (end->time.tv_nsec - start->time.tv_nsec) * 1e-6,
         0;
}
