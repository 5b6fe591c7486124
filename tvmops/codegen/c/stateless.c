/* Packing and running in the caller's memory, on the caller's threads. Nothing here allocates. */

/* These two have the layouts of NAME_context and NAME_sizes in an exported header. */
typedef struct {
  const void *packed;
  void *workspace;
  size_t workspace_bytes;
  int threads;
  tvmops_parallel_for *parallel_for;
  void *pool;
  int batch, height, width;
} tvmops_context;

typedef struct {
  int output_shape[4];
  size_t input_elements, output_elements, workspace_bytes;
} tvmops_sizes;

/* A run whose shape has been checked, and which lacks only its buffers. */
typedef struct {
  const tvmops_kernel *kernel;
  tvmops_plan plan;
  size_t shared_stride, scratch_stride, workspace_bytes;
  int batch, height, width, threads;
} tvmops_layout;

static int tvmops_is_aligned(const void *pointer, size_t alignment) {
  return pointer && ((uintptr_t)pointer & (alignment - 1)) == 0;
}

static int tvmops_overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes) {
  return a_bytes && b_bytes && ((uintptr_t)a - (uintptr_t)b < b_bytes || (uintptr_t)b - (uintptr_t)a < a_bytes);
}

/* A shape of all zeros stands for the one that the kernel was made for. */
static int tvmops_lay_out(const tvmops_kernel *kernel, int batch, int height, int width, int threads,
                          tvmops_layout *layout) {
  if (!(kernel = tvmops_select(kernel))) return TVMOPS_UNSUPPORTED_CPU;
  if (threads < 1 || threads > TVMOPS_MAX_THREADS) return TVMOPS_BAD_ARGUMENT;
  if (!batch && !height && !width) batch = kernel->batch, height = kernel->height, width = kernel->width;
  int is_own_shape = batch == kernel->batch && height == kernel->height && width == kernel->width;
  if (!(is_own_shape || kernel->resizable) || batch < 1 || height < 1 || width < 1) return TVMOPS_BAD_SHAPE;
  /* In steps, so that neither this nor the plan overflows. */
  int64_t rows = (int64_t)batch * height;
  if (rows > TVMOPS_MAX_ELEMENTS || rows * width > TVMOPS_MAX_ELEMENTS) return TVMOPS_BAD_SHAPE;

  tvmops_plan *plan = &layout->plan;
  kernel->plan(batch, height, width, plan);
  int64_t largest = max_of(plan->largest_buffer, max_of(plan->input_elements, plan->output_elements));
  if (largest > TVMOPS_MAX_ELEMENTS) return TVMOPS_BAD_SHAPE;
  int64_t workspace = plan->shared_bytes + TVMOPS_APART + threads * (plan->scratch_bytes + TVMOPS_APART);
  if ((uint64_t)max_of(workspace, largest * (int64_t)kernel->element_bytes) > PTRDIFF_MAX) return TVMOPS_BAD_SHAPE;

  layout->kernel = kernel;
  layout->shared_stride = tvmops_round_up((size_t)plan->shared_bytes, TVMOPS_APART);
  layout->scratch_stride = tvmops_round_up((size_t)plan->scratch_bytes, TVMOPS_APART);
  layout->workspace_bytes = layout->shared_stride + (size_t)threads * layout->scratch_stride;
  layout->batch = batch, layout->height = height, layout->width = width, layout->threads = threads;
  return TVMOPS_OK;
}

/* `job` comes with its buffers and its parallel-for. */
static int tvmops_start(const tvmops_layout *layout, tvmops_job *job) {
  job->scratch_stride = layout->scratch_stride;
  job->batch = layout->batch, job->height = layout->height, job->width = layout->width;
  job->threads = layout->threads;
  layout->kernel->run(job);
  return TVMOPS_OK;
}

static int tvmops_launch(const tvmops_layout *layout, tvmops_job *job) {
  size_t element = layout->kernel->element_bytes;
  if (!tvmops_is_aligned(job->input, element) || !tvmops_is_aligned(job->output, element)) return TVMOPS_BAD_ARGUMENT;
  if (tvmops_overlap(job->input, (size_t)layout->plan.input_elements * element, job->output,
                     (size_t)layout->plan.output_elements * element))
    return TVMOPS_OVERLAP;
  return tvmops_start(layout, job);
}

static tvmops_job tvmops_job_in(const tvmops_layout *layout, const tvmops_context *context) {
  char *workspace = context->workspace;
  return (tvmops_job){.packed = (char *)context->packed,
                      .shared = workspace,
                      .scratch = workspace ? workspace + layout->shared_stride : NULL,
                      .parallel_for = context->parallel_for,
                      .pool = context->pool};
}

static int tvmops_launch_in(const tvmops_layout *layout, const tvmops_context *context, const void *input,
                            void *output) {
  tvmops_job job = tvmops_job_in(layout, context);
  job.input = (char *)input, job.output = output;
  return tvmops_launch(layout, &job);
}

TVMOPS_API int tvmops_measure(const tvmops_kernel *kernel, int batch, int height, int width, int threads,
                              tvmops_sizes *sizes) {
  tvmops_layout layout;
  int status = sizes ? tvmops_lay_out(kernel, batch, height, width, threads, &layout) : TVMOPS_BAD_ARGUMENT;
  if (status) return status;
  for (int axis = 0; axis < 4; axis++) sizes->output_shape[axis] = (int)layout.plan.output_shape[axis];
  sizes->input_elements = (size_t)layout.plan.input_elements;
  sizes->output_elements = (size_t)layout.plan.output_elements;
  sizes->workspace_bytes = layout.workspace_bytes;
  return TVMOPS_OK;
}

TVMOPS_API int tvmops_pack(const tvmops_kernel *kernel, void *packed, const void *weights, const void *bias) {
  if (!(kernel = tvmops_select(kernel))) return TVMOPS_UNSUPPORTED_CPU;
  if (kernel->has_weights && !tvmops_is_aligned(weights, kernel->element_bytes)) return TVMOPS_BAD_ARGUMENT;
  if (!kernel->packed_bytes) return TVMOPS_OK;
  if (!tvmops_is_aligned(packed, TVMOPS_ALIGNMENT)) return TVMOPS_BAD_ARGUMENT;
  int32_t overflow = 0; /* the first word of the packed region */
  memcpy(packed, &overflow, sizeof overflow);
  kernel->pack(packed, (char *)weights, (char *)bias);
  memcpy(&overflow, packed, sizeof overflow);
  return overflow ? TVMOPS_OVERFLOW : TVMOPS_OK;
}

/* Whether a buffer of the caller's meets the workspace, or would overwrite the packed weights. */
static int tvmops_intrudes(const tvmops_layout *layout, const tvmops_context *context, const void *buffer, size_t bytes,
                           int is_written) {
  return tvmops_overlap(context->workspace, layout->workspace_bytes, buffer, bytes) ||
         (is_written && tvmops_overlap(context->packed, layout->kernel->packed_bytes, buffer, bytes));
}

static int tvmops_check_context(const tvmops_kernel *kernel, const tvmops_context *context, tvmops_layout *layout) {
  if (!context) return TVMOPS_BAD_ARGUMENT;
  int threads = context->parallel_for ? context->threads : 1;
  int status = tvmops_lay_out(kernel, context->batch, context->height, context->width, threads, layout);
  if (status) return status;
  size_t packed_bytes = layout->kernel->packed_bytes;
  if (packed_bytes && !tvmops_is_aligned(context->packed, TVMOPS_ALIGNMENT)) return TVMOPS_BAD_ARGUMENT;
  if (layout->workspace_bytes && !tvmops_is_aligned(context->workspace, TVMOPS_ALIGNMENT)) return TVMOPS_BAD_ARGUMENT;
  if (context->workspace_bytes < layout->workspace_bytes) return TVMOPS_OUT_OF_MEMORY;
  return tvmops_intrudes(layout, context, context->packed, packed_bytes, 0) ? TVMOPS_OVERLAP : TVMOPS_OK;
}

TVMOPS_API int tvmops_execute(const tvmops_kernel *kernel, const tvmops_context *context, const void *input,
                              void *output) {
  tvmops_layout layout;
  int status = tvmops_check_context(kernel, context, &layout);
  if (status) return status;
  size_t element = layout.kernel->element_bytes;
  if (tvmops_intrudes(&layout, context, input, (size_t)layout.plan.input_elements * element, 0) ||
      tvmops_intrudes(&layout, context, output, (size_t)layout.plan.output_elements * element, 1))
    return TVMOPS_OVERLAP;
  return tvmops_launch_in(&layout, context, input, output);
}
