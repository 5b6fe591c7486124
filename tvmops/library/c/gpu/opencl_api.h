/* The part of OpenCL 1.2 that the runtime uses, so that building needs no SDK. It agrees with <CL/cl.h>. */
#include <stddef.h>
#include <stdint.h>

typedef struct _cl_platform_id *cl_platform_id;
typedef struct _cl_device_id *cl_device_id;
typedef struct _cl_context *cl_context;
typedef struct _cl_command_queue *cl_command_queue;
typedef struct _cl_mem *cl_mem;
typedef struct _cl_program *cl_program;
typedef struct _cl_kernel *cl_kernel;
typedef struct _cl_event *cl_event;

#ifndef __OPENCL_CL_H
typedef struct { uint32_t image_channel_order, image_channel_data_type; } cl_image_format;
typedef struct {
  uint32_t image_type;
  size_t image_width, image_height, image_depth, image_array_size, image_row_pitch, image_slice_pitch;
  uint32_t num_mip_levels, num_samples;
  cl_mem buffer;
} cl_image_desc;
#endif

#define CL_DEVICE_NOT_FOUND -1
#define CL_DEVICE_TYPE_CPU (1 << 1)
#define CL_DEVICE_TYPE_GPU (1 << 2)
#define CL_DEVICE_TYPE_ALL 0xFFFFFFFF
#define CL_DEVICE_TYPE 0x1000
#define CL_DEVICE_MAX_WORK_GROUP_SIZE 0x1004
#define CL_DEVICE_IMAGE_SUPPORT 0x1016
#define CL_DEVICE_LOCAL_MEM_SIZE 0x1023
#define CL_DEVICE_NAME 0x102B
#define CL_DRIVER_VERSION 0x102D
#define CL_DEVICE_VERSION 0x102F
#define CL_QUEUE_CONTEXT 0x1090
#define CL_QUEUE_DEVICE 0x1091
#define CL_QUEUE_PROPERTIES 0x1093
#define CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE (1 << 0)
#define CL_QUEUE_PROFILING_ENABLE (1 << 1)
#define CL_MEM_READ_WRITE (1 << 0)
#define CL_MEM_READ_ONLY (1 << 2)
#define CL_MEM_COPY_HOST_PTR (1 << 5)
#define CL_RGBA 0x10B5
#define CL_FLOAT 0x10DE
#define CL_MEM_OBJECT_IMAGE2D 0x10F1
#define CL_MEM_SIZE 0x1102
#define CL_PROGRAM_DEVICES 0x1163
#define CL_PROGRAM_BINARY_SIZES 0x1165
#define CL_PROGRAM_BINARIES 0x1166
#define CL_PROGRAM_BUILD_LOG 0x1183
#define CL_KERNEL_WORK_GROUP_SIZE 0x11B0
#define CL_PROFILING_COMMAND_START 0x1282
#define CL_PROFILING_COMMAND_END 0x1283

int32_t clGetPlatformIDs(uint32_t, cl_platform_id *, uint32_t *);
int32_t clGetDeviceIDs(cl_platform_id, uint64_t, uint32_t, cl_device_id *, uint32_t *);
int32_t clGetDeviceInfo(cl_device_id, uint32_t, size_t, void *, size_t *);
cl_context clCreateContext(const intptr_t *, uint32_t, const cl_device_id *,
                           void (*)(const char *, const void *, size_t, void *), void *, int32_t *);
cl_command_queue clCreateCommandQueue(cl_context, cl_device_id, uint64_t, int32_t *);
int32_t clGetCommandQueueInfo(cl_command_queue, uint32_t, size_t, void *, size_t *);
cl_mem clCreateBuffer(cl_context, uint64_t, size_t, void *, int32_t *);
cl_mem clCreateImage(cl_context, uint64_t, const cl_image_format *, const cl_image_desc *, void *, int32_t *);
int32_t clGetMemObjectInfo(cl_mem, uint32_t, size_t, void *, size_t *);
cl_program clCreateProgramWithSource(cl_context, uint32_t, const char **, const size_t *, int32_t *);
cl_program clCreateProgramWithBinary(cl_context, uint32_t, const cl_device_id *, const size_t *, const unsigned char **,
                                     int32_t *, int32_t *);
int32_t clGetProgramInfo(cl_program, uint32_t, size_t, void *, size_t *);
int32_t clBuildProgram(cl_program, uint32_t, const cl_device_id *, const char *, void (*)(cl_program, void *), void *);
int32_t clGetProgramBuildInfo(cl_program, cl_device_id, uint32_t, size_t, void *, size_t *);
cl_kernel clCreateKernel(cl_program, const char *, int32_t *);
int32_t clGetKernelWorkGroupInfo(cl_kernel, cl_device_id, uint32_t, size_t, void *, size_t *);
int32_t clSetKernelArg(cl_kernel, uint32_t, size_t, const void *);
int32_t clEnqueueNDRangeKernel(cl_command_queue, cl_kernel, uint32_t, const size_t *, const size_t *, const size_t *,
                               uint32_t, const cl_event *, cl_event *);
int32_t clEnqueueWriteBuffer(cl_command_queue, cl_mem, uint32_t, size_t, size_t, const void *, uint32_t,
                             const cl_event *, cl_event *);
int32_t clEnqueueReadBuffer(cl_command_queue, cl_mem, uint32_t, size_t, size_t, void *, uint32_t, const cl_event *,
                            cl_event *);
int32_t clEnqueueCopyBuffer(cl_command_queue, cl_mem, cl_mem, size_t, size_t, size_t, uint32_t, const cl_event *,
                            cl_event *);
int32_t clEnqueueBarrierWithWaitList(cl_command_queue, uint32_t, const cl_event *, cl_event *);
int32_t clFlush(cl_command_queue);
int32_t clFinish(cl_command_queue);
int32_t clGetEventProfilingInfo(cl_event, uint32_t, size_t, void *, size_t *);
int32_t clReleaseEvent(cl_event);
int32_t clReleaseMemObject(cl_mem);
int32_t clReleaseKernel(cl_kernel);
int32_t clReleaseProgram(cl_program);
int32_t clReleaseContext(cl_context);
