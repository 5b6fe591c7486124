/* Which instruction sets this CPU has, and how many cores this process may use. */
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define TVMOPS_IF_BIT(word, bit, features) ((word) >> (bit) & 1 ? (unsigned)(features) : 0u)

#if defined(__x86_64__)
#include <cpuid.h>

static unsigned tvmops_read_features(void) {
  unsigned a = 0, b = 0, c = 0, d = 0, saved = 0;
  __get_cpuid(1, &a, &b, &c, &d);
  unsigned features = TVMOPS_IF_BIT(c, 19, TVMOPS_SSE4_1) | TVMOPS_IF_BIT(c, 20, TVMOPS_SSE4_2);
  /* Wide registers are usable only if the operating system saves them. */
  if (c >> 27 & 1) __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
  if ((saved & 0x06) != 0x06) return features;
  features |= TVMOPS_IF_BIT(c, 12, TVMOPS_FMA) | TVMOPS_IF_BIT(c, 28, TVMOPS_AVX) | TVMOPS_IF_BIT(c, 29, TVMOPS_F16C);
  if (!__get_cpuid_count(7, 0, &a, &b, &c, &d)) return features;
  features |= TVMOPS_IF_BIT(b, 3, TVMOPS_BMI) | TVMOPS_IF_BIT(b, 5, TVMOPS_AVX2) | TVMOPS_IF_BIT(b, 8, TVMOPS_BMI2);
  if ((saved & 0xe0) == 0xe0)
    features |= TVMOPS_IF_BIT(b, 16, TVMOPS_AVX512F) | TVMOPS_IF_BIT(b, 17, TVMOPS_AVX512DQ) |
                TVMOPS_IF_BIT(b, 30, TVMOPS_AVX512BW) | TVMOPS_IF_BIT(b, 31, TVMOPS_AVX512VL) |
                TVMOPS_IF_BIT(c, 11, TVMOPS_AVX512VNNI);
  if (a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d)) features |= TVMOPS_IF_BIT(a, 4, TVMOPS_AVXVNNI);
  return features;
}
#else
#include <sys/auxv.h>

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

/* The first of `kernel` and its fallbacks that this CPU can run, or NULL. */
static const tvmops_kernel *tvmops_select(const tvmops_kernel *kernel) {
  static atomic_uint known; /* a hypervisor takes microseconds over each cpuid */
  unsigned features = atomic_load_explicit(&known, memory_order_relaxed);
  if (!features) atomic_store_explicit(&known, features = tvmops_read_features(), memory_order_relaxed);
  while (kernel && kernel->features & ~features) kernel = kernel->fallback;
  return kernel;
}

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
