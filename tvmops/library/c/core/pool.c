/* The thread pool.
 *
 * Each thread has a slot holding a contiguous range of tasks, the same from run to run, so its data stays in its
 * cache. It takes from the front of its own range, then from the back of the others'. A stage ends when all tasks
 * are done, not when all workers have shown up, so a worker that sleeps or has no core delays nobody.
 *
 * A worker joins a stage only by taking a task from its own slot, and reports its tasks only when it leaves.
 * So while it looks into other slots the stage cannot end, and it never takes a task of a later one. */
#define TVMOPS_SPIN_NS 300000 /* an idle thread sleeps after this long */
#define TVMOPS_SELFISH_NS 20000 /* and a worker offers its core to others after this long */

typedef struct {
  _Alignas(TVMOPS_APART) _Atomic uint64_t range; /* first task in the low half, end in the high half */
  tvmops_task *task;
  void *job;
  uint32_t threads;
  /* Apart, so that the caller can check it without a cache miss. */
  _Alignas(TVMOPS_APART) atomic_uint asleep;
} tvmops_slot;

static struct {
  _Alignas(TVMOPS_APART) atomic_uint busy; /* a stage is running */
  uint32_t awaited;                        /* what `done` will be when it ends */
  _Alignas(TVMOPS_APART) atomic_uint done; /* tasks that workers have ever finished */
  atomic_uint caller_asleep;
  _Alignas(TVMOPS_APART) atomic_uint workers;
  atomic_uint stopping;
  tvmops_slot slots[TVMOPS_MAX_THREADS]; /* the first is the caller's */
} tvmops_pool;

static int tvmops_pool_users; /* under the lock */

typedef struct {
  unsigned turns;
  int64_t since;
} tvmops_spinner;

/* One turn of a busy wait. Now and then it returns the nanoseconds spent so far, and otherwise 0. */
static int64_t tvmops_spin(tvmops_spinner *spinner) {
#if defined(__x86_64__)
  __asm__ volatile("pause");
#elif defined(__aarch64__) || defined(__arm__)
  __asm__ volatile("yield");
#endif
  if (++spinner->turns % 128) return 0;
  int64_t now = tvmops_nanoseconds();
  if (!spinner->since) spinner->since = now;
  return now - spinner->since;
}

/* Takes a quarter of what is left in a slot, so tiny tasks cost few atomic operations. Returns how many. */
static uint32_t tvmops_take(tvmops_slot *slot, int from_front, uint32_t *first) {
  uint64_t range = atomic_load_explicit(&slot->range, memory_order_relaxed);
  for (;;) {
    uint32_t begin = (uint32_t)range, end = (uint32_t)(range >> 32), count = (end - begin + 3) / 4;
    if (!count) return 0;
    *first = from_front ? begin : end - count;
    uint64_t rest = from_front ? range + count : range - ((uint64_t)count << 32);
    if (atomic_compare_exchange_weak_explicit(&slot->range, &range, rest, memory_order_acquire, memory_order_relaxed))
      return count;
  }
}

/* Runs the tasks that this thread has taken, and all others that it can get. Returns how many that made. */
static uint32_t tvmops_drain(uint32_t thread, uint32_t first, uint32_t count) {
  const tvmops_slot *own = &tvmops_pool.slots[thread];
  tvmops_task *task = own->task;
  void *job = own->job;
  uint32_t threads = own->threads, finished = 0;
  for (uint32_t step = 0; step < threads; step++) {
    tvmops_slot *slot = &tvmops_pool.slots[thread + step - (thread + step < threads ? 0 : threads)];
    do {
      for (uint32_t index = 0; index < count; index++) task(job, thread, first + index);
      finished += count;
    } while ((count = tvmops_take(slot, step == 0, &first)));
  }
  return finished;
}

static int tvmops_has_tasks(tvmops_slot *slot) {
  uint64_t range = atomic_load(&slot->range);
  return (uint32_t)range != (uint32_t)(range >> 32);
}

static void tvmops_work(uint32_t index) {
  tvmops_slot *slot = &tvmops_pool.slots[index];
  tvmops_spinner spinner = {0};
  while (!atomic_load_explicit(&tvmops_pool.stopping, memory_order_relaxed)) {
    uint32_t first, count = tvmops_take(slot, 1, &first);
    if (count) {
      atomic_fetch_add(&tvmops_pool.done, tvmops_drain(index, first, count));
      if (atomic_load(&tvmops_pool.caller_asleep)) tvmops_wake_one(&tvmops_pool.done);
      spinner = (tvmops_spinner){0};
      continue;
    }
    int64_t idle = tvmops_spin(&spinner);
    if (idle > TVMOPS_SPIN_NS) {
      atomic_store(&slot->asleep, 1);
      if (!tvmops_has_tasks(slot) && !atomic_load(&tvmops_pool.stopping))
        tvmops_sleep_on(&slot->asleep, 1);
      atomic_store(&slot->asleep, 0);
      spinner = (tvmops_spinner){0};
    } else if (idle > TVMOPS_SELFISH_NS) {
      tvmops_yield();
    }
  }
}

static void tvmops_wake(uint32_t threads) {
  for (tvmops_slot *slot = tvmops_pool.slots + 1; slot < tvmops_pool.slots + threads; slot++)
    if (atomic_load(&slot->asleep) && atomic_exchange(&slot->asleep, 0))
      tvmops_wake_one(&slot->asleep);
}

static void tvmops_await_workers(uint32_t awaited) {
  tvmops_spinner spinner = {0};
  uint32_t done;
  while (atomic_load_explicit(&tvmops_pool.done, memory_order_acquire) != awaited) {
    if (tvmops_spin(&spinner) <= TVMOPS_SPIN_NS) continue;
    atomic_store(&tvmops_pool.caller_asleep, 1);
    while ((done = atomic_load(&tvmops_pool.done)) != awaited)
      tvmops_sleep_on(&tvmops_pool.done, done);
    atomic_store(&tvmops_pool.caller_asleep, 0);
  }
}

/* Starts workers until there are `threads` with the caller, or the system refuses. Returns how many there are. */
static uint32_t tvmops_grow(uint32_t threads) {
  if (atomic_load_explicit(&tvmops_pool.workers, memory_order_relaxed) + 1 >= threads) return threads;
  tvmops_lock_pool();
  while (tvmops_pool.workers + 1 < threads && !tvmops_pool.stopping && tvmops_start_thread(tvmops_pool.workers + 1))
    tvmops_pool.workers++;
  tvmops_unlock_pool();
  return (uint32_t)min_of(tvmops_pool.workers + 1, threads);
}

static void tvmops_pool_for(void *unused, tvmops_task *task, void *job, size_t tasks, size_t most_threads) {
  (void)unused;
  if (atomic_exchange_explicit(&tvmops_pool.busy, 1, memory_order_acquire)) {
    /* The workers serve another caller, so the cores are in use anyway. */
    for (size_t index = 0; index < tasks; index++) task(job, 0, index);
    return;
  }
  uint32_t threads = tvmops_grow((uint32_t)(tasks < most_threads ? tasks : most_threads));
  uint32_t share = (uint32_t)tasks / threads, longer = (uint32_t)tasks % threads;
  for (uint32_t thread = 0, begin = 0, end; thread < threads; thread++, begin = end) {
    tvmops_slot *slot = &tvmops_pool.slots[thread];
    end = begin + share + (thread < longer);
    slot->task = task;
    slot->job = job;
    slot->threads = threads;
    /* The caller keeps task 0 back, and runs it while these stores travel. */
    atomic_store_explicit(&slot->range, (uint64_t)end << 32 | (thread ? begin : 1), memory_order_release);
  }
  tvmops_wake(threads);
  task(job, 0, 0);
  tvmops_wake(threads); /* for a worker that fell asleep just before its range arrived */
  tvmops_pool.awaited += (uint32_t)tasks - 1 - tvmops_drain(0, 0, 0);
  tvmops_await_workers(tvmops_pool.awaited);
  atomic_store_explicit(&tvmops_pool.busy, 0, memory_order_release);
}

/* The caller holds the lock. */
static void tvmops_stop_workers(void) {
  tvmops_pool.stopping = 1;
  tvmops_wake(tvmops_pool.workers + 1);
  for (; tvmops_pool.workers; tvmops_pool.workers--) tvmops_join_thread(tvmops_pool.workers);
}

/* The child of a fork has no workers. Its next stage starts them. It holds the lock. */
__attribute__((unused)) static void tvmops_forget_workers(void) {
  size_t used = offsetof(__typeof__(tvmops_pool), slots) + (tvmops_pool.workers + 1) * sizeof(tvmops_slot);
  __builtin_memset(&tvmops_pool, 0, used);
  tvmops_unlock_pool();
}

/* Returns whether the pool has `threads`. Either way, tvmops_leave_pool must follow. */
static int tvmops_join_pool(int threads) {
  tvmops_prepare_pool();
  tvmops_lock_pool();
  tvmops_pool_users++;
  tvmops_unlock_pool();
  return tvmops_grow((uint32_t)threads) == (uint32_t)threads;
}

static void tvmops_leave_pool(void) {
  tvmops_lock_pool();
  if (--tvmops_pool_users == 0) {
    tvmops_stop_workers();
    tvmops_pool.stopping = 0;
  }
  tvmops_unlock_pool();
}
