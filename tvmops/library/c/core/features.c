/* Which instruction sets this CPU has, and which plan it can therefore run. */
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
#elif !defined(__aarch64__) && !defined(__arm__)
#error "tvmops runs on x86-64, AArch64 and Armv7"
#endif

/* The first of `plan` and its fallbacks that this CPU can run, or NULL. */
static const tvmops_plan *tvmops_select(const tvmops_plan *plan) {
  static atomic_uint known; /* a hypervisor takes microseconds over each cpuid */
  unsigned features = atomic_load_explicit(&known, memory_order_relaxed);
  if (!features) atomic_store_explicit(&known, features = tvmops_read_features(), memory_order_relaxed);
  while (plan && plan->features & ~features) plan = plan->fallback;
  return plan;
}
