/* A network takes each input and output by a pointer of its own. `tensors` has the inputs, then the outputs. */

static int tvmops_launch_network(const tvmops_layout *layout, const tvmops_context *context, char *const *tensors) {
  const tvmops_kernel *kernel = layout->kernel;
  for (int index = 0; index < kernel->inputs + kernel->outputs; index++) {
    const tvmops_port *port = &kernel->ports[index];
    int is_output = index >= kernel->inputs;
    if (!tvmops_is_aligned(tensors[index], port->alignment)) return TVMOPS_BAD_ARGUMENT;
    if (tvmops_intrudes(layout, context, tensors[index], port->bytes, is_output)) return TVMOPS_OVERLAP;
    for (int other = 0; is_output && other < index; other++)
      if (tvmops_overlap(tensors[index], port->bytes, tensors[other], kernel->ports[other].bytes))
        return TVMOPS_OVERLAP;
  }
  tvmops_job job = tvmops_job_in(layout, context);
  job.tensors = tensors;
  return tvmops_start(layout, &job);
}

TVMOPS_API int tvmops_run_network(tvmops_handle *handle, char *const *tensors) {
  if (!handle) return TVMOPS_BAD_ARGUMENT;
  tvmops_context context = tvmops_context_of(handle);
  return tvmops_launch_network(&handle->layout, &context, tensors);
}

TVMOPS_API int tvmops_execute_network(const tvmops_kernel *kernel, const tvmops_context *context,
                                      char *const *tensors) {
  tvmops_layout layout;
  int status = tvmops_check_context(kernel, context, &layout);
  return status ? status : tvmops_launch_network(&layout, context, tensors);
}
