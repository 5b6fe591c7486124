/* Runs each library of `link_plan` that the arguments name, on one thread and on zeros, between the sampler's marks. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/plan.h"

static char *zeros(size_t bytes) {
  return mmap(NULL, bytes + 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

int main(int count, char **paths) {
  for (int index = 1; index < count; index++) {
    void *library = dlopen(paths[index], RTLD_NOW);
    if (!library) return fprintf(stderr, "%s\n", dlerror());
    const tvmops_plan *plan = dlsym(library, "tvmops_entry");
    tvmops_extents extents;
    plan->measure(plan->shape[0], plan->shape[1], plan->shape[2], &extents);
    char *tensors[plan->inputs + plan->outputs];
    for (int port = 0; port < plan->inputs + plan->outputs; port++)
      tensors[port] = zeros(plan->ports[port].elements * plan->ports[port].element_bytes);
    /* Nothing is packed: with zero weights, no dense kernel takes another path. */
    tvmops_job job = {tensors, zeros(plan->packed_bytes), zeros(extents.shared_bytes), zeros(extents.scratch_bytes)};
    job.threads = 1;
    for (int turn = 0; turn < 2; turn++) getppid(), plan->run(&job);
    getppid();
  }
  return 0;
}
