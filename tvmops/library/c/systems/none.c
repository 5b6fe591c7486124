/* The runtime with no operating system: packing and running in the caller's memory, on the caller's threads. */
#define TVMOPS_WITHOUT_HANDLES
#include "../core/runtime.c"

static int64_t tvmops_nanoseconds(void) { return 0; }

#if defined(__aarch64__) || defined(__arm__)
/* Only privileged code can ask an Arm core, so the library has one target and trusts it. */
static unsigned tvmops_read_features(void) { return ~0u; }
#endif
