/* A module for a TVM RPC server. It starts the runner beside the server and passes bytes to and from it,
 * so that a kernel's crash does not end the session. */
#define _GNU_SOURCE
#include <errno.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <tvm/ffi/c_api.h>
#include <unistd.h>

static int channel = -1;
static pid_t runner;

static int fail(const char *step, int cause) {
  char message[256];
  snprintf(message, sizeof message, "%s: %s", step, cause ? strerror(cause) : "it has ended");
  TVMFFIErrorSetRaisedFromCStr("RuntimeError", message);
  return -1;
}

static TVMFFIByteArray bytes_in(const TVMFFIAny *argument) {
  if (argument->type_index == kTVMFFISmallBytes) return (TVMFFIByteArray){argument->v_bytes, argument->small_str_len};
  const TVMFFIByteArray *bytes = argument->type_index == kTVMFFIBytes ? (void *)(argument->v_obj + 1) : argument->v_ptr;
  return *bytes;
}

__attribute__((destructor)) static void stop(void) {
  if (channel >= 0) close(channel);
  if (runner) waitpid(runner, NULL, 0);
  channel = -1, runner = 0;
}

/* start(program, cpu, ...). The program stays in memory, so no file is left. */
int __tvm_ffi_start(void *self, const TVMFFIAny *arguments, int32_t count, TVMFFIAny *result) {
  (void)self, (void)result;
  stop();
  TVMFFIByteArray program = bytes_in(&arguments[0]);
  int ends[2], file = (int)syscall(SYS_memfd_create, "runner", 0);
  if (write(file, program.data, program.size) != (ssize_t)program.size ||
      socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
    return fail("cannot store the runner", errno);

  char texts[count][32], *words[count + 1];
  snprintf(texts[0], sizeof *texts, "/proc/self/fd/%d", file);
  for (int index = 1; index < count; index++)
    snprintf(texts[index], sizeof *texts, "%d", (int)arguments[index].v_int64);
  for (int index = 0; index <= count; index++) words[index] = index < count ? texts[index] : NULL;

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  int cause = posix_spawn(&runner, words[0], &actions, NULL, words, environ);
  posix_spawn_file_actions_destroy(&actions);
  close(file);
  close(ends[1]);
  channel = ends[0];
  return cause ? fail("cannot start the runner", cause) : 0;
}

/* exchange(data, count) sends `data`, and returns the next `count` bytes. */
int __tvm_ffi_exchange(void *self, const TVMFFIAny *arguments, int32_t count, TVMFFIAny *result) {
  (void)self, (void)count;
  for (TVMFFIByteArray rest = bytes_in(&arguments[0]); rest.size;) {
    ssize_t sent = send(channel, rest.data, rest.size, MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return fail("cannot write to the runner", errno);
    if (sent > 0) rest.data += sent, rest.size -= (size_t)sent;
  }
  size_t wanted = (size_t)arguments[1].v_int64, held = 0;
  char *data = malloc(wanted);
  int failed = data ? 0 : fail("cannot hold the reply", ENOMEM);
  while (!failed && held < wanted) {
    ssize_t received = recv(channel, data + held, wanted - held, 0);
    if (received > 0)
      held += (size_t)received;
    else if (received == 0 || errno != EINTR)
      failed = fail("cannot read from the runner", received ? errno : 0);
  }
  if (!failed) failed = TVMFFIBytesFromByteArray(&(TVMFFIByteArray){data, wanted}, result);
  free(data);
  return failed;
}
