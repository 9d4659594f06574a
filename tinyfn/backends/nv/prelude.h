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

// Matrix instructions
// Sums is 16 x 8. Element (i, k) of `a` is at i * AI + k * AK, and element (k, j) of `b` at j * BJ + k * BK.
// A lane holds rows lane / 4 and 8 further on, and the columns that lane % 4 picks.
struct Sums { float x[4]; };
FUNCTION void clear(Sums& c) { c.x[0] = c.x[1] = c.x[2] = c.x[3] = 0; }
FUNCTION void unload(const Sums& c, float* out, int lane) {
  for (int i = 0; i < 4; i++) out[(lane / 4 + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2] = c.x[i];
}
// Packs two 16-bit elements, STEP apart, into one register.
template <int STEP> FUNCTION u32 two(const u16* p) {
  return STEP == 1 ? *(const u32*)p : p[0] | (u32)p[STEP] << 16;
}
FUNCTION u32 tf32(float x) {
  u32 y;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(y) : "f"(x));
  return y;
}
// A macro, since the operands' type is part of the instruction's name.
#define DEFINE_MULTIPLY(name, type) \
  template <int AI, int AK, int BJ, int BK> FUNCTION void name(Sums& c, const u16* a, const u16* b, int lane) { \
    a += lane / 4 * AI + lane % 4 * 2 * AK; \
    b += lane / 4 * BJ + lane % 4 * 2 * BK; \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." #type "." #type ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
        : "+f"(c.x[0]), "+f"(c.x[1]), "+f"(c.x[2]), "+f"(c.x[3]) \
        : "r"(two<AK>(a)), "r"(two<AK>(a + 8 * AI)), "r"(two<AK>(a + 8 * AK)), "r"(two<AK>(a + 8 * AI + 8 * AK)), \
          "r"(two<BK>(b)), "r"(two<BK>(b + 8 * BK))); \
  }
DEFINE_MULTIPLY(multiply_float16, f16)
DEFINE_MULTIPLY(multiply_bfloat16, bf16)
template <int AI, int AK, int BJ, int BK>
FUNCTION void multiply_float32(Sums& c, const float* a, const float* b, int lane) {
  a += lane / 4 * AI + lane % 4 * AK;
  b += lane / 4 * BJ + lane % 4 * BK;
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c.x[0]), "+f"(c.x[1]), "+f"(c.x[2]), "+f"(c.x[3])
      : "r"(tf32(a[0])), "r"(tf32(a[8 * AI])), "r"(tf32(a[4 * AK])), "r"(tf32(a[8 * AI + 4 * AK])),
        "r"(tf32(b[0])), "r"(tf32(b[4 * BK])));
}
