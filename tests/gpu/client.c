/* Runs an exported convolution and pooling on the caller's own queue. Standard input has the weights, then the input.
 */
#include <stdio.h>
#include <stdlib.h>

#include "net.h"

#define CHECK(condition)                                                \
  do {                                                                  \
    if (!(condition)) return fprintf(stderr, "line %d\n", __LINE__), 1; \
  } while (0)

static float weights[8 * 3 * 3 * 4], input[NET_CONV_INPUT_ELEMENTS], output[NET_POOL_OUTPUT_ELEMENTS];
static const size_t middle_bytes = NET_CONV_OUTPUT_ELEMENTS * sizeof(float);

#ifdef CUDA
#include <cuda.h>

static int run(void) {
  net_conv *conv;
  net_pool *pool;
  CUcontext context;
  CUdeviceptr x, y, z;
  CHECK(!net_conv_create(&conv, weights, NULL) && !net_pool_create(&pool));
  CHECK(!cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxPushCurrent(context));
  CHECK(!cuMemAlloc(&x, sizeof input) && !cuMemAlloc(&y, middle_bytes) && !cuMemAlloc(&z, sizeof output));
  CHECK(!cuMemcpyHtoD(x, input, sizeof input));
  CHECK(net_conv_run(conv, (float *)x + 1, (float *)y, NULL) == NET_BAD_ARGUMENT);
  CHECK(net_pool_run(pool, (float *)y, (float *)y + 4, NULL) == NET_OVERLAP);
  CHECK(!net_conv_run(conv, (float *)x, (float *)y, NULL) && !net_pool_run(pool, (float *)y, (float *)z, NULL));
  CHECK(!cuMemcpyDtoH(output, z, sizeof output));
  net_conv_destroy(conv), net_pool_destroy(pool);
  return 0;
}
#else
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

static int run(void) {
  net_conv *conv;
  net_pool *pool;
  cl_platform_id platform;
  cl_device_id device;
  CHECK(!clGetPlatformIDs(1, &platform, NULL) && !clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
  cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
  cl_mem x = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof input, input, NULL);
  cl_mem y = clCreateBuffer(context, 0, middle_bytes, NULL, NULL),
         z = clCreateBuffer(context, 0, sizeof output, NULL, NULL);
  CHECK(net_conv_create(&conv, NULL, NULL, queue) == NET_BAD_ARGUMENT && !conv);
  CHECK(!net_conv_create(&conv, weights, NULL, queue) && !net_pool_create(&pool, queue));
  CHECK(net_conv_run(conv, x, z, queue) == NET_BAD_ARGUMENT);
  CHECK(net_pool_run(pool, y, y, queue) == NET_OVERLAP);
  CHECK(!net_conv_run(conv, x, y, queue) && !net_pool_run(pool, y, z, queue));
  CHECK(!clEnqueueReadBuffer(queue, z, CL_TRUE, 0, sizeof output, output, 0, NULL, NULL));
  net_conv_destroy(conv), net_pool_destroy(pool);
  return 0;
}
#endif

int main(void) {
  CHECK(fread(weights, sizeof weights, 1, stdin) && fread(input, sizeof input, 1, stdin));
  CHECK(*net_describe(-5) && !run());
  return !fwrite(output, sizeof output, 1, stdout);
}
