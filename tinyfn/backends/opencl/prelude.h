// The types, macros and functions that rendered kernels use, in OpenCL C 1.2.
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

typedef long i64;
typedef ulong u64;
typedef uint u32;
typedef ushort u16;
// What a thread moves in one access.
typedef uchar2 Bytes2;
typedef uchar4 Bytes4;
typedef uchar8 Bytes8;
typedef uchar16 Bytes16;

#define FUNCTION static inline
#define GLOBAL __global
#define SHARED __local
#define PRIVATE __private
#define SHARED_ARRAY(type, name, size) __local type name[size] __attribute__((aligned(16)))
#define PRIVATE_ARRAY(type, name, size) type name[size] __attribute__((aligned(16)))
// The arguments are in a buffer, since a device need take only 1 KB of them directly.
#define KERNEL(name, threads, Arguments) \
  __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void name(__global const struct Arguments* restrict given)
#define arguments (*given)
#define GROUP_ID ((u32)get_group_id(0))
#define THREAD_ID ((u32)get_local_id(0))
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define ASSUME_GLOBAL(pointer)
#define MATH32(name) name
#define MATH64(name) name

#define REINTERPRET(type, x) AS_##type(x)
#define AS_i8 as_char
#define AS_u8 as_uchar
#define AS_i16 as_short
#define AS_u16 as_ushort
#define AS_i32 as_int
#define AS_u32 as_uint
#define AS_i64 as_long
#define AS_u64 as_ulong
#define AS_float as_float
#define AS_double as_double

FUNCTION int count_ones(u64 x) { return (int)popcount(x); }
FUNCTION int leading_zeros(u64 x) { return (int)clz(x); }
// Each returns the value that it found at `p`.
FUNCTION u32 compare_and_swap_u32(__global u32* p, u32 expected, u32 x) { return atomic_cmpxchg(p, expected, x); }
#ifdef cl_khr_int64_base_atomics
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
FUNCTION u64 compare_and_swap_u64(__global u64* p, u64 expected, u64 x) { return atom_cmpxchg(p, expected, x); }
#endif
FUNCTION void atomic_add_u32(__global u32* p, u32 x) { atomic_add(p, x); }
FUNCTION void atomic_add_float(__global float* p, float x) {
  for (u32 expected = 0;;) {
    const u32 found = compare_and_swap_u32((__global u32*)p, expected, as_uint(as_float(expected) + x));
    if (found == expected) return;
    expected = found;
  }
}
