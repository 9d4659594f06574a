// The types, macros and functions that rendered kernels use, in the Metal Shading Language, version 3.1.
#include <metal_stdlib>
using namespace metal;
// Never fuse a multiply and an add. Apple documents the first pragma; older compilers know only the second.
#pragma METAL fp contract(off)
#pragma clang fp contract(off)

typedef long i64;
typedef unsigned long u64;
typedef unsigned int u32;
typedef unsigned short u16;

#define FUNCTION static inline
#define GLOBAL device
#define SHARED threadgroup
#define PRIVATE thread
#define SHARED_ARRAY(type, name, size) alignas(16) threadgroup type name[size]
#define PRIVATE_ARRAY(type, name, size) alignas(16) type name[size]
#define KERNEL(name, threads, Arguments)                                  \
  [[max_total_threads_per_threadgroup(threads)]] kernel void name(        \
      constant Arguments& arguments [[buffer(0)]],                        \
      uint group_id [[threadgroup_position_in_grid]],                     \
      uint thread_id [[thread_index_in_threadgroup]])
#define GROUP_ID group_id
#define THREAD_ID thread_id
#define SYNC() threadgroup_barrier(mem_flags::mem_threadgroup | mem_flags::mem_device)
#define ASSUME_GLOBAL(pointer)
#define REINTERPRET(type, x) reinterpret<type>(x)
#define MATH32(name) precise::name

// What a thread moves in one access. Only an array of characters may alias any other type.
struct alignas(2) Bytes2 { unsigned char x[2]; };
struct alignas(4) Bytes4 { unsigned char x[4]; };
struct alignas(8) Bytes8 { unsigned char x[8]; };
struct alignas(16) Bytes16 { unsigned char x[16]; };
template <class To, class From> FUNCTION To reinterpret(From x) { return as_type<To>(x); }
FUNCTION u32 shuffle_xor(u32 x, int bits) { return simd_shuffle_xor(x, (ushort)bits); }
FUNCTION int count_ones(u64 x) { return popcount((u32)x) + popcount((u32)(x >> 32)); }
FUNCTION int leading_zeros(u64 x) { return x >> 32 ? clz((u32)(x >> 32)) : 32 + clz((u32)x); }
// Returns the value that it found at `p`. Metal's exchange is weak: it may fail spuriously, and is then retried.
FUNCTION u32 compare_and_swap_u32(device u32* p, u32 expected, u32 x) {
  u32 found = expected;
  while (found == expected && !atomic_compare_exchange_weak_explicit(
             (device atomic_uint*)p, &found, x, memory_order_relaxed, memory_order_relaxed)) {}
  return found;
}
FUNCTION void atomic_add_u32(device u32* p, u32 x) {
  atomic_fetch_add_explicit((device atomic_uint*)p, x, memory_order_relaxed);
}
FUNCTION void atomic_add_float(device float* p, float x) {
  atomic_fetch_add_explicit((device atomic_float*)p, x, memory_order_relaxed);
}

// Matrix instructions
// Sums, Left and Right are all 8 x 8. Step k of line i is at p[i * LINE + k * STEP], and one of the strides is 1.
typedef half of_float16;
typedef bfloat of_bfloat16;
typedef float of_float32;
template <class T> struct Sums { simdgroup_matrix<T, 8, 8> x; };
template <class T> struct Left { simdgroup_matrix<T, 8, 8> x; };
template <class T> struct Right { simdgroup_matrix<T, 8, 8> x; };
FUNCTION void clear(thread Sums<float>& c) { c.x = make_filled_simdgroup_matrix<float, 8, 8>(0.0f); }
FUNCTION void unload(const thread Sums<float>& c, threadgroup float* out, int) { simdgroup_store(c.x, out, 8); }
template <int LINE, int STEP, class T> FUNCTION void fetch(thread Left<T>& a, const threadgroup u16* p, int) {
  simdgroup_load(a.x, (const threadgroup T*)p, STEP == 1 ? LINE : STEP, ulong2(0, 0), STEP != 1);
}
template <int LINE, int STEP, class T> FUNCTION void fetch(thread Right<T>& b, const threadgroup u16* p, int) {
  simdgroup_load(b.x, (const threadgroup T*)p, LINE == 1 ? STEP : LINE, ulong2(0, 0), LINE != 1);
}
template <class T> FUNCTION void multiply(thread Sums<float>& c, const thread Left<T>& a, const thread Right<T>& b) {
  simdgroup_multiply_accumulate(c.x, a.x, b.x, c.x);
}
