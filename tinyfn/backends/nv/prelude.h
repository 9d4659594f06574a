// The renderer's vocabulary in CUDA C++. NVRTC compiles it with no headers.
typedef long long i64;
typedef unsigned long long u64;
typedef unsigned int u32;
typedef unsigned short u16;

#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define SHARED
#define PRIVATE
#define SHARED_ARRAY(type, name, size) __shared__ __align__(16) type name[size]
#define PRIVATE_ARRAY(type, name, size) __align__(16) type name[size]
#define KERNEL(name, threads, Arguments) \
  extern "C" __global__ void __launch_bounds__(threads) name(const Arguments arguments)
#define GROUP_ID blockIdx.x
#define THREAD_ID threadIdx.x
#define SYNC() __syncthreads()
#define ASSUME_GLOBAL(pointer) __builtin_assume(__isGlobal(pointer))
#define MATH32(name) name##f
#define MATH64(name) name

template <class To, class From> FUNCTION To reinterpret(From x) {
  To y;
  memcpy(&y, &x, sizeof y);
  return y;
}
FUNCTION u32 shuffle_xor(u32 x, int bits) { return __shfl_xor_sync(0xffffffffu, x, bits); }
FUNCTION int count_ones(u64 x) { return __popcll(x); }
FUNCTION int leading_zeros(u64 x) { return __clzll((i64)x); }
FUNCTION void atomic_add(u32* p, u32 x) { atomicAdd(p, x); }
FUNCTION void atomic_add(float* p, float x) { atomicAdd(p, x); }
// Each returns what was there.
FUNCTION u32 compare_and_swap(u32* p, u32 expected, u32 x) { return atomicCAS(p, expected, x); }
FUNCTION u64 compare_and_swap(u64* p, u64 expected, u64 x) { return atomicCAS(p, expected, x); }

// Matrix instructions
// Sums is 16 x 8. Element (i, k) of `a` is at i * AI + k * AK, and element (k, j) of `b` at j * BJ + k * BK.
// A lane holds rows lane / 4 and 8 further on, and the columns that lane % 4 picks.
struct Sums { float x[4]; };
FUNCTION void clear(Sums& c) { c.x[0] = c.x[1] = c.x[2] = c.x[3] = 0; }
FUNCTION void unload(const Sums& c, float* out, int lane) {
  for (int i = 0; i < 4; i++) out[(lane / 4 + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2] = c.x[i];
}
template <int STEP> FUNCTION u32 two(const u16* p) {
  return STEP == 1 ? *(const u32*)p : p[0] | (u32)p[STEP] << 16;
}
FUNCTION u32 tf32(float x) {
  u32 y;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(y) : "f"(x));
  return y;
}
template <int AI, int AK, int BJ, int BK>
FUNCTION void multiply_float16(Sums& c, const u16* a, const u16* b, int lane) {
  a += lane / 4 * AI + lane % 4 * 2 * AK;
  b += lane / 4 * BJ + lane % 4 * 2 * BK;
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c.x[0]), "+f"(c.x[1]), "+f"(c.x[2]), "+f"(c.x[3])
      : "r"(two<AK>(a)), "r"(two<AK>(a + 8 * AI)), "r"(two<AK>(a + 8 * AK)), "r"(two<AK>(a + 8 * AI + 8 * AK)),
        "r"(two<BK>(b)), "r"(two<BK>(b + 8 * BK)));
}
template <int AI, int AK, int BJ, int BK>
FUNCTION void multiply_bfloat16(Sums& c, const u16* a, const u16* b, int lane) {
  a += lane / 4 * AI + lane % 4 * 2 * AK;
  b += lane / 4 * BJ + lane % 4 * 2 * BK;
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c.x[0]), "+f"(c.x[1]), "+f"(c.x[2]), "+f"(c.x[3])
      : "r"(two<AK>(a)), "r"(two<AK>(a + 8 * AI)), "r"(two<AK>(a + 8 * AK)), "r"(two<AK>(a + 8 * AI + 8 * AK)),
        "r"(two<BK>(b)), "r"(two<BK>(b + 8 * BK)));
}
template <int AI, int AK, int BJ, int BK>
FUNCTION void multiply_float32(Sums& c, const float* a, const float* b, int lane) {
  a += lane / 4 * AI + lane % 4 * AK;
  b += lane / 4 * BJ + lane % 4 * BK;
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c.x[0]), "+f"(c.x[1]), "+f"(c.x[2]), "+f"(c.x[3])
      : "r"(tf32(a[0])), "r"(tf32(a[8 * AI])), "r"(tf32(a[4 * AK])), "r"(tf32(a[8 * AI + 4 * AK])),
        "r"(tf32(b[0])), "r"(tf32(b[4 * BK])));
}
