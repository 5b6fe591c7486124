/* The runtime on Windows: the core, and the functions of core/system.h. It needs only kernel32. */
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include "../core/runtime.c"

static tvmops_block tvmops_allocate(size_t bytes) {
  return (tvmops_block){VirtualAlloc(NULL, bytes ? bytes : 1, MEM_COMMIT | MEM_RESERVE, PAGE_READWRITE), bytes, 1};
}

static void tvmops_free(tvmops_block block) {
  if (block.data) VirtualFree(block.data, 0, MEM_RELEASE);
}

#if defined(__aarch64__)
/* Older headers lack these names. Older systems cannot be asked for float16, which their cores have with sdot. */
static unsigned tvmops_read_features(void) {
  enum { DOT_PRODUCT = 43, MATRICES_IN_SVE = 57, MATRICES = 66 };
  int has_matrices = IsProcessorFeaturePresent(MATRICES) || IsProcessorFeaturePresent(MATRICES_IN_SVE);
  return TVMOPS_NEON | (IsProcessorFeaturePresent(DOT_PRODUCT) ? TVMOPS_DOTPROD | TVMOPS_FULLFP16 : 0) |
         (has_matrices ? TVMOPS_I8MM : 0);
}
#endif

static int tvmops_usable_cores(void) {
  DWORD_PTR allowed = 0, all;
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
  /* A process whose threads are in several processor groups has no mask. */
  int64_t cores = allowed ? __builtin_popcountll(allowed) : (int64_t)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
  return (int)min_of(cores, TVMOPS_MAX_THREADS);
}

static int64_t tvmops_nanoseconds(void) {
  LARGE_INTEGER now, rate;
  QueryPerformanceCounter(&now);
  QueryPerformanceFrequency(&rate);
  return now.QuadPart / rate.QuadPart * 1000000000 + now.QuadPart % rate.QuadPart * 1000000000 / rate.QuadPart;
}

static HANDLE tvmops_threads[TVMOPS_MAX_THREADS];
static HMODULE tvmops_this_library;
static SRWLOCK tvmops_pool_lock = SRWLOCK_INIT, tvmops_sleep_lock = SRWLOCK_INIT;
static CONDITION_VARIABLE tvmops_alarm = CONDITION_VARIABLE_INIT;

static DWORD WINAPI tvmops_thread_main(void *index) { return tvmops_work((uint32_t)(uintptr_t)index), 0; }

/* Threads cannot be joined while a DLL is unloaded, so each keeps it loaded. */
static int tvmops_start_thread(uint32_t index) {
  if (!(tvmops_threads[index] = CreateThread(NULL, 0, tvmops_thread_main, (void *)(uintptr_t)index, 0, NULL))) return 0;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, (const WCHAR *)tvmops_threads, &tvmops_this_library);
  return 1;
}

static void tvmops_join_thread(uint32_t index) {
  WaitForSingleObject(tvmops_threads[index], INFINITE);
  CloseHandle(tvmops_threads[index]);
  FreeLibrary(tvmops_this_library);
}

static void tvmops_yield(void) { SwitchToThread(); }
static void tvmops_lock_pool(void) { AcquireSRWLockExclusive(&tvmops_pool_lock); }
static void tvmops_unlock_pool(void) { ReleaseSRWLockExclusive(&tvmops_pool_lock); }
static void tvmops_prepare_pool(void) {}

/* WaitOnAddress would need another library, so all sleepers share one condition. */
static void tvmops_sleep_on(atomic_uint *word, uint32_t value) {
  AcquireSRWLockExclusive(&tvmops_sleep_lock);
  while (atomic_load(word) == value) SleepConditionVariableSRW(&tvmops_alarm, &tvmops_sleep_lock, INFINITE, 0);
  ReleaseSRWLockExclusive(&tvmops_sleep_lock);
}

static void tvmops_wake_one(atomic_uint *word) {
  (void)word;
  AcquireSRWLockExclusive(&tvmops_sleep_lock);
  WakeAllConditionVariable(&tvmops_alarm);
  ReleaseSRWLockExclusive(&tvmops_sleep_lock);
}
