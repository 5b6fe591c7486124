/* The runtime on Linux: the core, and the functions of core/system.h. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "../core/runtime.c"

#define TVMOPS_HUGE_PAGE ((size_t)2 << 20)

static char *tvmops_map(size_t bytes) {
  void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return start == MAP_FAILED ? NULL : start;
}

/* Large blocks ask for huge pages, which spare the TLB and spread evenly over L2. */
static tvmops_block tvmops_allocate(size_t bytes) {
  if (bytes < TVMOPS_HUGE_PAGE / 2) {
    void *data;
    if (posix_memalign(&data, TVMOPS_APART, bytes ? bytes : 1)) return (tvmops_block){0};
    return (tvmops_block){memset(data, 0, bytes), bytes, 0};
  }
  bytes = tvmops_round_up(bytes, TVMOPS_HUGE_PAGE);
  char *start = tvmops_map(bytes + TVMOPS_HUGE_PAGE);
  if (!start) return (tvmops_block){0};
  size_t lead = -(uintptr_t)start % TVMOPS_HUGE_PAGE;
  if (lead) munmap(start, lead);
  munmap(start + lead + bytes, TVMOPS_HUGE_PAGE - lead);
  madvise(start + lead, bytes, MADV_HUGEPAGE);
  return (tvmops_block){start + lead, bytes, 1};
}

static void tvmops_free(tvmops_block block) {
  if (block.mapped)
    munmap(block.data, block.bytes);
  else
    free(block.data);
}

#if defined(__aarch64__) || defined(__arm__)
/* The bits are those of Linux's asm/hwcap.h, whose older versions lack some names. */
static unsigned tvmops_read_features(void) {
  unsigned long first = getauxval(AT_HWCAP);
#if defined(__aarch64__)
  return TVMOPS_IF_BIT(first, 1, TVMOPS_NEON) | TVMOPS_IF_BIT(first, 10, TVMOPS_FULLFP16) |
         TVMOPS_IF_BIT(first, 20, TVMOPS_DOTPROD) | TVMOPS_IF_BIT(getauxval(AT_HWCAP2), 13, TVMOPS_I8MM);
#else
  return TVMOPS_IF_BIT(first, 12, TVMOPS_NEON) | TVMOPS_IF_BIT(first, 16, TVMOPS_VFP4);
#endif
}
#endif

/* Leaves `text` empty if the file cannot be read. */
static void tvmops_read_text(const char *path, char *text, size_t capacity) {
  int file = open(path, O_RDONLY | O_CLOEXEC);
  ssize_t length = file < 0 ? 0 : read(file, text, capacity - 1);
  text[length > 0 ? length : 0] = 0;
  if (file >= 0) close(file);
}

/* Not strtol, which new C libraries rename to a symbol that old ones lack. */
static int64_t tvmops_leading_number(const char *text) {
  int64_t number = 0;
  for (; *text >= '0' && *text <= '9'; text++) number = number * 10 + (*text - '0');
  return number;
}

static int tvmops_within_quota(int cores, const char *quota_text, const char *period_text) {
  int64_t quota = tvmops_leading_number(quota_text), period = tvmops_leading_number(period_text);
  return quota && period ? (int)min_of(cores, max_of(quota / period, 1)) : cores;
}

static int tvmops_usable_cores(void) {
  cpu_set_t allowed;
  int cores = sched_getaffinity(0, sizeof allowed, &allowed) ? TVMOPS_MAX_THREADS : CPU_COUNT(&allowed);
  char groups[2048], path[sizeof groups + 32], quota[64], period[64];

  tvmops_read_text("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", quota, sizeof quota);
  tvmops_read_text("/sys/fs/cgroup/cpu/cpu.cfs_period_us", period, sizeof period);
  cores = tvmops_within_quota(cores, quota, period);

  /* Version 2: "QUOTA PERIOD" in this process's group and in each one above it. */
  tvmops_read_text("/proc/self/cgroup", groups, sizeof groups);
  char *group = strstr(groups, "0::/");
  for (char *end = group ? group + strcspn(group, "\n") : NULL; end; end = strrchr(group, '/')) {
    *end = 0;
    snprintf(path, sizeof path, "/sys/fs/cgroup%s/cpu.max", group + strlen("0::"));
    tvmops_read_text(path, quota, sizeof quota);
    if (strchr(quota, ' ')) cores = tvmops_within_quota(cores, quota, strchr(quota, ' ') + 1);
  }
  return (int)min_of(cores, TVMOPS_MAX_THREADS);
}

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
static void tvmops_wake_one(atomic_uint *word) { syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0); }

static void tvmops_sleep_on(atomic_uint *word, uint32_t value) {
  syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, NULL, NULL, 0);
}

static void tvmops_watch_forks(void) { pthread_atfork(tvmops_lock_pool, tvmops_unlock_pool, tvmops_forget_workers); }

static void tvmops_prepare_pool(void) {
  static pthread_once_t watching = PTHREAD_ONCE_INIT;
  pthread_once(&watching, tvmops_watch_forks);
}
