/* Puts kernels behind TVM's calling convention. The errors' functions come from the TVM runtime that loads it. */
#include <tvm/ffi/c_api.h>

typedef struct {
  const char *name;
  DLDataType dtype;
  int rank;
  int64_t shape[8];
  const char *dtype_name;
} tvmops_tensor;

typedef struct {
  const tvmops_plan *plan;
  tvmops_tensor *ports;        /* the inputs, then the outputs */
  tvmops_tensor weights, bias; /* of rank 0 unless the caller supplies them */
  const char *usage;
  int input_channel_axis, output_channel_axis;
  pthread_mutex_t lock;
  tvmops_handle *handle;
} tvmops_function;

#define TVMOPS_EXPORT(name, body, function)                                                        \
  int __tvm_ffi_##name(void *self, const TVMFFIAny *arguments, int32_t count, TVMFFIAny *result) { \
    (void)self, (void)result;                                                                      \
    pthread_mutex_lock(&function.lock);                                                            \
    int failed = body(&function, arguments, count);                                                \
    pthread_mutex_unlock(&function.lock);                                                          \
    return failed;                                                                                 \
  }

static int tvmops_raise(const char *message) {
  TVMFFIErrorSetRaisedFromCStr("ValueError", message);
  return -1;
}

static int tvmops_raise_status(int status) {
  static const char *const meanings[] = {TVMOPS_MEANINGS};
  return status ? tvmops_raise(meanings[status]) : 0;
}

static const DLTensor *tvmops_tensor_in(const TVMFFIAny *argument) {
  if (argument->type_index == kTVMFFIDLTensorPtr) return argument->v_ptr;
  return argument->type_index == kTVMFFITensor ? (const DLTensor *)(argument->v_obj + 1) : NULL;
}

/* The data of a compact CPU tensor like `wanted`. Otherwise it raises an error and returns NULL. */
static char *tvmops_data(const TVMFFIAny *argument, const tvmops_tensor *wanted) {
  const DLTensor *tensor = tvmops_tensor_in(argument);
  int fits = tensor && tensor->device.device_type == kDLCPU && tensor->ndim == wanted->rank &&
             !memcmp(&tensor->dtype, &wanted->dtype, sizeof wanted->dtype);
  int64_t stride = 1;
  for (int axis = wanted->rank - 1; fits && axis >= 0; stride *= wanted->shape[axis--])
    fits = tensor->shape[axis] == wanted->shape[axis] &&
           (!tensor->strides || tensor->shape[axis] == 1 || tensor->strides[axis] == stride);
  if (fits) return (char *)tensor->data + tensor->byte_offset;
  char message[320];
  int length = snprintf(message, sizeof message, "%s must be a compact CPU tensor of %s with shape", wanted->name,
                        wanted->dtype_name);
  for (int axis = 0; axis < wanted->rank; axis++)
    length += snprintf(message + length, sizeof message - (size_t)length, " %lld", (long long)wanted->shape[axis]);
  tvmops_raise(message);
  return NULL;
}

static void tvmops_drop(tvmops_function *function) {
  if (pthread_mutex_trylock(&function->lock)) return; /* the process ends while a thread runs the kernel */
  tvmops_destroy(function->handle);
  function->handle = NULL;
  pthread_mutex_unlock(&function->lock);
}

TVMOPS_API int tvmops_set_weights(tvmops_function *function, const TVMFFIAny *arguments, int32_t count) {
  if (count != 1 && count != 2) return tvmops_raise("the arguments must be (weights) or (weights, bias)");
  const char *weights = tvmops_data(&arguments[0], &function->weights), *bias = NULL;
  if (!weights) return -1;
  int has_bias = count == 2 && arguments[1].type_index != kTVMFFINone;
  if (has_bias && !(bias = tvmops_data(&arguments[1], &function->bias))) return -1;
  tvmops_handle *handle;
  int status = tvmops_create(function->plan, &handle, weights, bias, 0);
  if (status) return tvmops_raise_status(status);
  tvmops_destroy(function->handle);
  function->handle = handle;
  return 0;
}

/* Follows the input's batch, height and width, and updates the shapes that the tensors must have. */
static int tvmops_follow(tvmops_function *function, const DLTensor *input) {
  int channels = function->input_channel_axis, rows = channels == 1 ? 2 : 1;
  for (int axis = 0; axis < 4; axis++)
    if (input->shape[axis] > TVMOPS_MAX_ELEMENTS) return TVMOPS_BAD_SHAPE;
  tvmops_handle *handle = function->handle;
  int status = tvmops_reshape(handle, (int)input->shape[0], (int)input->shape[rows], (int)input->shape[rows + 1]);
  for (int axis = 0; axis < 4 && !status; axis++) {
    if (axis != channels) function->ports[0].shape[axis] = input->shape[axis];
    if (axis != function->output_channel_axis) function->ports[1].shape[axis] = handle->layout.extents.output_shape[axis];
  }
  return status;
}

static int tvmops_call(tvmops_function *function, const TVMFFIAny *arguments, int32_t count) {
  if (count != function->plan->inputs + function->plan->outputs) return tvmops_raise(function->usage);
  int status = TVMOPS_OK;
  if (!function->handle) {
    if (function->weights.rank) return tvmops_raise("call this function's _set_weights first");
    status = tvmops_create(function->plan, &function->handle, NULL, NULL, 0);
  }
  const DLTensor *given = tvmops_tensor_in(&arguments[0]);
  if (!status && function->plan->resizable && given && given->ndim == 4) status = tvmops_follow(function, given);
  if (status) return tvmops_raise_status(status);
  char *tensors[count];
  for (int index = 0; index < count; index++)
    if (!(tensors[index] = tvmops_data(&arguments[index], &function->ports[index]))) return -1;
  return tvmops_raise_status(tvmops_run(function->handle, tensors));
}
