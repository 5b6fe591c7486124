/* The types and single instructions that generated CUDA uses. */
typedef unsigned int uint;
typedef unsigned short ushort;
typedef unsigned char uchar;
typedef unsigned long ulong;

template <int bytes>
struct Bytes;
template <>
struct Bytes<2> {
  typedef ushort type;
};
template <>
struct Bytes<4> {
  typedef uint type;
};
template <>
struct Bytes<8> {
  typedef uint2 type;
};
template <>
struct Bytes<16> {
  typedef uint4 type;
};

#ifdef __CUDACC__
typedef long long int64_t;
typedef unsigned long long uint64_t;
#define CUDART_INF_F __int_as_float(0x7f800000)

__device__ __forceinline__ float from_half(ushort bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

__device__ __forceinline__ ushort to_half(float value) {
  ushort bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

__device__ __forceinline__ uint add_dot(uint total, int inputs, int weights) {
  asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(total) : "r"(inputs), "r"(weights));
  return total;
}

/* The maximum and the minimum, or NaN if `value` is. */
#if __CUDA_ARCH__ >= 800
__device__ __forceinline__ float at_least(float value, float bound) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(bound));
  return value;
}

__device__ __forceinline__ float at_most(float value, float bound) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(bound));
  return value;
}
#endif

/* 16 channels by 8 pixels over 8 words, of half pairs or of bytes: see products.py. `even` and `odd` are two pixels'
 * sums for two channels. Turing's smaller products have the same layout. */
#if __CUDA_ARCH__ >= 750
__device__ __forceinline__ void tensor_product(float *even, float *odd, const int *a, const int *b) {
#define TOTALS "+f"(even[0]), "+f"(odd[0]), "+f"(even[1]), "+f"(odd[1])
#if __CUDA_ARCH__ >= 800
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
               : TOTALS
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
#define MMA "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
  asm volatile(MMA : TOTALS : "r"(a[0]), "r"(a[1]), "r"(b[0]));
  asm volatile(MMA : TOTALS : "r"(a[2]), "r"(a[3]), "r"(b[1]));
#undef MMA
#endif
}

__device__ __forceinline__ void tensor_product(uint *even, uint *odd, const int *a, const int *b) {
#if __CUDA_ARCH__ >= 800
  asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
               : "+r"(even[0]), "+r"(odd[0]), "+r"(even[1]), "+r"(odd[1])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
#pragma unroll
  for (int part = 0; part < 4; part++)
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};"
                 : "+r"(even[part % 2]), "+r"(odd[part % 2])
                 : "r"(a[part]), "r"(b[part / 2]));
#endif
}
#endif

/* Copies from global to shared memory that run in the background. A thread commits those that it has started as a
 * group, and later waits until only so many of its newest groups are pending. */
#if __CUDA_ARCH__ >= 800
/* Unless the source is `inside` its tensor, it is not read, and each word becomes `padding`. A copy's own `offset` is
 * passed apart from the address that it shares with others, or the compiler would work out the whole for each. */
template <int bytes, uint padding, class Word, class Element>
__device__ __forceinline__ void start_copy(Word *to, const Element *from, int offset, bool inside) {
  uint shared = (uint)__cvta_generic_to_shared(to);
  const Element *source;
  asm("mad.wide.s32 %0, %1, %2, %3;" : "=l"(source) : "r"(offset), "n"(sizeof *from), "l"(from));
#define COPY(level)                                                        \
  asm volatile("{ .reg .pred outside; setp.eq.u32 outside, %3, 0;"         \
               "  cp.async." level ".shared.global [%0], [%1], %2, outside; }" \
               ::"r"(shared), "l"(source), "n"(bytes), "r"((uint)inside))
  if (padding && !inside)
    for (int word = 0; word < bytes / 4; word++) to[word] = padding;
  else if constexpr (bytes == 16)
    COPY("cg");
  else
    COPY("ca");
#undef COPY
}

__device__ __forceinline__ void commit_copies() { asm volatile("cp.async.commit_group;"); }

template <int pending>
__device__ __forceinline__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
}
#endif

/* Waits until the stream's previous kernel has ended, then lets the next one start up to its own wait. */
#if __CUDA_ARCH__ >= 900
__device__ __forceinline__ void await_previous_kernel() {
  asm volatile("griddepcontrol.wait;\n\tgriddepcontrol.launch_dependents;" ::: "memory");
}
#endif

/* What surrounds the products of warpgroups.py. */
#if __CUDA_ARCH__ == 900
/* From `word` on, of rows of 32 words in shared memory. Eight rows take 1,024 bytes, under the 128-byte swizzle. */
__device__ __forceinline__ uint64_t matrix_descriptor(const int *rows, int word) {
  uint start = (uint)__cvta_generic_to_shared(rows) / 16 % (1 << 14) + word / 4, swizzle = 1 << 30;
  uint64_t descriptor;
  asm("mov.b64 %0, {%1, %2};" : "=l"(descriptor) : "r"(start + (1 << 16)), "r"(swizzle + 1024 / 16));
  return descriptor;
}

__device__ __forceinline__ void show_copies_to_warpgroups() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}
__device__ __forceinline__ void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/* The compiler must not read a sum any earlier. */
__device__ __forceinline__ void arrives_here(float &total) { asm volatile("" : "+f"(total)::"memory"); }
__device__ __forceinline__ void arrives_here(uint &total) { asm volatile("" : "+r"(total)::"memory"); }

template <int count, class Total>
__device__ __forceinline__ void await_products(Total *totals) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
  for (int index = 0; index < count; index++) arrives_here(totals[index]);
}
#endif

extern __shared__ __align__(1024) uint4 shared_memory[];
#endif

__device__ __forceinline__ bool both(bool a, bool b) { return a & b; }

template <class To, class From>
__device__ __forceinline__ To bits_as(From value) {
  To result;
  memcpy(&result, &value, sizeof result);
  return result;
}

/* What `start_copy` does, but at once, for a source that does not start on a word. */
template <int bytes, uint padding, class Word, class Element>
__device__ __forceinline__ void copy_unaligned(Word *to, const Element *from, int offset, bool inside) {
  uint word = padding;
  if (inside) memcpy(&word, from + offset, bytes);
  *to = bits_as<Word>(word);
}

/* Between registers and an aligned place in memory. */
template <int bytes>
__device__ __forceinline__ void load_bytes(void *registers, const void *memory) {
  typename Bytes<bytes>::type value = *(const typename Bytes<bytes>::type *)memory;
  memcpy(registers, &value, bytes);
}

/* Unless the place is `inside` its tensor, each element is `padding`. */
template <int bytes, class Element>
__device__ __forceinline__ void load_bytes(Element *registers, const Element *memory, bool inside, Element padding) {
  uint words[(bytes + 3) / 4];
  Element fill[4 / sizeof padding];
  for (Element &element : fill) element = padding;
  for (uint &word : words) memcpy(&word, fill, 4);
  if (inside) load_bytes<bytes>(words, memory);
  /* Hides the words' parts from the compiler, which would unpack them in the branch and pack them again after it. */
  if (sizeof padding < 4)
    for (uint &word : words) asm("" : "+r"(word));
  memcpy(registers, words, bytes);
}

template <int bytes>
__device__ __forceinline__ void store_bytes(void *memory, const void *registers) {
  typename Bytes<bytes>::type value;
  memcpy(&value, registers, bytes);
  *(typename Bytes<bytes>::type *)memory = value;
}
