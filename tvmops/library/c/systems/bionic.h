/* What linux.c needs of Android's C library from API 24 on, for a compiler that lacks the NDK's headers.
 * library/linking.py makes a stand-in for libc.so from the functions here. */
#include <stddef.h>

enum { PROT_READ = 1, PROT_WRITE = 2, MAP_PRIVATE = 2, MAP_ANONYMOUS = 0x20, MADV_HUGEPAGE = 14 };
enum { AT_HWCAP = 16, AT_HWCAP2 = 26, CLOCK_MONOTONIC = 1, SIG_SETMASK = 2 };
#define MAP_FAILED ((void *)-1)
#if defined(__x86_64__)
#define SYS_futex 202
#elif defined(__aarch64__)
#define SYS_futex 98
#else
#define SYS_futex 240
#endif

struct timespec {
  long tv_sec, tv_nsec;
};
typedef long pthread_t;
typedef int pthread_once_t;
/* Only pointers to these are passed, so they may be larger than bionic's own. */
typedef struct {
  long long words[16];
} pthread_mutex_t, sigset_t, cpu_set_t;
#define PTHREAD_MUTEX_INITIALIZER {{0}}
#define PTHREAD_ONCE_INIT 0
#define CPU_COUNT(set) __sched_cpucount(sizeof(cpu_set_t), set)

void *memcpy(void *to, const void *from, size_t bytes);
void *memmove(void *to, const void *from, size_t bytes);
void *memset(void *to, int value, size_t bytes);
int posix_memalign(void **data, size_t alignment, size_t bytes);
void free(void *data);
void *mmap(void *start, size_t bytes, int protection, int flags, int file, long offset);
int munmap(void *start, size_t bytes);
int madvise(void *start, size_t bytes, int advice);
unsigned long getauxval(unsigned long type);
long syscall(long number, ...);
int clock_gettime(int clock, struct timespec *now);
int sched_getaffinity(int process, size_t bytes, cpu_set_t *set);
int __sched_cpucount(size_t bytes, const cpu_set_t *set);
int sched_yield(void);
int sigfillset(sigset_t *set);
int pthread_sigmask(int how, const sigset_t *set, sigset_t *before);
int pthread_create(pthread_t *thread, const void *attributes, void *(*main)(void *), void *argument);
int pthread_join(pthread_t thread, void **result);
int pthread_mutex_lock(pthread_mutex_t *mutex);
int pthread_mutex_unlock(pthread_mutex_t *mutex);
int pthread_once(pthread_once_t *once, void (*function)(void));
int __register_atfork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void), void *library);
void __cxa_finalize(void *library);

/* The NDK's start-up code does this for a library: its handlers for `fork` are dropped when it is unloaded. */
static char tvmops_this_library;
#define pthread_atfork(...) __register_atfork(__VA_ARGS__, &tvmops_this_library)
__attribute__((destructor)) static void tvmops_drop_handlers(void) { __cxa_finalize(&tvmops_this_library); }
