// HIP's own part of what rendered kernels use. It follows gpu/cuda_hip.h.
#define ASSUME_GLOBAL(pointer)
// What a thread moves in one access. Only an array of characters may alias any other type.
struct alignas(2) Bytes2 { unsigned char x[2]; };
struct alignas(4) Bytes4 { unsigned char x[4]; };
struct alignas(8) Bytes8 { unsigned char x[8]; };
struct alignas(16) Bytes16 { unsigned char x[16]; };
template <class To, class From> FUNCTION To reinterpret(From x) { return __builtin_bit_cast(To, x); }
FUNCTION u32 shuffle_xor(u32 x, int bits) { return __shfl_xor(x, bits); }
FUNCTION int leading_zeros(u64 x) { return x ? __builtin_clzll(x) : 64; }

// Matrix instructions
// Sums is 16 x 16. Element (i, k) of `a` is at i * AI + k * AK, and element (k, j) of `b` at j * BJ + k * BK.
// A lane holds row lane % 16 of `a`, and that column of `b` and of the sums.
#if defined(__gfx1100__) || defined(__gfx1101__) || defined(__gfx1102__) || defined(__gfx1103__) || \
    defined(__gfx1150__) || defined(__gfx1151__)
// WMMA: both halves of a wave hold all 16 steps, and the halves take alternate rows of the sums.
#define HELD_STEPS 16
#define HELD_ROWS 8
#define FIRST_STEP(lane) 0
#define ROW(lane, i) (2 * (i) + (lane) / 16)
#define PRODUCT_FLOAT16(a, b, c) __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, b, c)
#define PRODUCT_BFLOAT16(a, b, c) __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(a, b, c)
#else
// MFMA: each quarter of a wave holds four steps, and four rows of the sums.
#define HELD_STEPS 4
#define HELD_ROWS 4
#define FIRST_STEP(lane) ((lane) / 16 * 4)
#define ROW(lane, i) ((lane) / 16 * 4 + (i))
#define PRODUCT_FLOAT16(a, b, c) __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, c, 0, 0, 0)
#define PRODUCT_BFLOAT16(a, b, c) __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, c, 0, 0, 0)
#endif
typedef short Bits __attribute__((vector_size(2 * HELD_STEPS)));
typedef _Float16 Halves __attribute__((vector_size(2 * HELD_STEPS)));
typedef float Sums __attribute__((vector_size(4 * HELD_ROWS)));

FUNCTION void clear(Sums& c) {
  for (int i = 0; i < HELD_ROWS; i++) c[i] = 0;
}
FUNCTION void unload(const Sums& c, float* out, int lane) {
  for (int i = 0; i < HELD_ROWS; i++) out[ROW(lane, i) * 16 + lane % 16] = c[i];
}
template <int LINE, int STEP> FUNCTION Bits held(const u16* p, int lane) {
  Bits x;
  for (int k = 0; k < HELD_STEPS; k++) x[k] = (short)p[lane % 16 * LINE + (FIRST_STEP(lane) + k) * STEP];
  return x;
}
template <int AI, int AK, int BJ, int BK>
FUNCTION void multiply_float16(Sums& c, const u16* a, const u16* b, int lane) {
  Bits left = held<AI, AK>(a, lane), right = held<BJ, BK>(b, lane);
  c = PRODUCT_FLOAT16(reinterpret<Halves>(left), reinterpret<Halves>(right), c);
}
template <int AI, int AK, int BJ, int BK>
FUNCTION void multiply_bfloat16(Sums& c, const u16* a, const u16* b, int lane) {
  Bits left = held<AI, AK>(a, lane), right = held<BJ, BK>(b, lane);
  c = PRODUCT_BFLOAT16(left, right, c);
}
