/* The clock and the threads of core/system.h, for every system that has POSIX's. */

/* Runs in the child of a fork, and calls `tvmops_forget_workers`. */
static void tvmops_after_fork(void);

static int64_t tvmops_nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static pthread_t tvmops_threads[TVMOPS_MAX_THREADS];
static pthread_mutex_t tvmops_pool_lock = PTHREAD_MUTEX_INITIALIZER;

static void *tvmops_thread_main(void *index) { return tvmops_work((uint32_t)(uintptr_t)index), NULL; }

static int tvmops_start_thread(uint32_t index) {
  sigset_t all, before; /* the program's signals are for its own threads */
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int failed = pthread_create(&tvmops_threads[index], NULL, tvmops_thread_main, (void *)(uintptr_t)index);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return !failed;
}

static void tvmops_join_thread(uint32_t index) { pthread_join(tvmops_threads[index], NULL); }
static void tvmops_yield(void) { sched_yield(); }
static void tvmops_lock_pool(void) { pthread_mutex_lock(&tvmops_pool_lock); }
static void tvmops_unlock_pool(void) { pthread_mutex_unlock(&tvmops_pool_lock); }

static void tvmops_watch_forks(void) { pthread_atfork(tvmops_lock_pool, tvmops_unlock_pool, tvmops_after_fork); }

static void tvmops_prepare_pool(void) {
  static pthread_once_t watching = PTHREAD_ONCE_INIT;
  pthread_once(&watching, tvmops_watch_forks);
}

/* After dlclose, a worker would run in code that is gone. */
__attribute__((destructor)) static void tvmops_unload(void) {
  tvmops_lock_pool();
  tvmops_stop_workers();
  tvmops_unlock_pool();
}
