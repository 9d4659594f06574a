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
// Sums, Left and Right are all 16 x 16. A lane holds line lane % 16 of each operand, and that column of the sums.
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
typedef float Floats __attribute__((vector_size(4 * HELD_ROWS)));
struct of_float16;
struct of_bfloat16;
struct of_float32;
template <class T> struct Sums { Floats x; };
template <class T> struct Left { Bits x; };
template <class T> using Right = Left<T>;

FUNCTION void clear(Sums<of_float32>& c) {
  for (int i = 0; i < HELD_ROWS; i++) c.x[i] = 0;
}
FUNCTION void unload(const Sums<of_float32>& c, float* out, int lane) {
  for (int i = 0; i < HELD_ROWS; i++) out[ROW(lane, i) * 16 + lane % 16] = c.x[i];
}
// Step k of line i is at p[i * LINE + k * STEP].
template <int LINE, int STEP, class T> FUNCTION void fetch(Left<T>& a, const u16* p, int lane) {
  for (int k = 0; k < HELD_STEPS; k++) a.x[k] = (short)p[lane % 16 * LINE + (FIRST_STEP(lane) + k) * STEP];
}
FUNCTION void multiply(Sums<of_float32>& c, const Left<of_float16>& a, const Right<of_float16>& b) {
  c.x = PRODUCT_FLOAT16(reinterpret<Halves>(a.x), reinterpret<Halves>(b.x), c.x);
}
FUNCTION void multiply(Sums<of_float32>& c, const Left<of_bfloat16>& a, const Right<of_bfloat16>& b) {
  c.x = PRODUCT_BFLOAT16(a.x, b.x, c.x);
}
