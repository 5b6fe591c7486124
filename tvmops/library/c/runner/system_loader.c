/* Loads a plan's library with the system's loader. It stays in memory, so no file is left. */
#include <dlfcn.h>

typedef struct {
  int file;
  void *handle;
} Library;

/* Returns its plan, or answers with the failure and returns NULL. */
static const tvmops_plan *open_library(Library *library, const Buffer *content) {
  library->file = (int)syscall(SYS_memfd_create, "kernel", 0);
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", library->file);
  if (write(library->file, content->data, content->bytes) != (ssize_t)content->bytes)
    return fail(strerror(errno)), NULL;
  const void *found = (library->handle = dlopen(path, RTLD_NOW)) ? dlsym(library->handle, "tvmops_entry") : NULL;
  if (!found) fail(dlerror());
  return found;
}

static void close_library(const Library *library) {
  if (library->handle) dlclose(library->handle);
  close(library->file);
}
