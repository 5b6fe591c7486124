/* Runs an exported network on the host's memory, from standard input to standard output.
 * Usage: client [CACHE]. It takes the last of several shapes, which must be the largest. */
#include <stdio.h>

#include "net.h"

#define CHECK(call)                                                                                  \
  do {                                                                                               \
    int status = call;                                                                               \
    if (status) return fprintf(stderr, "%s: %s. %s\n", #call, net_describe(status), net_details()), 1; \
  } while (0)

#ifndef CUDA
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

static cl_command_queue first_queue(void) {
  cl_platform_id platform;
  cl_device_id device;
  if (clGetPlatformIDs(1, &platform, NULL) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL)) return NULL;
  return clCreateCommandQueue(clCreateContext(NULL, 1, &device, NULL, NULL, NULL), device, 0, NULL);
}
#endif

static ELEMENT input[NET_INPUT_ELEMENTS];
static RESULT output[NET_OUTPUT_ELEMENTS];

int main(int count, char **arguments) {
  net *handle;
#ifdef CUDA
  struct CUstream_st *queue = NULL;
  CHECK(net_create(&handle));
#else
  cl_command_queue queue = first_queue();
  CHECK(count > 1 ? net_create_cached(&handle, queue, arguments[1]) : net_create(&handle, queue));
#endif
  CHECK(!fread(input, sizeof input, 1, stdin));
  CHECK(net_run_host(handle, NULL, output, queue) != NET_BAD_ARGUMENT);
  CHECK(net_run_host(handle, input, output, queue));
#ifdef NET_SHAPES
  CHECK(net_select(handle, NET_SHAPES) != NET_BAD_SHAPE);
  CHECK(net_select(handle, NET_SHAPES - 1));
  CHECK(net_run_host(handle, input, output, queue));
#endif
  net_destroy(handle);
  return !fwrite(output, sizeof output, 1, stdout);
}
