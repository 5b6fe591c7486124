/* Zeroed, aligned memory for packed weights and workspaces. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define TVMOPS_HUGE_PAGE ((size_t)2 << 20)

typedef struct {
  char *data;
  size_t bytes;
  int mapped;
} tvmops_block;

static inline size_t tvmops_round_up(size_t bytes, size_t multiple) {
  return (bytes + multiple - 1) / multiple * multiple;
}

static char *tvmops_map(size_t bytes) {
  void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return start == MAP_FAILED ? NULL : start;
}

/* `data` is NULL on failure. Large blocks ask for huge pages, which spare the TLB and spread evenly over L2. */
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
