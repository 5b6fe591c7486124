/* Runs kernels for tvmops, on this machine, under an emulator or on a board. Usage: runner [CPU ...]
 *
 * It greets, then reads requests from standard input and answers each on standard output; runtime/devices/protocol.py
 * is the other side. Kernels run in a child process. If one kills it, the parent answers for it and forks anew. */
#include "runtime.c"

#include <dlfcn.h>
#include <errno.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>

enum { READ_FILE, LOAD, RUN, TIME, UNLOAD };
enum { CRASHED = -1, FAILED = -2 }; /* beside the runtime's status codes */
enum { PLAIN, GUARD_AFTER, GUARD_BEFORE };
enum { PARTS = 3 };

typedef struct {
  int64_t command, kernel, timeout_ms, arguments[3], part_bytes[PARTS];
} Request;

typedef struct {
  int64_t status, value, bytes;
} Reply;

/* `data` lies within `block`. */
typedef struct {
  char *data;
  size_t bytes;
  tvmops_block block;
} Buffer;

typedef struct {
  int file, placement, threads;
  void *library;
  const tvmops_kernel *kernel;
  tvmops_layout layout;
  Buffer packed, shared, scratch, input, output;
} Loaded;

/* Shared with the parent: whether the child has read a whole request and written none of the reply. */
static volatile char *owes_reply;

static void receive(void *data, size_t bytes) {
  for (ssize_t count; bytes; data = (char *)data + count, bytes -= (size_t)count)
    if ((count = read(STDIN_FILENO, data, bytes)) <= 0) _exit(0);
}

static void transmit(const void *data, size_t bytes) {
  for (ssize_t count; bytes; data = (const char *)data + count, bytes -= (size_t)count)
    if ((count = write(STDOUT_FILENO, data, bytes)) <= 0) _exit(0);
}

static void set_alarm(int64_t milliseconds) {
  struct itimerval timer = {.it_value = {(time_t)(milliseconds / 1000), (suseconds_t)(milliseconds % 1000 * 1000)}};
  setitimer(ITIMER_REAL, &timer, NULL);
}

static void reply(int64_t status, int64_t value, const void *data, size_t bytes) {
  set_alarm(0);
  *owes_reply = 0;
  transmit(&(Reply){status, value, (int64_t)bytes}, sizeof(Reply));
  transmit(data, bytes);
}

static void fail(const char *message) { reply(FAILED, 0, message, strlen(message)); }

static void release(Buffer *buffer) {
  tvmops_free(buffer->block);
  *buffer = (Buffer){0};
}

/* Returns whether there was memory. Guarded buffers start as a poison that differs between the two placements. */
static int place(Buffer *buffer, size_t bytes, size_t alignment, int placement) {
  release(buffer);
  buffer->bytes = bytes;
  if (placement == PLAIN) {
    buffer->block = tvmops_allocate(bytes);
    return (buffer->data = buffer->block.data) != NULL;
  }
  size_t page = (size_t)sysconf(_SC_PAGESIZE), guard = 16 * page, inside = tvmops_round_up(bytes, page);
  char *start = tvmops_map(inside + 2 * guard);
  if (!start) return 0;
  buffer->block = (tvmops_block){start, inside + 2 * guard, 1};
  mprotect(start, guard, PROT_NONE);
  mprotect(start + guard + inside, guard, PROT_NONE);
  memset(start + guard, placement == GUARD_AFTER ? 0xff : 0x55, inside);
  buffer->data = start + guard + (placement == GUARD_AFTER ? inside - tvmops_round_up(bytes, alignment) : 0);
  return 1;
}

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
  if (loaded->library) dlclose(loaded->library);
  close(loaded->file);
  free(loaded);
}

static int pack(Loaded *loaded, const Buffer *weights, const Buffer *bias) {
  const tvmops_kernel *kernel = tvmops_select(loaded->kernel);
  if (!kernel) return TVMOPS_UNSUPPORTED_CPU;
  /* Until the first run, the input and output buffers hold the weights and the bias. */
  if (!place(&loaded->packed, kernel->packed_bytes, TVMOPS_ALIGNMENT, loaded->placement) ||
      !place_tensor(&loaded->input, weights, loaded->placement) ||
      !place_tensor(&loaded->output, bias, loaded->placement))
    return TVMOPS_OUT_OF_MEMORY;
  int status = tvmops_pack(kernel, loaded->packed.data, weights->bytes ? loaded->input.data : NULL,
                           bias->bytes ? loaded->output.data : NULL);
  forbid_writes(&loaded->packed, loaded->placement);
  return status;
}

/* Arguments: threads, placement. Parts: library, weights, bias. The library stays in memory, so no file is left. */
static void load(const Request *request, const Buffer *parts) {
  Loaded *loaded = calloc(1, sizeof *loaded);
  if (!loaded) return reply(TVMOPS_OUT_OF_MEMORY, 0, NULL, 0);
  loaded->threads = (int)request->arguments[0];
  loaded->placement = (int)request->arguments[1];
  loaded->file = (int)syscall(SYS_memfd_create, "kernel", 0);
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", loaded->file);
  if (write(loaded->file, parts[0].data, parts[0].bytes) != (ssize_t)parts[0].bytes) {
    fail(strerror(errno));
  } else if (!(loaded->library = dlopen(path, RTLD_NOW)) ||
             !(loaded->kernel = dlsym(loaded->library, "tvmops_entry"))) {
    fail(dlerror());
  } else {
    int status = pack(loaded, &parts[1], &parts[2]);
    reply(status, (intptr_t)loaded, NULL, 0);
    if (!status) return;
  }
  unload(loaded);
}

static int launch(const Loaded *loaded) {
  tvmops_job job = {.input = loaded->input.data,
                    .output = loaded->output.data,
                    .packed = loaded->packed.data,
                    .shared = loaded->shared.data,
                    .scratch = loaded->scratch.data,
                    .parallel_for = tvmops_pool_for};
  return tvmops_launch(&loaded->layout, &job);
}

/* Arguments: batch, height, width. Parts: the input, and the output's first content. */
static void run(Loaded *loaded, const Request *request, const Buffer *parts) {
  tvmops_layout *layout = &loaded->layout;
  const int64_t *shape = request->arguments;
  int status = tvmops_lay_out(loaded->kernel, (int)shape[0], (int)shape[1], (int)shape[2], loaded->threads, layout);
  if (status) return reply(status, 0, NULL, 0);
  size_t element = layout->kernel->element_bytes;
  if (parts[0].bytes != (size_t)layout->plan.input_elements * element ||
      parts[1].bytes != (size_t)layout->plan.output_elements * element)
    return reply(TVMOPS_BAD_SHAPE, 0, NULL, 0);
  size_t scratch_bytes = layout->scratch_stride * (size_t)(loaded->threads - 1) + (size_t)layout->plan.scratch_bytes;
  if (!place(&loaded->shared, (size_t)layout->plan.shared_bytes, TVMOPS_ALIGNMENT, loaded->placement) ||
      !place(&loaded->scratch, scratch_bytes, TVMOPS_ALIGNMENT, loaded->placement) ||
      !place_tensor(&loaded->input, &parts[0], loaded->placement) ||
      !place_tensor(&loaded->output, &parts[1], loaded->placement))
    return reply(TVMOPS_OUT_OF_MEMORY, 0, NULL, 0);
  forbid_writes(&loaded->input, loaded->placement);
  status = launch(loaded);
  reply(status, 0, loaded->output.data, loaded->output.bytes);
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

static void read_file(const char *path) {
  static char text[1 << 20];
  FILE *file = fopen(path, "r");
  reply(TVMOPS_OK, 0, text, file ? fread(text, 1, sizeof text, file) : 0);
  if (file) fclose(file);
}

static void serve(void) {
  for (Buffer parts[PARTS] = {{0}};;) {
    Request request;
    receive(&request, sizeof request);
    for (int index = 0; index < PARTS; index++) {
      if (!place(&parts[index], (size_t)request.part_bytes[index], 1, PLAIN)) {
        fputs("out of memory\n", stderr);
        _exit(1);
      }
      receive(parts[index].data, parts[index].bytes);
    }
    *owes_reply = 1;
    set_alarm(request.timeout_ms);
    Loaded *loaded = (Loaded *)(intptr_t)request.kernel;
    switch (request.command) {
      case READ_FILE: read_file(parts[0].data); break;
      case LOAD: load(&request, parts); break;
      case RUN: run(loaded, &request, parts); break;
      case TIME: time_runs(loaded, request.arguments[0]); break;
      case UNLOAD: unload(loaded), reply(TVMOPS_OK, 0, NULL, 0); break;
      default: _exit(1);
    }
  }
}

/* Returns the signal that ended the child, or 0. Kills the child if tvmops goes away first. */
static int supervise(void) {
  int lifeline[2], status = 0;
  pid_t child = pipe(lifeline) ? -1 : fork();
  if (child < 0) _exit(1);
  if (child == 0) serve();
  close(lifeline[1]);
  struct pollfd watched[] = {{STDIN_FILENO, POLLRDHUP, 0}, {lifeline[0], 0, 0}};
  while (poll(watched, 2, -1) < 0) continue;
  if (watched[0].revents) kill(child, SIGKILL);
  waitpid(child, &status, 0);
  close(lifeline[0]);
  if (watched[0].revents) _exit(0);
  return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

static int pin(int count, char **numbers) {
  cpu_set_t wanted, granted;
  CPU_ZERO(&wanted);
  for (int index = 0; index < count; index++) CPU_SET((size_t)tvmops_leading_number(numbers[index]), &wanted);
  return !sched_setaffinity(0, sizeof wanted, &wanted) && !sched_getaffinity(0, sizeof granted, &granted) &&
         CPU_COUNT(&granted) == count;
}

int main(int count, char **arguments) {
  owes_reply = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  /* Whoever started this may have left the alarm ignored or blocked. */
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, NULL);
  signal(SIGALRM, SIG_DFL);
  signal(SIGCHLD, SIG_DFL);
  if (count > 1 && !pin(count - 1, arguments + 1)) return reply(TVMOPS_BAD_ARGUMENT, 0, NULL, 0), 1;
  reply(TVMOPS_OK, tvmops_usable_cores(), NULL, 0);
  for (int cause; cause = supervise(), *owes_reply;) reply(CRASHED, cause, NULL, 0);
  return 1;
}
