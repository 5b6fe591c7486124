// Runs generated CUDA on the CPU. Each thread of a block is a fibre, and they take turns at barriers.
#include <ucontext.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <utility>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define alignas(bytes) __attribute__((aligned(bytes)))
#define CUDART_INF_F __builtin_inff()
#define fabs __builtin_fabsf
#define sqrt __builtin_sqrtf

template <class T>
T max(T a, T b) {
  return a > b ? a : b;
}
template <class T>
T min(T a, T b) {
  return a < b ? a : b;
}
// For narrow integers beside ints.
static int max(int a, int b) { return max<int>(a, b); }
static int min(int a, int b) { return min<int>(a, b); }

struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
static struct {
  unsigned x;
} threadIdx, blockIdx;
static ucontext_t scheduler, fibres[1024];
static enum Wait { WARP, BLOCK, END } waits[1024];
static void (*body)();
enum { POISON = 0x7f, SHARED_BYTES = 228 << 10 };
alignas(1024) static uint4 shared_memory[SHARED_BYTES / sizeof(uint4)];

static void wait_for(Wait wait) {
  waits[threadIdx.x] = wait;
  swapcontext(&fibres[threadIdx.x], &scheduler);
}
static void __syncthreads() { wait_for(BLOCK); }

static float from_half(uint16_t bits) { return __builtin_bit_cast(_Float16, bits); }
static uint16_t to_half(float value) { return __builtin_bit_cast(uint16_t, (_Float16)value); }

static unsigned add_dot(unsigned total, int a, int b) {
  for (int shift = 0; shift < 32; shift += 8) total += (int8_t)(a >> shift) * (int8_t)(b >> shift);
  return total;
}

static float add_dot(float total, int a, int b) {
  return total + from_half(a) * from_half(b) + from_half(a >> 16) * from_half(b >> 16);
}

static float at_least(float value, float bound) { return value < bound ? bound : value; }
static float at_most(float value, float bound) { return value > bound ? bound : value; }

// The fragments of mma.m16n8k16 (f16) and mma.m16n8k32 (s8), as the PTX manual lays them out, in 32-bit words.
template <class Total>
void tensor_product(Total *even, Total *odd, const int *a, const int *b) {
  static int A[32][16][8], B[32][8][8];
  int warp = threadIdx.x / 32, group = threadIdx.x % 32 >> 2, in_group = threadIdx.x % 4;
  A[warp][group][in_group] = a[0], A[warp][group + 8][in_group] = a[1];
  A[warp][group][in_group + 4] = a[2], A[warp][group + 8][in_group + 4] = a[3];
  B[warp][in_group][group] = b[0], B[warp][in_group + 4][group] = b[1];
  wait_for(WARP);
  for (int i = 0; i < 4; i++) {
    Total &total = (i & 1 ? odd : even)[i / 2];
    for (int k = 0; k < 8; k++)
      total = add_dot(total, A[warp][group + i / 2 * 8][k], B[warp][k][in_group * 2 + (i & 1)]);
  }
  wait_for(WARP);
}

// wgmma's m64nNk16 (f16) and m64nNk32 (s8). The 128-byte swizzle flips bits 4 to 6 of an address by bits 7 to 9.
template <int pixels, int pitch, class Total>
void warpgroup_product(Total *totals, const int *a, const int *b, int word) {
  auto swizzled = [](const int *place) { return *(const int *)((uintptr_t)place ^ ((uintptr_t)place >> 3 & 0x70)); };
  int row = threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
  for (int pixel = 0; pixel < pixels; pixel++)
    for (int half = 0; half < 2; half++)
      for (int k = word; k < word + 8; k++)
        totals[pixel * pitch + half] = add_dot(totals[pixel * pitch + half], swizzled(a + (row + 8 * half) * 32 + k),
                                               swizzled(b + (pixel / 2 * 8 + column + pixel % 2) * 32 + k));
}

static void await_previous_kernel() {}
static void show_copies_to_warpgroups() {}
static void begin_products() {}
static void commit_products() {}
template <int>
void await_products(void *) {}

// An asynchronous copy spoils its destination at once, and arrives as late as it may.
static struct Copies {
  struct {
    void *to;
    unsigned group, bytes, words[4];
  } ring[256];
  unsigned started, arrived, group;
} copies[1024];

template <int bytes, unsigned padding, class Word, class Element>
void start_copy(Word *to, const Element *from, int offset, bool inside) {
  from += offset;
  Copies &own = copies[threadIdx.x];
  if ((uintptr_t)to % bytes || (inside && (uintptr_t)from % bytes)) __builtin_trap();
  if (own.started - own.arrived == 256) __builtin_trap();
  auto &copy = own.ring[own.started++ % 256] = {to, own.group, bytes, {padding, padding, padding, padding}};
  if (inside) memcpy(copy.words, from, bytes);
  memset(to, POISON, bytes);
}

static void commit_copies() { copies[threadIdx.x].group++; }

template <int pending>
void await_copies() {
  for (Copies &own = copies[threadIdx.x]; own.arrived < own.started; own.arrived++) {
    auto &copy = own.ring[own.arrived % 256];
    if (copy.group + pending >= own.group) break;
    memcpy(copy.to, copy.words, copy.bytes);
  }
}

// Each warp runs alone from one barrier to the next. Odd blocks run their threads backwards,
// so that a missing barrier shows whichever way the data flow.
template <class... Pointers>
void run_grid(void (*kernel)(Pointers...), unsigned blocks, unsigned threads, unsigned shared_bytes, void **places) {
  static void (*function)(Pointers...);
  static void **arguments;
  function = kernel, arguments = places;
  body = [] {
    []<size_t... index>(std::index_sequence<index...>) {
      function(*(Pointers *)arguments[index]...);
    }(std::index_sequence_for<Pointers...>());
    waits[threadIdx.x] = END;
  };
  const size_t stack = 32 << 10;
  static char stacks[1024 * stack];
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
    for (unsigned thread = 0; thread < threads; thread++) {
      getcontext(&fibres[thread]);
      fibres[thread].uc_stack = {.ss_sp = &stacks[thread * stack], .ss_size = stack};
      fibres[thread].uc_link = &scheduler;
      makecontext(&fibres[thread], body, 0);
    }
    memset(shared_memory, POISON, SHARED_BYTES);
    do {
      for (unsigned first = 0; first < threads; first += 32) {
        do {
          for (unsigned turn = first; turn < min(first + 32, threads); turn++) {
            threadIdx.x = blockIdx.x % 2 ? threads - 1 - turn : turn;
            swapcontext(&scheduler, &fibres[threadIdx.x]);
          }
        } while (waits[threadIdx.x] == WARP);
      }
      for (unsigned thread = 0; thread < threads; thread++)
        if (waits[thread] != waits[0]) __builtin_trap(); // some threads missed a barrier
    } while (waits[0] != END);
    for (unsigned byte = shared_bytes; byte < SHARED_BYTES; byte++)
      if (((char *)shared_memory)[byte] != POISON) __builtin_trap();
  }
}
