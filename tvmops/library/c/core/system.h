/* What the core needs of an operating system. A file of systems/ includes core/runtime.c, and then defines these. */
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

static int64_t tvmops_nanoseconds(void);
#if defined(__aarch64__) || defined(__arm__)
/* As `enum tvmops_feature`. Arm tells them only to the system. */
static unsigned tvmops_read_features(void);
#endif

#ifndef TVMOPS_WITHOUT_HANDLES
typedef struct {
  char *data;
  size_t bytes;
  int mapped; /* for the system's own use */
} tvmops_block;

/* Zeroed, and aligned to TVMOPS_APART. `data` is NULL on failure. */
static tvmops_block tvmops_allocate(size_t bytes);
static void tvmops_free(tvmops_block block);

static int tvmops_usable_cores(void);

/* Starts thread number `index`, from 1, which calls `tvmops_work(index)`. Returns whether it could. */
static int tvmops_start_thread(uint32_t index);
static void tvmops_join_thread(uint32_t index);
static void tvmops_yield(void);
/* Sleeps until `tvmops_wake_one`, unless the word no longer has the value. It may return early. */
static void tvmops_sleep_on(atomic_uint *word, uint32_t value);
static void tvmops_wake_one(atomic_uint *word);
/* Held to start or stop workers, and to count the handles that use them. */
static void tvmops_lock_pool(void);
static void tvmops_unlock_pool(void);
/* Called before a handle joins the pool. A system with `fork` then has its children call `tvmops_forget_workers`. */
static void tvmops_prepare_pool(void);
#endif
