// HIP as hiprtc has it with no includes. Each architecture has only its own matrix instructions.
#include "cuda_like.h"

#define _Float16 unsigned short  // Only ever moved. Older compilers lack the type.
#define __shfl_xor emulator::shuffle_xor

namespace emulator {
template <class T, int N> struct Vector {
  typedef T type __attribute__((vector_size(sizeof(T) * N)));
};
template <Collective operation, class T, int STEPS, int ROWS>
typename Vector<float, ROWS>::type product(typename Vector<T, STEPS>::type a, typename Vector<T, STEPS>::type b,
                                           typename Vector<float, ROWS>::type sums) {
  Fragments fragments{&a, &b, (float*)&sums};
  collective(operation, &fragments);
  return sums;
}
}  // namespace emulator

#if defined(__gfx942__)
#define MFMA(operation, T, a, b, c, broadcast, block, pattern)                           \
  ({                                                                                     \
    static_assert(!broadcast && !block && !pattern, "MFMA's modifiers are not emulated"); \
    emulator::product<emulator::operation, T, 4, 4>(a, b, c);                            \
  })
#define __builtin_amdgcn_mfma_f32_16x16x16f16(...) MFMA(mfma_f16, _Float16, __VA_ARGS__)
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(...) MFMA(mfma_bf16, short, __VA_ARGS__)
#elif defined(__gfx1100__)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32 emulator::product<emulator::wmma_f16, _Float16, 16, 8>
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32 emulator::product<emulator::wmma_bf16, short, 16, 8>
#endif
