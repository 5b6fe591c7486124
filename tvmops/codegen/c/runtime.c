/* The whole runtime as one translation unit. Its functions are static unless the includer says otherwise,
 * so an exported library shows only its own names, also as an archive. */
#define _GNU_SOURCE

#ifndef TVMOPS_API
#define TVMOPS_API static __attribute__((unused))
#endif

#include <stdatomic.h>
#include <stdint.h>

#include "constants.h" /* generated: the status codes and limits that Python also knows */
#include "kernel.h"

#include "machine.c"
#include "memory.c"
#include "pool.c"
#include "stateless.c"
#include "handle.c"
#include "network.c"
