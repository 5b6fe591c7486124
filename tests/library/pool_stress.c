/* Several callers send stages of every small size through the pool, with pauses in which the workers fall asleep. */
#include "systems/linux.c"

#include "check.h"

enum { MOST_TASKS = 70, MOST_THREADS = 5 };

/* Plain memory, so that ThreadSanitizer sees any missing order between threads. */
typedef struct {
  size_t threads;
  int runs[MOST_TASKS], by_thread[MOST_THREADS];
} Tally;

static void count_task(void *job, size_t thread, size_t task) {
  Tally *tally = job;
  CHECK(thread < tally->threads);
  tally->runs[task]++, tally->by_thread[thread]++;
  if (task % 64 == 63) usleep(500); /* outlasts the caller's spinning */
  if (task == 1) sched_yield();
}

static void *call(void *seed) {
  unsigned state = (unsigned)(uintptr_t)seed;
  intptr_t helped = 0;
  for (int round = 0; round < 20; round++) {
    CHECK(tvmops_join_pool(2));
    for (int stage = 0; stage < 100; stage++) {
      size_t tasks = 2 + (size_t)rand_r(&state) % (MOST_TASKS - 1);
      Tally tally = {.threads = 2 + (size_t)rand_r(&state) % (MOST_THREADS - 1)};
      tvmops_pool_for(NULL, count_task, &tally, tasks, tally.threads);
      for (size_t task = 0; task < MOST_TASKS; task++) CHECK(tally.runs[task] == (task < tasks));
      helped += (size_t)tally.by_thread[0] < tasks;
    }
    tvmops_leave_pool();
    usleep(1000);
  }
  return (void *)helped;
}

int main(void) {
  CHECK(call(NULL));
  pthread_t callers[2];
  for (uintptr_t i = 0; i < 2; i++) CHECK(!pthread_create(&callers[i], NULL, call, (void *)(i + 1)));
  for (int i = 0; i < 2; i++) pthread_join(callers[i], NULL);
  CHECK(tvmops_pool.workers == 0);
  puts("ok");
}
