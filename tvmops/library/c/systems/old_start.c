/* Sends a program's start-up through the __libc_start_main that every glibc has, not the one that came with 2.34.
 * The old one runs no constructors for a program linked this way; the runner has none. */
__asm__(".symver old_start, __libc_start_main@" FIRST_VERSION);

int old_start(void *main, int count, void *arguments, void *init, void *fini, void *loader_fini, void *stack_end);

int __wrap___libc_start_main(void *main, int count, void *arguments, void *init, void *fini, void *loader_fini,
                             void *stack_end) {
  return old_start(main, count, arguments, init, fini, loader_fini, stack_end);
}
