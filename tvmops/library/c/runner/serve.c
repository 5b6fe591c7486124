/* Runs kernels for tvmops, on this machine, under an emulator or on a board. Usage: runner [CPU ...]
 *
 * It greets, then reads requests from standard input and answers each on standard output; runtime/devices/protocol.py
 * is the other side. Kernels run in a child process. If one kills it, the parent answers for it and forks anew. */
#include <errno.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>

enum { READ_FILE, LOAD, RUN, TIME, UNLOAD, DESCRIBE, PROFILE };
enum { CRASHED = -1, FAILED = -2, FAULT = -3 }; /* beside the runtime's status codes */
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

/* Every request but READ_FILE. The runner that includes this file defines it. */
static void answer(const Request *request, const Buffer *parts);

/* Shared with the parent: whether the child has read a whole request and written none of the reply. */
static volatile char *owes_reply;

/* The first standard output. Descriptor 1 leads to standard error instead, since GPU drivers may print. */
static int replies;

static void receive(void *data, size_t bytes) {
  for (ssize_t count; bytes; data = (char *)data + count, bytes -= (size_t)count)
    if ((count = read(STDIN_FILENO, data, bytes)) <= 0) _exit(0);
}

static void transmit(const void *data, size_t bytes) {
  for (ssize_t count; bytes; data = (const char *)data + count, bytes -= (size_t)count)
    if ((count = write(replies, data, bytes)) <= 0) _exit(0);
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

#ifdef TVMOPS_STATIC
#include "own_loader.c"
#else
#include "system_loader.c"
#endif

/* The inputs arrive side by side in one buffer, and so do the outputs, as `flat_layout` in library/arena.py has them.
 * Points `tensors` into the two, and returns whether they have the right sizes. */
static int split(const tvmops_layout *layout, const Buffer *sides[2], char **tensors) {
  int ends[] = {layout->plan->inputs, layout->plan->inputs + layout->plan->outputs};
  for (int side = 0, index = 0; side < 2; side++) {
    size_t end = 0, widest = 1;
    for (; index < ends[side]; index++) {
      end = tvmops_round_up(end, TVMOPS_ALIGNMENT);
      tensors[index] = sides[side]->data + end;
      end += tvmops_port_bytes(layout, index);
      widest = (size_t)max_of((int64_t)widest, (int64_t)layout->plan->ports[index].element_bytes);
    }
    if (tvmops_round_up(end, widest) != sides[side]->bytes) return 0;
  }
  return 1;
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
    if (request.command == READ_FILE)
      read_file(parts[0].data);
    else
      answer(&request, parts);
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
  replies = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
  dup2(STDERR_FILENO, STDOUT_FILENO);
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
