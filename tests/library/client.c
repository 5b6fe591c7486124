/* Uses the library "net" in each way that its header offers. Arguments name the parts to run. */
#define _GNU_SOURCE
#include <dirent.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "check.h"
#include "net.h"

static float *input, *weights, *bias, expected[NET_GIVEN_OUTPUT_ELEMENTS];

static int own_threads; /* an emulator has some */

static int running_threads(void) {
  int entries = 0;
  DIR *folder = opendir("/proc/self/task");
  while (readdir(folder)) entries++;
  closedir(folder);
  return entries - 2 - own_threads;
}

static void run_and_compare(net_given *handle, int runs) {
  float *output = malloc(sizeof expected);
  while (runs--) {
    memset(output, 0xff, sizeof expected);
    CHECK(net_given_run(handle, input, output) == NET_OK && !memcmp(output, expected, sizeof expected));
  }
  free(output);
}

static net_given *create(int threads) {
  net_given *handle;
  CHECK(net_given_create(&handle, weights, bias, threads) == NET_OK);
  return handle;
}

static void embedded(void) {
  static float output[NET_EMBEDDED_OUTPUT_ELEMENTS];
  net_embedded *handle;
  CHECK(net_embedded_create(&handle, 2) == NET_OK && net_embedded_run(handle, input, output) == NET_OK);
  CHECK(!memcmp(output, expected, sizeof expected));
  net_embedded_destroy(handle);
}

static void backwards(void *pool, net_task *task, void *job, size_t tasks, size_t threads) {
  ++*(int *)pool;
  while (tasks--) task(job, tasks % threads, tasks);
}

static void own_memory(void) {
  static _Alignas(NET_ALIGNMENT) char packed[NET_GIVEN_PACKED_BYTES], workspace[NET_GIVEN_WORKSPACE_BYTES(3) + 1];
  static float output[NET_GIVEN_OUTPUT_ELEMENTS];
  int stages = 0;
  memset(packed, 0xff, sizeof packed);
  memset(workspace, 0xff, sizeof workspace);
  CHECK(net_given_pack(packed + 4, weights, bias) == NET_BAD_ARGUMENT);
  CHECK(net_given_pack(packed, weights, bias) == NET_OK);
  net_context context = {packed, workspace, NET_GIVEN_WORKSPACE_BYTES(3), 3, backwards, &stages, 0, 0, 0};
  CHECK(net_given_execute(&context, input, output) == NET_OK && !memcmp(output, expected, sizeof expected));
  CHECK(stages > 0 && running_threads() == 1);
  CHECK(net_given_execute(&context, input, (float *)packed) == NET_OVERLAP);
  context.workspace_bytes--;
  CHECK(net_given_execute(&context, input, output) == NET_OUT_OF_MEMORY);
  context.parallel_for = NULL, context.workspace_bytes++;
  memset(output, 0, sizeof output);
  CHECK(net_given_execute(&context, input, output) == NET_OK && !memcmp(output, expected, sizeof expected));
  context.batch = context.height = context.width = 1;
  CHECK(net_given_execute(&context, input, output) == NET_BAD_SHAPE);
}

static void errors(void) {
  net_given *handle = (net_given *)input;
  CHECK(net_given_create(&handle, NULL, bias, 1) == NET_BAD_ARGUMENT && !handle);
  CHECK(net_given_create(&handle, weights, bias, -1) == NET_BAD_ARGUMENT);
  CHECK(net_given_create(&handle, weights, bias, NET_MAX_THREADS + 1) == NET_BAD_ARGUMENT);
  CHECK(net_given_create(NULL, weights, bias, 1) == NET_BAD_ARGUMENT);
  CHECK(net_given_run(NULL, input, expected) == NET_BAD_ARGUMENT);
  net_given_destroy(NULL);
  handle = create(1);
  CHECK(net_given_run(handle, NULL, expected) == NET_BAD_ARGUMENT);
  CHECK(net_given_run(handle, (float *)((char *)input + 1), expected) == NET_BAD_ARGUMENT);
  CHECK(net_given_run(handle, input, input + NET_GIVEN_INPUT_ELEMENTS - 1) == NET_OVERLAP);
  CHECK(net_given_run(handle, expected + 1, expected) == NET_OVERLAP);
  CHECK(strstr(net_describe(NET_OVERLAP), "overlap") && net_describe(-1) && net_describe(NET_STATUS_COUNT));
  net_given_destroy(handle);
}

static void one_pool(void) {
  net_given *first = create(3);
  net_embedded *second;
  CHECK(net_embedded_create(&second, 3) == NET_OK && running_threads() == 3);
  net_embedded_destroy(second);
  run_and_compare(first, 3);
  net_given_destroy(first);
  for (int tries = 0; running_threads() > 1; usleep(1000)) CHECK(++tries < 5000);
}

static void default_threads(void) {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  CHECK(!sched_setaffinity(0, sizeof one, &one));
  net_given *handle = create(0);
  CHECK(running_threads() == 1);
  net_given_destroy(handle);
}

static void *call_from_thread(void *threads) {
  for (int round = 0; round < 10; round++) {
    net_given *handle = create((int)(intptr_t)threads);
    run_and_compare(handle, 5);
    net_given_destroy(handle);
  }
  return NULL;
}

static void small_stacks(void) {
  pthread_t callers[3];
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  CHECK(!pthread_attr_setstacksize(&attributes, 128 << 10));
  for (intptr_t i = 0; i < 3; i++)
    CHECK(!pthread_create(&callers[i], &attributes, call_from_thread, (void *)(1 + 3 * i)));
  for (int i = 0; i < 3; i++) pthread_join(callers[i], NULL);
}

static void forked(void) {
  net_given *handle = create(2);
  run_and_compare(handle, 1);
  pid_t child = fork();
  run_and_compare(handle, 3);
  CHECK(running_threads() == 2);
  net_given_destroy(handle);
  if (!child) exit(0);
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void idle(void) {
  net_given *handle = create(2);
  run_and_compare(handle, 1);
  clock_t before = clock();
  usleep(300000);
  CHECK(clock() - before < CLOCKS_PER_SEC / 100);
  run_and_compare(handle, 1);
  net_given_destroy(handle);
}

int main(int count, char **arguments) {
  own_threads = running_threads() - 1;
  input = read_file("input"), weights = read_file("weights"), bias = read_file("bias");
  net_given *handle;
  int status = net_given_create(&handle, weights, bias, 1);
  if (status) return puts(net_describe(status)), 0;
  CHECK(net_given_run(handle, input, expected) == NET_OK);
  net_given_destroy(handle);
  write_file("output", expected, sizeof expected);
#define PART(name) if (!strcmp(arguments[count], #name)) name(), printf("%s ", #name)
  while (--count) {
    PART(embedded); PART(own_memory); PART(errors); PART(one_pool);
    PART(default_threads); PART(small_stacks); PART(forked); PART(idle);
  }
  return 0;
}
