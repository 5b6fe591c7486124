/* The runtime on macOS: the core, and the functions of core/system.h. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysctl.h>
#include <time.h>

#include "../core/runtime.c"
#include "posix.c"

static tvmops_block tvmops_allocate(size_t bytes) {
  void *data;
  if (posix_memalign(&data, TVMOPS_APART, bytes ? bytes : 1)) return (tvmops_block){0};
  return (tvmops_block){memset(data, 0, bytes), bytes, 0};
}

static void tvmops_free(tvmops_block block) { free(block.data); }

/* 0 if the system has no such value. */
static int tvmops_ask(const char *name) {
  int value = 0;
  size_t bytes = sizeof value;
  return sysctlbyname(name, &value, &bytes, NULL, 0) ? 0 : value;
}

#if defined(__aarch64__)
/* Every Mac with an Arm core has all but the matrix multiply. */
static unsigned tvmops_read_features(void) {
  return TVMOPS_NEON | TVMOPS_DOTPROD | TVMOPS_FULLFP16 | (tvmops_ask("hw.optional.arm.FEAT_I8MM") ? TVMOPS_I8MM : 0);
}
#endif

/* The performance cores, where there are two kinds. */
static int tvmops_usable_cores(void) {
  int cores = tvmops_ask("hw.perflevel0.logicalcpu");
  return (int)min_of(max_of(cores ? cores : tvmops_ask("hw.logicalcpu"), 1), TVMOPS_MAX_THREADS);
}

/* There is no public futex before macOS 14.4, so all sleepers share one condition. */
static pthread_mutex_t tvmops_sleep_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t tvmops_alarm = PTHREAD_COND_INITIALIZER;

static void tvmops_sleep_on(atomic_uint *word, uint32_t value) {
  pthread_mutex_lock(&tvmops_sleep_lock);
  while (atomic_load(word) == value) pthread_cond_wait(&tvmops_alarm, &tvmops_sleep_lock);
  pthread_mutex_unlock(&tvmops_sleep_lock);
}

static void tvmops_wake_one(atomic_uint *word) {
  (void)word;
  pthread_mutex_lock(&tvmops_sleep_lock);
  pthread_cond_broadcast(&tvmops_alarm);
  pthread_mutex_unlock(&tvmops_sleep_lock);
}

/* The parent's workers may have held the lock, or been waiting. */
static void tvmops_after_fork(void) {
  pthread_mutex_init(&tvmops_sleep_lock, NULL);
  pthread_cond_init(&tvmops_alarm, NULL);
  tvmops_forget_workers();
}
