/* Handles, which own their packed weights and workspace and share the library's threads. */

typedef struct {
  tvmops_layout layout;
  tvmops_block own, packed, workspace; /* the first holds this struct */
  int in_pool;
  tvmops_parallel_for *parallel_for;
  void *pool;
} tvmops_handle;

TVMOPS_API void tvmops_destroy(tvmops_handle *handle) {
  if (!handle) return;
  if (handle->in_pool) tvmops_leave_pool();
  tvmops_free(handle->packed);
  tvmops_free(handle->workspace);
  tvmops_free(handle->own);
}

/* Leaves the handle as it was on failure. */
static int tvmops_adopt(tvmops_handle *handle, const tvmops_layout *layout) {
  if (!handle->workspace.data || handle->workspace.bytes < layout->workspace_bytes) {
    tvmops_block larger = tvmops_allocate(layout->workspace_bytes);
    if (!larger.data) return TVMOPS_OUT_OF_MEMORY;
    tvmops_free(handle->workspace);
    handle->workspace = larger;
  }
  handle->layout = *layout;
  return TVMOPS_OK;
}

static int tvmops_fill(tvmops_handle *handle, const tvmops_layout *layout, const void *weights, const void *bias) {
  handle->packed = tvmops_allocate(layout->plan->packed_bytes);
  if (!handle->packed.data) return TVMOPS_OUT_OF_MEMORY;
  int status = tvmops_pack(layout->plan, handle->packed.data, weights, bias);
  if (!status) status = tvmops_adopt(handle, layout);
  if (status || layout->threads == 1 || handle->parallel_for != tvmops_pool_for) return status;
  handle->in_pool = 1;
  return tvmops_join_pool(layout->threads) ? TVMOPS_OK : TVMOPS_NO_THREADS;
}

TVMOPS_API int tvmops_create_on(const tvmops_plan *plan, tvmops_handle **result, const void *weights, const void *bias,
                                int threads, tvmops_parallel_for *parallel_for, void *pool) {
  if (!result) return TVMOPS_BAD_ARGUMENT;
  *result = NULL;
  if (!parallel_for) return TVMOPS_BAD_ARGUMENT;
  tvmops_layout layout;
  int status = tvmops_lay_out(plan, 0, 0, 0, threads ? threads : tvmops_usable_cores(), &layout);
  if (status) return status;
  tvmops_block own = tvmops_allocate(sizeof(tvmops_handle));
  tvmops_handle *handle = (tvmops_handle *)own.data;
  if (handle) handle->own = own, handle->parallel_for = parallel_for, handle->pool = pool;
  status = handle ? tvmops_fill(handle, &layout, weights, bias) : TVMOPS_OUT_OF_MEMORY;
  if (status)
    tvmops_destroy(handle);
  else
    *result = handle;
  return status;
}

TVMOPS_API int tvmops_create(const tvmops_plan *plan, tvmops_handle **result, const void *weights,
                             const void *bias, int threads) {
  return tvmops_create_on(plan, result, weights, bias, threads, tvmops_pool_for, NULL);
}

/* This library's threads, for the handles of others. */
TVMOPS_API void tvmops_run_tasks(tvmops_task *task, void *job, size_t tasks, size_t threads) {
  tvmops_prepare_pool();
  if (tasks) tvmops_pool_for(NULL, task, job, tasks, (size_t)max_of(min_of((int64_t)threads, TVMOPS_MAX_THREADS), 1));
}

TVMOPS_API int tvmops_reshape(tvmops_handle *handle, int batch, int height, int width) {
  if (!handle) return TVMOPS_BAD_ARGUMENT;
  if (batch < 1) return TVMOPS_BAD_SHAPE;
  tvmops_layout layout;
  int status = tvmops_lay_out(handle->layout.plan, batch, height, width, handle->layout.threads, &layout);
  return status ? status : tvmops_adopt(handle, &layout);
}

TVMOPS_API int tvmops_choose_shape(const tvmops_plan *plan, tvmops_handle *handle, int shape) {
  if (!handle) return TVMOPS_BAD_ARGUMENT;
  if (!(plan = tvmops_shape(tvmops_select(plan), shape))) return TVMOPS_BAD_SHAPE;
  handle->layout.plan = plan;
  return TVMOPS_OK;
}

TVMOPS_API int tvmops_run(tvmops_handle *handle, char *const *tensors) {
  if (!handle) return TVMOPS_BAD_ARGUMENT;
  tvmops_context context = {.packed = handle->packed.data,
                            .workspace = handle->workspace.data,
                            .parallel_for = handle->parallel_for,
                            .pool = handle->pool};
  return tvmops_launch(&handle->layout, &context, tensors);
}

/* A plan that times its nodes keeps the clock's readings at the start of the workspace. */
TVMOPS_API int tvmops_node_times(const tvmops_handle *handle, int nodes, int64_t *nanoseconds) {
  if (!handle || !nanoseconds) return TVMOPS_BAD_ARGUMENT;
  const int64_t *readings = (const int64_t *)handle->workspace.data;
  for (int node = 0; node < nodes; node++) nanoseconds[node] = readings[node + 1] - readings[node];
  return TVMOPS_OK;
}
