/* The core of the runtime. It is freestanding: it needs only memcpy, memset and the functions of system.h.
 * Its functions are static unless the includer says otherwise, so an exported library shows only its own names. */
#ifndef TVMOPS_API
#define TVMOPS_API static __attribute__((unused))
#endif

#include "system.h"

#include "constants.h" /* generated: the status codes and limits that Python also knows */
#include "plan.h"

static inline size_t tvmops_round_up(size_t bytes, size_t multiple) {
  return (bytes + multiple - 1) / multiple * multiple;
}

#include "features.c"
#include "stateless.c"

#ifndef TVMOPS_WITHOUT_HANDLES
#include "pool.c"

#include "handle.c"
#endif
