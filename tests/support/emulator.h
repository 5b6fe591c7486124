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
#define __shared__ static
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
static bool has_ended[1024];
static void (*body)();

static void __syncthreads() { swapcontext(&fibres[threadIdx.x], &scheduler); }

static float from_half(uint16_t bits) { return __builtin_bit_cast(_Float16, bits); }
static uint16_t to_half(float value) { return __builtin_bit_cast(uint16_t, (_Float16)value); }

static unsigned add_dot(unsigned total, int a, int b) {
  for (int shift = 0; shift < 32; shift += 8) total += (int8_t)(a >> shift) * (int8_t)(b >> shift);
  return total;
}

static float add_dot(float total, int a, int b) {
  return total + from_half(a) * from_half(b) + from_half(a >> 16) * from_half(b >> 16);
}

// The fragments of mma.m16n8k16 (f16) and mma.m16n8k32 (s8), as the PTX manual lays them out, in 32-bit words.
template <class Total>
void tensor_product(Total *top, Total *bottom, int a0, int a1, int a2, int a3, int b0, int b1) {
  static int A[32][16][8], B[32][8][8];
  int warp = threadIdx.x / 32, group = threadIdx.x % 32 >> 2, in_group = threadIdx.x % 4;
  A[warp][group][in_group] = a0, A[warp][group + 8][in_group] = a1;
  A[warp][group][in_group + 4] = a2, A[warp][group + 8][in_group + 4] = a3;
  B[warp][in_group][group] = b0, B[warp][in_group + 4][group] = b1;
  __syncthreads();
  for (int i = 0; i < 4; i++) {
    Total &total = (i < 2 ? top : bottom)[i & 1];
    for (int k = 0; k < 8; k++)
      total = add_dot(total, A[warp][group + i / 2 * 8][k], B[warp][k][in_group * 2 + (i & 1)]);
  }
  __syncthreads();
}

// Odd blocks run their threads backwards, so that a missing barrier shows whichever way the data flow.
template <class... Pointers>
void run_grid(void (*kernel)(Pointers...), unsigned blocks, unsigned threads, unsigned shared_bytes, void **places) {
  static void (*function)(Pointers...);
  static void **arguments;
  function = kernel, arguments = places;
  body = [] {
    []<size_t... index>(std::index_sequence<index...>) {
      function(*(Pointers *)arguments[index]...);
    }(std::index_sequence_for<Pointers...>());
    has_ended[threadIdx.x] = true;
  };
  const size_t stack = 32 << 10;
  static char stacks[1024 * stack];
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
    for (unsigned thread = 0; thread < threads; thread++) {
      getcontext(&fibres[thread]);
      fibres[thread].uc_stack = {.ss_sp = &stacks[thread * stack], .ss_size = stack};
      fibres[thread].uc_link = &scheduler;
      makecontext(&fibres[thread], body, 0);
      has_ended[thread] = false;
    }
    for (unsigned ended = 0; !ended;) {
      for (unsigned turn = 0; turn < threads; turn++) {
        threadIdx.x = blockIdx.x % 2 ? threads - 1 - turn : turn;
        swapcontext(&scheduler, &fibres[threadIdx.x]);
        ended += has_ended[threadIdx.x];
      }
      if (ended && ended < threads) __builtin_trap(); // some threads missed a barrier
    }
  }
}
