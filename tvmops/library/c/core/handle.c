/* Handles, which own their packed weights and workspace and share the library's threads. */

typedef struct {
  tvmops_layout layout;
  tvmops_block own, packed, workspace; /* the first holds this struct */
  int in_pool;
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
  if (status || layout->threads == 1) return status;
  handle->in_pool = 1;
  return tvmops_join_pool(layout->threads) ? TVMOPS_OK : TVMOPS_NO_THREADS;
}

TVMOPS_API int tvmops_create(const tvmops_plan *plan, tvmops_handle **result, const void *weights,
                             const void *bias, int threads) {
  if (!result) return TVMOPS_BAD_ARGUMENT;
  *result = NULL;
  tvmops_layout layout;
  int status = tvmops_lay_out(plan, 0, 0, 0, threads ? threads : tvmops_usable_cores(), &layout);
  if (status) return status;
  tvmops_block own = tvmops_allocate(sizeof(tvmops_handle));
  tvmops_handle *handle = (tvmops_handle *)own.data;
  if (handle) handle->own = own;
  status = handle ? tvmops_fill(handle, &layout, weights, bias) : TVMOPS_OUT_OF_MEMORY;
  if (status)
    tvmops_destroy(handle);
  else
    *result = handle;
  return status;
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
  tvmops_context context = {
      .packed = handle->packed.data, .workspace = handle->workspace.data, .parallel_for = tvmops_pool_for};
  return tvmops_launch(&handle->layout, &context, tensors);
}
