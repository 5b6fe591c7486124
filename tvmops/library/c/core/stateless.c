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
  int shape; /* only a library with several has this */
} tvmops_context;

typedef struct {
  int output_shape[4];
  size_t input_elements, output_elements, workspace_bytes;
} tvmops_sizes;

/* A run whose shape has been checked, and which lacks only its buffers. */
typedef struct {
  const tvmops_plan *plan;
  tvmops_extents extents;
  size_t shared_stride, scratch_stride, workspace_bytes;
  int batch, height, width, threads;
} tvmops_layout;

static int tvmops_is_aligned(const void *pointer, size_t alignment) {
  return pointer && ((uintptr_t)pointer & (alignment - 1)) == 0;
}

static int tvmops_overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes) {
  return a_bytes && b_bytes && ((uintptr_t)a - (uintptr_t)b < b_bytes || (uintptr_t)b - (uintptr_t)a < a_bytes);
}

/* A shape of all zeros stands for the one that the plan was made for. */
static int tvmops_lay_out(const tvmops_plan *plan, int batch, int height, int width, int threads,
                          tvmops_layout *layout) {
  if (!(plan = tvmops_select(plan))) return TVMOPS_UNSUPPORTED_CPU;
  if (threads < 1 || threads > TVMOPS_MAX_THREADS) return TVMOPS_BAD_ARGUMENT;
  if (!batch && !height && !width) batch = plan->shape[0], height = plan->shape[1], width = plan->shape[2];
  int is_own_shape = batch == plan->shape[0] && height == plan->shape[1] && width == plan->shape[2];
  if (!(is_own_shape || plan->resizable) || batch < 1 || height < 1 || width < 1) return TVMOPS_BAD_SHAPE;
  /* In steps, so that neither this nor the extents overflow. */
  int64_t rows = (int64_t)batch * height;
  if (rows > TVMOPS_MAX_ELEMENTS || rows * width > TVMOPS_MAX_ELEMENTS) return TVMOPS_BAD_SHAPE;

  tvmops_extents *extents = &layout->extents;
  plan->measure(batch, height, width, extents);
  if (extents->largest_buffer > TVMOPS_MAX_ELEMENTS) return TVMOPS_BAD_SHAPE;
  int64_t most_bytes = extents->shared_bytes + TVMOPS_APART + threads * (extents->scratch_bytes + TVMOPS_APART);
  for (int index = 0; index < plan->inputs + plan->outputs; index++) {
    int64_t elements = plan->resizable ? extents->largest_buffer : (int64_t)plan->ports[index].elements;
    most_bytes = max_of(most_bytes, elements * (int64_t)plan->ports[index].element_bytes);
  }
  if ((uint64_t)most_bytes > PTRDIFF_MAX) return TVMOPS_BAD_SHAPE;

  layout->plan = plan;
  layout->shared_stride = tvmops_round_up((size_t)extents->shared_bytes, TVMOPS_APART);
  layout->scratch_stride = tvmops_round_up((size_t)extents->scratch_bytes, TVMOPS_APART);
  layout->workspace_bytes = layout->shared_stride + (size_t)threads * layout->scratch_stride;
  layout->batch = batch, layout->height = height, layout->width = width, layout->threads = threads;
  return TVMOPS_OK;
}

/* Of a network's shapes, counted from that of `plan`. NULL if there is no such one. */
static const tvmops_plan *tvmops_shape(const tvmops_plan *plan, int shape) {
  for (; plan && shape > 0; shape--) plan = plan->next_shape;
  return shape ? NULL : plan;
}

static size_t tvmops_port_bytes(const tvmops_layout *layout, int index) {
  const tvmops_port *port = &layout->plan->ports[index];
  return (layout->plan->resizable ? (size_t)layout->extents.elements[index] : port->elements) * port->element_bytes;
}

/* Whether a buffer of the caller's meets the workspace, or would overwrite the packed weights. */
static int tvmops_intrudes(const tvmops_layout *layout, const tvmops_context *context, const void *buffer, size_t bytes,
                           int is_written) {
  return tvmops_overlap(context->workspace, layout->workspace_bytes, buffer, bytes) ||
         (is_written && tvmops_overlap(context->packed, layout->plan->packed_bytes, buffer, bytes));
}

/* Whether an output overlaps any tensor before it. */
static int tvmops_outputs_overlap(const tvmops_layout *layout, char *const *tensors) {
  for (int index = layout->plan->inputs; index < layout->plan->inputs + layout->plan->outputs; index++)
    for (int other = 0; other < index; other++)
      if (tvmops_overlap(tensors[index], tvmops_port_bytes(layout, index), tensors[other],
                         tvmops_port_bytes(layout, other)))
        return 1;
  return 0;
}

/* `job` comes with its buffers and its parallel-for. */
static void tvmops_start(const tvmops_layout *layout, tvmops_job *job) {
  job->scratch_stride = layout->scratch_stride;
  job->batch = layout->batch, job->height = layout->height, job->width = layout->width;
  job->threads = layout->threads;
  job->nanoseconds = tvmops_nanoseconds;
  layout->plan->run(job);
}

/* `tensors` has the inputs, then the outputs. */
static int tvmops_launch(const tvmops_layout *layout, const tvmops_context *context, char *const *tensors) {
  const tvmops_plan *plan = layout->plan;
  /* Every thread reads this copy, so it shares no cache line with the caller's stack. */
  enum { PER_LINE = TVMOPS_APART / sizeof(char *) };
  _Alignas(TVMOPS_APART) char *own[(plan->inputs + plan->outputs + PER_LINE - 1) / PER_LINE * PER_LINE];
  for (int index = 0; index < plan->inputs + plan->outputs; index++) {
    if (!tvmops_is_aligned(own[index] = tensors[index], plan->ports[index].element_bytes)) return TVMOPS_BAD_ARGUMENT;
    if (tvmops_intrudes(layout, context, own[index], tvmops_port_bytes(layout, index), index >= plan->inputs))
      return TVMOPS_OVERLAP;
  }
  if (tvmops_outputs_overlap(layout, own)) return TVMOPS_OVERLAP;
  char *workspace = context->workspace;
  tvmops_job job = {.tensors = own,
                    .packed = (char *)context->packed,
                    .shared = workspace,
                    .scratch = workspace ? workspace + layout->shared_stride : NULL,
                    .parallel_for = context->parallel_for,
                    .pool = context->pool};
  tvmops_start(layout, &job);
  return TVMOPS_OK;
}

TVMOPS_API int tvmops_measure(const tvmops_plan *plan, int batch, int height, int width, int threads,
                              tvmops_sizes *sizes) {
  tvmops_layout layout;
  int status = sizes ? tvmops_lay_out(plan, batch, height, width, threads, &layout) : TVMOPS_BAD_ARGUMENT;
  if (status) return status;
  for (int axis = 0; axis < 4; axis++) sizes->output_shape[axis] = (int)layout.extents.output_shape[axis];
  sizes->input_elements = (size_t)layout.extents.elements[0];
  sizes->output_elements = (size_t)layout.extents.elements[1];
  sizes->workspace_bytes = layout.workspace_bytes;
  return TVMOPS_OK;
}

TVMOPS_API int tvmops_pack(const tvmops_plan *plan, void *packed, const void *weights, const void *bias) {
  if (!(plan = tvmops_select(plan))) return TVMOPS_UNSUPPORTED_CPU;
  if (plan->weight_alignment && !tvmops_is_aligned(weights, plan->weight_alignment)) return TVMOPS_BAD_ARGUMENT;
  if (!tvmops_is_aligned(packed, TVMOPS_ALIGNMENT)) return TVMOPS_BAD_ARGUMENT;
  plan->pack(packed, (char *)weights, (char *)bias);
  int32_t overflow; /* the first word of the packed region */
  __builtin_memcpy(&overflow, packed, sizeof overflow);
  return overflow ? TVMOPS_OVERFLOW : TVMOPS_OK;
}

TVMOPS_API int tvmops_execute(const tvmops_plan *plan, const tvmops_context *context, char *const *tensors) {
  if (!context) return TVMOPS_BAD_ARGUMENT;
  tvmops_layout layout;
  int threads = context->parallel_for ? context->threads : 1;
  int status = tvmops_lay_out(plan, context->batch, context->height, context->width, threads, &layout);
  if (status) return status;
  if (layout.plan->next_shape && !(layout.plan = tvmops_shape(layout.plan, context->shape))) return TVMOPS_BAD_SHAPE;
  if (!tvmops_is_aligned(context->packed, TVMOPS_ALIGNMENT)) return TVMOPS_BAD_ARGUMENT;
  if (layout.workspace_bytes && !tvmops_is_aligned(context->workspace, TVMOPS_ALIGNMENT)) return TVMOPS_BAD_ARGUMENT;
  if (context->workspace_bytes < layout.workspace_bytes) return TVMOPS_OUT_OF_MEMORY;
  if (tvmops_intrudes(&layout, context, context->packed, layout.plan->packed_bytes, 0)) return TVMOPS_OVERLAP;
  return tvmops_launch(&layout, context, tensors);
}
