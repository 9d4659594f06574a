// CUDA C++ as NVRTC has it with no headers. Inline PTX becomes calls to the functions in `ptx`.
#include "cuda_like.h"

#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(condition)
#define memcpy __builtin_memcpy

static inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
static inline unsigned __shfl_xor_sync(unsigned, unsigned x, int bits) { return emulator::shuffle_xor(x, bits); }

namespace ptx {
// Rounds to ten bits of mantissa, with ties away from zero.
static inline void cvt_rna_tf32_f32(unsigned& y, float x) {
  y = x != x ? 0x7fffe000 : (__builtin_bit_cast(unsigned, x) + 0x1000) & ~0x1fffu;
}
struct Outputs {
  float &d0, &d1, &d2, &d3;
};
struct Sums {
  float x[4];
};
template <int N> struct Registers {
  unsigned x[N];
};
#if __CUDA_ARCH__ >= 800
#define MMA(name, operation)                                                   \
  static inline void name(Outputs d, Registers<4> a, Registers<2> b, Sums c) { \
    emulator::Fragments fragments{a.x, b.x, c.x};                              \
    emulator::collective(emulator::operation, &fragments);                     \
    d.d0 = c.x[0], d.d1 = c.x[1], d.d2 = c.x[2], d.d3 = c.x[3];                \
  }
#else
#define MMA(name, operation) void name(Outputs, Registers<4>, Registers<2>, Sums) = delete;
#endif
MMA(mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32, mma_f16)
MMA(mma_sync_aligned_m16n8k16_row_col_f32_bf16_bf16_f32, mma_bf16)
MMA(mma_sync_aligned_m16n8k8_row_col_f32_tf32_tf32_f32, mma_tf32)
}  // namespace ptx
