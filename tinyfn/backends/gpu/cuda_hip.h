// The types, macros and functions that rendered kernels use, as far as CUDA C++ and HIP spell them alike.
// The vendor's prelude.h follows. Neither includes any header.
typedef long long i64;
typedef unsigned long long u64;
typedef unsigned int u32;
typedef unsigned short u16;

#define FUNCTION static __device__ inline __attribute__((always_inline))
#define GLOBAL
#define SHARED
#define PRIVATE
#define SHARED_ARRAY(type, name, size) __shared__ __attribute__((aligned(16))) type name[size]
#define PRIVATE_ARRAY(type, name, size) __attribute__((aligned(16))) type name[size]
#define KERNEL(name, threads, Arguments) \
  extern "C" __global__ void __launch_bounds__(threads) name(const Arguments arguments)
#define GROUP_ID blockIdx.x
#define THREAD_ID threadIdx.x
#define SYNC() __syncthreads()
#define REINTERPRET(type, x) reinterpret<type>(x)
#define MATH32(name) name##f
#define MATH64(name) name

FUNCTION int count_ones(u64 x) { return __popcll(x); }
FUNCTION void atomic_add_u32(u32* p, u32 x) { atomicAdd(p, x); }
FUNCTION void atomic_add_float(float* p, float x) { atomicAdd(p, x); }
// Each returns the value that it found at `p`.
FUNCTION u32 compare_and_swap_u32(u32* p, u32 expected, u32 x) { return atomicCAS(p, expected, x); }
FUNCTION u64 compare_and_swap_u64(u64* p, u64 expected, u64 x) { return atomicCAS(p, expected, x); }
