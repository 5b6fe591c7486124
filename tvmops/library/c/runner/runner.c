/* The runner of CPU kernels. */
#include "serve.c"

typedef struct {
  int placement, threads;
  Library library;
  const tvmops_plan *plan;
  tvmops_layout layout;
  Buffer packed, shared, scratch, input, output;
  tvmops_block tensors; /* pointers into the last two */
} Loaded;

/* Programs seldom keep their tensors in huge pages, so neither do timings. */
static int place_tensor(Buffer *buffer, const Buffer *content, int placement) {
  if (!place(buffer, content->bytes, 1, placement)) return 0;
  if (buffer->block.mapped) madvise(buffer->block.data, buffer->block.bytes, MADV_NOHUGEPAGE);
  memcpy(buffer->data, content->data, content->bytes);
  return 1;
}

static void forbid_writes(const Buffer *buffer, int placement) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE), lead = (uintptr_t)buffer->data % page;
  if (placement != PLAIN && buffer->bytes) mprotect(buffer->data - lead, lead + buffer->bytes, PROT_READ);
}

static void unload(Loaded *loaded) {
  Buffer *buffers[] = {&loaded->packed, &loaded->shared, &loaded->scratch, &loaded->input, &loaded->output};
  for (size_t index = 0; index < sizeof buffers / sizeof *buffers; index++) release(buffers[index]);
  tvmops_free(loaded->tensors);
  close_library(&loaded->library);
  free(loaded);
}

static int pack(Loaded *loaded, const Buffer *weights, const Buffer *bias) {
  const tvmops_plan *plan = tvmops_select(loaded->plan);
  if (!plan) return TVMOPS_UNSUPPORTED_CPU;
  loaded->tensors = tvmops_allocate((size_t)(plan->inputs + plan->outputs) * sizeof(char *));
  /* Until the first run, the input and output buffers hold the weights and the bias. */
  if (!loaded->tensors.data || !place(&loaded->packed, plan->packed_bytes, TVMOPS_ALIGNMENT, loaded->placement) ||
      !place_tensor(&loaded->input, weights, loaded->placement) ||
      !place_tensor(&loaded->output, bias, loaded->placement))
    return TVMOPS_OUT_OF_MEMORY;
  int status = tvmops_pack(plan, loaded->packed.data, weights->bytes ? loaded->input.data : NULL,
                           bias->bytes ? loaded->output.data : NULL);
  forbid_writes(&loaded->packed, loaded->placement);
  return status;
}

/* Arguments: threads, placement. Parts: library, weights, bias. */
static void load(const Request *request, const Buffer *parts) {
  Loaded *loaded = calloc(1, sizeof *loaded);
  if (!loaded) return reply(TVMOPS_OUT_OF_MEMORY, 0, NULL, 0);
  loaded->threads = (int)request->arguments[0];
  loaded->placement = (int)request->arguments[1];
  if ((loaded->plan = open_library(&loaded->library, &parts[0]))) {
    if (!loaded->plan->run) return fail("the library is for a GPU"), unload(loaded);
    int status = pack(loaded, &parts[1], &parts[2]);
    reply(status, (intptr_t)loaded, NULL, 0);
    if (!status) return;
  }
  unload(loaded);
}

static void launch(const Loaded *loaded) {
  tvmops_job job = {.tensors = (char **)loaded->tensors.data,
                    .packed = loaded->packed.data,
                    .shared = loaded->shared.data,
                    .scratch = loaded->scratch.data,
                    .parallel_for = tvmops_pool_for};
  tvmops_start(&loaded->layout, &job);
}

/* Arguments: batch, height, width. Parts: the input, and the output's first content. */
static void run(Loaded *loaded, const Request *request, const Buffer *parts) {
  tvmops_layout *layout = &loaded->layout;
  const int64_t *shape = request->arguments;
  int status = tvmops_lay_out(loaded->plan, (int)shape[0], (int)shape[1], (int)shape[2], loaded->threads, layout);
  if (status) return reply(status, 0, NULL, 0);
  size_t scratch_bytes = layout->scratch_stride * (size_t)(loaded->threads - 1) + (size_t)layout->extents.scratch_bytes;
  if (!place(&loaded->shared, (size_t)layout->extents.shared_bytes, TVMOPS_ALIGNMENT, loaded->placement) ||
      !place(&loaded->scratch, scratch_bytes, TVMOPS_ALIGNMENT, loaded->placement) ||
      !place_tensor(&loaded->input, &parts[0], loaded->placement) ||
      !place_tensor(&loaded->output, &parts[1], loaded->placement))
    return reply(TVMOPS_OUT_OF_MEMORY, 0, NULL, 0);
  if (!split(layout, (const Buffer *[]){&loaded->input, &loaded->output}, (char **)loaded->tensors.data))
    return reply(TVMOPS_BAD_SHAPE, 0, NULL, 0);
  forbid_writes(&loaded->input, loaded->placement);
  launch(loaded);
  reply(TVMOPS_OK, 0, loaded->output.data, loaded->output.bytes);
}

/* Answers with the nanoseconds that the runs took together. */
static void time_runs(const Loaded *loaded, int64_t repeats) {
  /* The workers fell asleep between requests. In a program that runs one layer after another they are awake. */
  int64_t start = tvmops_nanoseconds();
  tvmops_wake((uint32_t)loaded->threads);
  while (loaded->threads > 1 && tvmops_nanoseconds() - start < TVMOPS_SPIN_NS / 3) continue;
  start = tvmops_nanoseconds();
  for (int64_t repeat = 0; repeat < repeats; repeat++) launch(loaded);
  reply(TVMOPS_OK, tvmops_nanoseconds() - start, NULL, 0);
}

static void answer(const Request *request, const Buffer *parts) {
  Loaded *loaded = (Loaded *)(intptr_t)request->kernel;
  switch (request->command) {
    case LOAD: load(request, parts); break;
    case RUN: run(loaded, request, parts); break;
    case TIME: time_runs(loaded, request->arguments[0]); break;
    case UNLOAD: unload(loaded), reply(TVMOPS_OK, 0, NULL, 0); break;
    default: _exit(1);
  }
}
