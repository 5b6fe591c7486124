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

/* 16 pixels by 8 channels over 8 words, of half pairs or of bytes. Turing's smaller products have the same layout. */
#if __CUDA_ARCH__ >= 750
__device__ __forceinline__ void tensor_product(float *top, float *bottom, int a0, int a1, int a2, int a3, int b0,
                                               int b1) {
#define TOTALS "+f"(top[0]), "+f"(top[1]), "+f"(bottom[0]), "+f"(bottom[1])
#if __CUDA_ARCH__ >= 800
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
               : TOTALS
               : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
#else
#define MMA "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
  asm volatile(MMA : TOTALS : "r"(a0), "r"(a1), "r"(b0));
  asm volatile(MMA : TOTALS : "r"(a2), "r"(a3), "r"(b1));
#undef MMA
#endif
}

__device__ __forceinline__ void tensor_product(uint *top, uint *bottom, int a0, int a1, int a2, int a3, int b0,
                                               int b1) {
#if __CUDA_ARCH__ >= 800
  asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
               : "+r"(top[0]), "+r"(top[1]), "+r"(bottom[0]), "+r"(bottom[1])
               : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
#else
#define MMA(totals, a, b)                                                                     \
  asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};" \
               : "+r"(totals[0]), "+r"(totals[1])                                             \
               : "r"(a), "r"(b))
  MMA(top, a0, b0);
  MMA(bottom, a1, b0);
  MMA(top, a2, b1);
  MMA(bottom, a3, b1);
#endif
}
#endif
#endif

template <class To, class From>
__device__ __forceinline__ To bits_as(From value) {
  To result;
  memcpy(&result, &value, sizeof result);
  return result;
}

/* Between registers and an aligned place in memory. */
template <int bytes>
__device__ __forceinline__ void load_bytes(void *registers, const void *memory) {
  typename Bytes<bytes>::type value = *(const typename Bytes<bytes>::type *)memory;
  memcpy(registers, &value, bytes);
}

template <int bytes>
__device__ __forceinline__ void store_bytes(void *memory, const void *registers) {
  typename Bytes<bytes>::type value;
  memcpy(&value, registers, bytes);
  *(typename Bytes<bytes>::type *)memory = value;
}
