/* The runtime on Linux, with glibc, musl or Android's bionic: the core, and the functions of core/system.h. */
#define _GNU_SOURCE
#if defined(__ANDROID__) && !__has_include(<pthread.h>)
#include "bionic.h"
#else
#include <fcntl.h>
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
#endif

#include "../core/runtime.c"
#include "posix.c"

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

#ifndef __ANDROID__
#include "cgroups.c"
#endif

static int tvmops_usable_cores(void) {
  cpu_set_t allowed;
  int cores = sched_getaffinity(0, sizeof allowed, &allowed) ? TVMOPS_MAX_THREADS : CPU_COUNT(&allowed);
#ifndef __ANDROID__ /* whose apps have no quotas, and may not read them */
  cores = tvmops_within_quotas(cores);
#endif
  return (int)min_of(cores, TVMOPS_MAX_THREADS);
}

/* As in linux/futex.h, which musl's compiler lacks. */
enum { TVMOPS_FUTEX_WAIT = 128, TVMOPS_FUTEX_WAKE = 129 };

static void tvmops_wake_one(atomic_uint *word) { syscall(SYS_futex, word, TVMOPS_FUTEX_WAKE, 1, NULL, NULL, 0); }

static void tvmops_sleep_on(atomic_uint *word, uint32_t value) {
  syscall(SYS_futex, word, TVMOPS_FUTEX_WAIT, value, NULL, NULL, 0);
}

static void tvmops_after_fork(void) { tvmops_forget_workers(); }
