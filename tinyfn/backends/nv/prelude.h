// CUDA's own part of what rendered kernels use. It follows gpu/cuda_hip.h.
#define ASSUME_GLOBAL(pointer) __builtin_assume(__isGlobal(pointer))
// What a thread moves in one access. NVRTC would take an array of bytes apart, and move each by itself.
struct alignas(2) Bytes2 { u16 x[1]; };
struct alignas(4) Bytes4 { u32 x[1]; };
struct alignas(8) Bytes8 { u32 x[2]; };
struct alignas(16) Bytes16 { u32 x[4]; };
template <class To, class From> FUNCTION To reinterpret(From x) {
  To y;
  memcpy(&y, &x, sizeof y);
  return y;
}
FUNCTION u32 shuffle_xor(u32 x, int bits) { return __shfl_xor_sync(0xffffffffu, x, bits); }
FUNCTION int leading_zeros(u64 x) { return __clzll((i64)x); }

#if __CUDA_ARCH__ >= 800
FUNCTION u32 shared_address(const void* p) { return (u32)__cvta_generic_to_shared(p); }
// Only a copy of 16 bytes may bypass the first cache.
template <int BYTES> FUNCTION void start_copy(void* to, const void* from) {
  if constexpr (BYTES == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(shared_address(to)), "l"(from) : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" :: "r"(shared_address(to)), "l"(from), "n"(BYTES) : "memory");
}
FUNCTION void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }
#endif

// Matrix instructions
// Sums are 16 x 8. Left is 16 lines, and Right 8, of 32 bytes each. A lane holds line lane / 4, in Left and the sums
// also the one 8 further on, and of each the words that lane % 4 picks.
struct of_float16;
struct of_bfloat16;
typedef float of_float32;
struct of_int8;
typedef int of_int32;
template <class T> struct Sums { T x[4]; };
template <class T> struct Left { u32 x[4]; };
template <class T> struct Right { u32 x[2]; };
template <class T> FUNCTION void clear(Sums<T>& c) { c.x[0] = c.x[1] = c.x[2] = c.x[3] = 0; }
template <class T> FUNCTION void unload(const Sums<T>& c, T* out, int lane) {
  for (int i = 0; i < 4; i++) out[(lane / 4 + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2] = c.x[i];
}

// Step k of line i is at p[i * LINE + k * STEP], and one of the two strides is 1. ldmatrix reads blocks of 8 rows of
// 16 bytes, and each lane gives it the address of one row. It can transpose them only if the elements have 16 bits.
template <int LINE, int STEP, class T, class E> FUNCTION void fetch(Left<T>& a, const E* p, int lane) {
  static_assert(STEP == 1 || sizeof(E) == 2);
  if constexpr (STEP == 1)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
        : "=r"(a.x[0]), "=r"(a.x[1]), "=r"(a.x[2]), "=r"(a.x[3])
        : "r"(shared_address(p + lane % 16 * LINE) + lane / 16 * 16) : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
        : "=r"(a.x[0]), "=r"(a.x[1]), "=r"(a.x[2]), "=r"(a.x[3])
        : "r"(shared_address(p + (lane / 16 * 8 + lane % 8) * STEP + lane / 8 % 2 * 8)) : "memory");
}
template <int LINE, int STEP, class T, class E> FUNCTION void fetch(Right<T>& b, const E* p, int lane) {
  static_assert(STEP == 1 || sizeof(E) == 2);
  if constexpr (STEP == 1)
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0,%1}, [%2];"
        : "=r"(b.x[0]), "=r"(b.x[1]) : "r"(shared_address(p + lane % 8 * LINE) + lane / 8 % 2 * 16) : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0,%1}, [%2];"
        : "=r"(b.x[0]), "=r"(b.x[1]) : "r"(shared_address(p + lane % 16 * STEP)) : "memory");
}
FUNCTION u32 tf32(float x) {
  u32 y;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(y) : "f"(x));
  return y;
}
template <int LINE, int STEP> FUNCTION void fetch(Left<float>& a, const float* p, int lane) {
  for (int i = 0; i < 4; i++) a.x[i] = tf32(p[(lane / 4 + i % 2 * 8) * LINE + (lane % 4 + i / 2 * 4) * STEP]);
}
template <int LINE, int STEP> FUNCTION void fetch(Right<float>& b, const float* p, int lane) {
  for (int i = 0; i < 2; i++) b.x[i] = tf32(p[lane / 4 * LINE + (lane % 4 + i * 4) * STEP]);
}

// A macro, since the shape and the operands' type are part of the instruction's name.
#define DEFINE_MULTIPLY(T, shape, type) \
  FUNCTION void multiply(Sums<float>& c, const Left<T>& a, const Right<T>& b) { \
    asm("mma.sync.aligned." #shape ".row.col.f32." #type "." #type ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
        : "+f"(c.x[0]), "+f"(c.x[1]), "+f"(c.x[2]), "+f"(c.x[3]) \
        : "r"(a.x[0]), "r"(a.x[1]), "r"(a.x[2]), "r"(a.x[3]), "r"(b.x[0]), "r"(b.x[1])); \
  }
DEFINE_MULTIPLY(of_float16, m16n8k16, f16)
DEFINE_MULTIPLY(of_bfloat16, m16n8k16, bf16)
DEFINE_MULTIPLY(of_float32, m16n8k8, tf32)
FUNCTION void multiply(Sums<int>& c, const Left<of_int8>& a, const Right<of_int8>& b) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+r"(c.x[0]), "+r"(c.x[1]), "+r"(c.x[2]), "+r"(c.x[3])
      : "r"(a.x[0]), "r"(a.x[1]), "r"(a.x[2]), "r"(a.x[3]), "r"(b.x[0]), "r"(b.x[1]));
}
