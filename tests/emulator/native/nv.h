// CUDA C++ as NVRTC has it with no headers. Inline PTX becomes calls to the functions in `ptx`.
#include "cuda_like.h"

#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(condition)
#define __cvta_generic_to_shared emulator::shared_address
#define memcpy __builtin_memcpy

static inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
static inline unsigned __shfl_xor_sync(unsigned, unsigned x, int bits) { return emulator::shuffle_xor(x, bits); }

namespace ptx {
// Rounds to ten bits of mantissa, with ties away from zero.
static inline void cvt_rna_tf32_f32(unsigned& y, float x) {
  y = x != x ? 0x7fffe000 : (__builtin_bit_cast(unsigned, x) + 0x1000) & ~0x1fffu;
}
template <class T> struct Four {
  T &d0, &d1, &d2, &d3;
};
struct Two {
  unsigned &d0, &d1;
};
template <class T, int N> struct Registers {
  T x[N];
};
#if __CUDA_ARCH__ >= 800
#define MMA(name, operation, T)                                                                                 \
  static inline void name(Four<T> d, Registers<unsigned, 4> a, Registers<unsigned, 2> b, Registers<T, 4> c) { \
    emulator::Fragments fragments{a.x, b.x, c.x};                                                               \
    emulator::collective(emulator::operation, &fragments);                                                      \
    d.d0 = c.x[0], d.d1 = c.x[1], d.d2 = c.x[2], d.d3 = c.x[3];                                                 \
  }
MMA(mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32, mma_f16, float)
MMA(mma_sync_aligned_m16n8k16_row_col_f32_bf16_bf16_f32, mma_bf16, float)
MMA(mma_sync_aligned_m16n8k8_row_col_f32_tf32_tf32_f32, mma_tf32, float)
MMA(mma_sync_aligned_m16n8k32_row_col_s32_s8_s8_s32, mma_s8, int)

#define LDMATRIX(trans, transposes)                                                                         \
  static inline void ldmatrix_sync_aligned_m8n8_x4##trans##_shared_b16(Four<unsigned> d, unsigned row) { \
    unsigned x[4];                                                                                          \
    emulator::load_matrices(x, 4, row, transposes);                                                         \
    d.d0 = x[0], d.d1 = x[1], d.d2 = x[2], d.d3 = x[3];                                                     \
  }                                                                                                         \
  static inline void ldmatrix_sync_aligned_m8n8_x2##trans##_shared_b16(Two d, unsigned row) {            \
    unsigned x[2];                                                                                          \
    emulator::load_matrices(x, 2, row, transposes);                                                         \
    d.d0 = x[0], d.d1 = x[1];                                                                               \
  }
LDMATRIX(, false)
LDMATRIX(_trans, true)

static inline void cp_async_ca_shared_global(unsigned to, const void* from, int size) {
  emulator::start_copy(to, from, size, 4);
}
static inline void cp_async_cg_shared_global(unsigned to, const void* from, int size) {
  emulator::start_copy(to, from, size, 16);
}
static inline void cp_async_wait_all() { emulator::finish_copies(); }
#endif
}  // namespace ptx
