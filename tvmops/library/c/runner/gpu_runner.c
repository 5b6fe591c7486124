/* The runner of GPU kernels. It starts the driver only in the child, which a failure of the driver ends. */
#include "serve.c"

/* A GPU has no protected pages. Under GUARD_AFTER, each tensor is followed by this much poison instead. */
enum { MARGIN = 4096, POISON = 0xff };

typedef struct {
  Library library;
  tvmops_gpu_handle *handle;
  int has_margins;
} Loaded;

static void *queue;

/* After a fault, a driver may refuse all further work, so tvmops starts another runner. */
static void fault(const char *message) {
  reply(FAULT, 0, message, strlen(message));
  _exit(1);
}

static int checked(int status) {
  char message[1024];
  if (status >= 0) return status;
  snprintf(message, sizeof message, "the driver returned error %d. %.900s", status, tvmops_log);
  fault(message);
  return status;
}

static void unload(Loaded *loaded) {
  tvmops_gpu_destroy(loaded->handle);
  close_library(&loaded->library);
  free(loaded);
}

static void add_margins(tvmops_gpu_handle *handle) {
  char poison[MARGIN];
  memset(poison, POISON, MARGIN);
  for (int index = 0; index < tvmops_port_count(handle); index++) {
    size_t bytes = tvmops_port_bytes(&handle->layout, index);
    checked(tvmops_driver_allocate(handle, bytes + MARGIN, &handle->copies[index]));
    checked(tvmops_driver_copy(handle, queue, handle->copies[index], bytes, MARGIN, poison, 1));
  }
}

static void check_margins(tvmops_gpu_handle *handle) {
  unsigned char margin[MARGIN];
  for (int port = handle->layout.plan->inputs; port < tvmops_port_count(handle); port++) {
    size_t end = tvmops_port_bytes(&handle->layout, port);
    checked(tvmops_driver_copy(handle, queue, handle->copies[port], end, MARGIN, margin, 0));
    for (int index = 0; index < MARGIN; index++)
      if (margin[index] != POISON) fault("it wrote past the end of its output");
  }
}

/* Arguments: threads, placement. Parts: library, weights, bias. */
static void load(const Request *request, const Buffer *parts) {
  static int is_open;
  if (!is_open) is_open = !checked(tvmops_gpu_open(&queue));
  Loaded *loaded = calloc(1, sizeof *loaded);
  if (!loaded) return reply(TVMOPS_OUT_OF_MEMORY, 0, NULL, 0);
  const tvmops_plan *plan = open_library(&loaded->library, &parts[0]);
  if (!plan) return unload(loaded);
  if (!plan->device) return fail("the library is for a CPU"), unload(loaded);
  const void *weights = parts[1].bytes ? parts[1].data : NULL, *bias = parts[2].bytes ? parts[2].data : NULL;
  int status = checked(tvmops_gpu_create(plan, &loaded->handle, weights, bias, queue, NULL));
  if (!status && (loaded->has_margins = request->arguments[1] == GUARD_AFTER)) add_margins(loaded->handle);
  reply(status, (intptr_t)loaded, NULL, 0);
  if (status) unload(loaded);
}

/* Parts: the input, and the output's first content. */
static void run(const Loaded *loaded, const Buffer *parts) {
  char *tensors[tvmops_port_count(loaded->handle)];
  if (!split(&loaded->handle->layout, (const Buffer *[]){&parts[0], &parts[1]}, tensors))
    return reply(TVMOPS_BAD_SHAPE, 0, NULL, 0);
  int status = checked(tvmops_gpu_run_copied(loaded->handle, tensors, queue, 1));
  if (loaded->has_margins) check_margins(loaded->handle);
  reply(status, 0, parts[1].data, parts[1].bytes);
}

static void time_runs(tvmops_gpu_handle *handle, int64_t repeats) {
  int64_t nanoseconds;
  int status = checked(tvmops_driver_time(handle, queue, repeats, &nanoseconds));
  reply(status, max_of(nanoseconds, 1), NULL, 0);
}

static void profile(tvmops_gpu_handle *handle, int64_t repeats) {
  size_t count = handle->device->end - handle->device->first;
  int64_t *ends = calloc(count, sizeof *ends);
  int status = ends ? checked(tvmops_driver_profile(handle, queue, repeats, ends)) : TVMOPS_OUT_OF_MEMORY;
  reply(status, 0, ends, status ? 0 : count * sizeof *ends);
  free(ends);
}

/* Answers with nothing if there is no device. */
static void describe(void) {
  tvmops_description description = {0};
  reply(TVMOPS_OK, 0, &description, tvmops_driver_describe(&description) ? 0 : sizeof description);
}

static void answer(const Request *request, const Buffer *parts) {
  Loaded *loaded = (Loaded *)(intptr_t)request->kernel;
  switch (request->command) {
    case DESCRIBE: describe(); break;
    case LOAD: load(request, parts); break;
    case RUN: run(loaded, parts); break;
    case TIME: time_runs(loaded->handle, request->arguments[0]); break;
    case PROFILE: profile(loaded->handle, request->arguments[0]); break;
    case UNLOAD: unload(loaded), reply(TVMOPS_OK, 0, NULL, 0); break;
    default: _exit(1);
  }
}
